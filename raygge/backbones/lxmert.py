"""LXMERT: Tan and Bansal (EMNLP 2019), through `transformers`.

Its language layers are the text encoder, so a question branch reads the first piece's state before
it has met the image. The rest is the fusion. The attention is that of the first piece on the
regions in the last cross-modal layer, averaged over the heads.
"""

from types import SimpleNamespace
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones.base import Backbone, pin_text_encoder
from raygge.backbones.pinned import Pinned
from raygge.backbones.pretrained_text import PretrainedText, load_config, load_model
from raygge.backbones.text import TextEncoder, TextSettings
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo
from raygge.errors import InputError, UnsuitedDataError

_PIECES = 20


class LXMERT(Backbone):
    """A pretrained cross-modal transformer. Its width is the model's own."""

    class Config(Backbone.Config):
        text_encoder: str = "unc-nlp/lxmert-base-uncased"
        """The LXMERT, by its Hugging Face name or folder."""
        fusion_learning_rate: float = Field(5e-5, gt=0)
        """The learning rate of its vision and cross-modal layers."""

    config: Config
    reads_every_word: ClassVar[bool] = True

    @classmethod
    def needs_boxes(cls, config: Backbone.Config) -> bool:
        return True

    @classmethod
    def _resolved(cls, config: Backbone.Config) -> Backbone.Config:
        config = pin_text_encoder(config)
        return config.model_copy(update={"hidden_size": _model_config(config).hidden_size})

    @classmethod
    def check(cls, config: Backbone.Config, data: DataInfo) -> None:
        super().check(config, data)
        if (size := _model_config(config).visual_feat_dim) != data.feature_size:
            raise UnsuitedDataError(
                f"{config.text_encoder} reads regions of {size} features, and this dataset's have "
                f"{data.feature_size}. Import the kind of features that it was pretrained on."
            )

    @classmethod
    def _make_text_encoder(cls, config: Backbone.Config, data: DataInfo) -> TextEncoder:
        return _Pieces(TextSettings.of(config), data, _Language, _PIECES)

    def __init__(self, config: Config, data: DataInfo) -> None:
        super().__init__(config, data)
        model = load_model(Pinned(config.text_encoder, config.text_revision))
        model.encoder.layer = nn.ModuleList()  # These are the text encoder's.
        self.fusion = nn.ModuleDict({"layers": model.encoder, "pooler": model.pooler})
        self.train()

    def train(self, mode: bool = True) -> "LXMERT":
        super().train(mode).fusion.train(mode and self.config.text_dropout)
        return self

    def _own_rates(self) -> dict[nn.Parameter, float]:
        rate = self.config.fusion_learning_rate
        return super()._own_rates() | dict.fromkeys(self.fusion.parameters(), rate)

    def fuse(self, inputs: Inputs, words: Tensor) -> tuple[Tensor, Tensor]:
        words = words.flip(1)
        _, (states, _), attention = self.fusion["layers"](
            words,
            _bias(words.ne(0).any(2), words),
            inputs.features,
            inputs.boxes,
            _bias(inputs.visible, words),
            output_attentions=True,
        )
        return self.fusion["pooler"](states[-1]), attention[-1][:, :, 0].mean(1) * inputs.visible


class _Language(nn.Module):
    """LXMERT's language layers, called as `transformers` calls a text model."""

    def __init__(self, source: Pinned) -> None:
        super().__init__()
        model = load_model(source)
        self.embeddings, self.layers = _Embeddings(model.embeddings), model.encoder.layer

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Any:
        states = self.embeddings(input_ids)
        for layer in self.layers:
            states = layer(states, _bias(attention_mask.bool(), states))[0]
        return SimpleNamespace(last_hidden_state=states)


class _Embeddings(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, ids: Tensor) -> Tensor:
        return self.inner(ids, torch.zeros_like(ids))  # Every piece is of the first sentence.


class _Pieces(PretrainedText):
    def forward(self, inputs: Inputs) -> Tensor:
        """Return the pieces' states backwards, so that the first, which sums them up, is last."""
        states = self.states(inputs)[0]
        return F.pad(states, (0, 0, 0, _PIECES - states.shape[1])).flip(1)


def _bias(mask: Tensor, like: Tensor) -> Tensor:
    """Return what attention adds to its scores, so that it sees only the keys in `mask` (B, n)."""
    return (~mask).to(like.dtype)[:, None, None] * -1e9


def _model_config(config: Backbone.Config) -> Any:
    """Return the `transformers` config of the LXMERT that these settings name."""
    source = TextSettings.of(config).model
    if source is None or load_config(source).model_type != "lxmert":
        raise InputError(
            f"lxmert has a text encoder of its own, so backbone.text_encoder must name an LXMERT. "
            f"{config.text_encoder} is none."
        )
    return load_config(source)
