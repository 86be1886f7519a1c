"""What all backbones share: a question encoder before their fusion, and a classifier after it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones.layers import NormedLinear, ThroughOneDnn, fully_connected, kaiming_
from raygge.backbones.pinned import pin
from raygge.backbones.pretrained_text import MeanPooled, load_config
from raygge.backbones.text import (
    BUILT_IN,
    QuestionEncoder,
    TextEncoder,
    TextSettings,
)
from raygge.backbones.vgqe import NEEDS_CLASSES, VGQE
from raygge.config import Settings, Spec
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo
from raygge.errors import InputError, SettingError, UnsuitedDataError


class Output(NamedTuple):
    logits: Tensor  # (B, C)
    joint: Tensor  # (B, d) the fused feature that the classifier reads
    question: Tensor  # (B, d) the text encoder's last state
    attention: Tensor | None  # (B, K)


class Backbone(nn.Module):
    """Subclasses add layers in `__init__` and write `fuse`."""

    class Config(Spec):
        name: str
        """Which backbone."""
        hidden_size: int = Field(1024, ge=1)
        """Width of the question and of the joint feature. The classifier is twice as wide."""
        embedding_size: int = Field(300, ge=1)
        """Width of the word embeddings."""
        pretrained_embeddings: bool = True
        """Start from the dataset's word vectors, if it has any. Otherwise they start at random."""
        attention_dropout: float = Field(0.2, ge=0, lt=1)
        """Dropout inside the attention."""
        classifier_dropout: float = Field(0.5, ge=0, lt=1)
        """Dropout before the last layer."""
        initialization: Literal["default", "kaiming"] = "default"
        """Linear layers start as in PyTorch, or Kaiming-normal with zero biases. Pretrained
        layers keep their weights."""
        update_gate_bias: float = 0
        """Added to the GRU's update gate at the start. Above 0, early words are remembered."""
        output_bias: float = 0
        """Added to the last layer's bias at the start."""
        text_encoder: str = Field("gru", min_length=1)
        """`gru`, `vgqe`, or a Hugging Face model by its name or folder."""
        text_revision: str | None = None
        """That model's commit on the hub, or its folder's hash. raygge fills it in."""
        text_learning_rate: float | None = Field(None, gt=0)
        """The learning rate of that model, or of the others' word vectors. Null means 2e-5 for a
        model, and the backbone's own rate for word vectors."""
        freeze_text: bool = False
        """Do not train that model, or those word vectors."""
        text_dropout: bool = True
        """Use the model's own dropout while it is trained."""

    reads_every_word: ClassVar[bool] = False
    """Whether `fuse` reads all of the text encoder's states, or only the last."""
    small: ClassVar[Settings] = {}
    """This backbone's own part of the `small` preset."""
    released: ClassVar[Settings] = {}
    """And of the `released` preset."""

    def __init__(self, config: Config, data: DataInfo) -> None:
        super().__init__()
        self.config = config
        self.use_bfloat16 = self._use_onednn = False
        self._compiled: Callable[[Backbone, Inputs, Tensor], Output] | None = None
        width = config.hidden_size
        self.encoder = self._make_text_encoder(config, data)
        if TextSettings.of(config).freeze_text:
            for weight in self.encoder.pretrained():
                weight.requires_grad_(False)
        self.classifier = nn.Sequential(
            fully_connected(width, 2 * width),
            nn.Dropout(config.classifier_dropout),
            NormedLinear(2 * width, data.num_answers),
        )

    @classmethod
    def _make_text_encoder(cls, config: Config, data: DataInfo) -> TextEncoder:
        text = TextSettings.of(config)
        if text.model:
            return MeanPooled(text, data, config.hidden_size, cls.reads_every_word)
        kind = VGQE if text.text_encoder == "vgqe" else QuestionEncoder
        return kind(data, config.embedding_size, config.hidden_size)

    @classmethod
    def _resolved(cls, config: Config) -> Config:
        """Return `config` with whatever follows from the pretrained model that it names."""
        config = pin_text_encoder(config)
        model = TextSettings.of(config).model
        if model and load_config(model).model_type == "lxmert":
            raise InputError(f"{model.name} is a whole backbone. Set backbone.name=lxmert.")
        return config

    def _own_rates(self) -> dict[nn.Parameter, float]:
        """Return the weights that are trained at a rate of their own."""
        rate = TextSettings.of(self.config).rate
        return dict.fromkeys(self.encoder.pretrained(), rate) if rate else {}

    @classmethod
    def check(cls, config: Config, data: DataInfo) -> None:
        """Raise `InputError` if this backbone cannot train on `data`."""
        if cls.needs_boxes(config) and not data.has_boxes:
            raise UnsuitedDataError(
                f"with these settings {config.name} needs boxes, and this dataset has none. Import "
                "features that come with boxes, or for ban --set backbone.counter=false."
            )
        text = TextSettings.of(config)
        if text.text_encoder == "vgqe" and not data.has_classes:
            raise UnsuitedDataError(NEEDS_CLASSES)
        vectors = data.embeddings if config.pretrained_embeddings and not text.model else None
        if vectors is not None and vectors.shape[1] != config.embedding_size:
            raise InputError(
                f"backbone.embedding_size is {config.embedding_size}, but the dataset's word "
                f"vectors have {vectors.shape[1]} numbers. Use that size, or "
                "--set backbone.pretrained_embeddings=false."
            )

    @classmethod
    def uses_question(cls, settings: Settings) -> bool:
        """Return False if, with these settings, the logits do not depend on the question."""
        return True

    @classmethod
    def needs_boxes(cls, config: Config) -> bool:
        return False

    def fuse(self, inputs: Inputs, words: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the joint feature (B, d) and attention (B, K), from the words' states (B, T, d).

        Regions that `inputs.region_mask` hides must not affect either.
        """
        raise NotImplementedError

    def forward(self, inputs: Inputs, words: Tensor | None = None) -> Output:
        """Pass `words` to reuse or replace the encoder's output."""
        words = self._read(inputs) if words is None else words
        # Neither faster way has a second derivative, which methods that probe their inputs need.
        probed = inputs.features.requires_grad or inputs.word_embeddings is not None
        if self._compiled and self.training and not probed:
            tensors_only = replace(inputs, repeats=None, texts=None, host_lengths=None)
            return self._compiled(self, tensors_only, words)
        if self._use_onednn and not probed:
            with ThroughOneDnn():
                return self._answer(inputs, words)
        return self._answer(inputs, words)

    def _read(self, inputs: Inputs) -> Tensor:
        return self.encoder(inputs)

    def _answer(self, inputs: Inputs, words: Tensor) -> Output:
        if not self.use_bfloat16:
            joint, attention = self.fuse(inputs, words)
            return Output(self.classifier(joint), joint, words[:, -1], attention)
        # Only here, and with no cache: around a whole step, autocast would reuse weights from
        # before an update, and round a cosine of 0.999 to 1.
        with torch.autocast(words.device.type, torch.bfloat16, cache_enabled=False):
            joint, attention = self.fuse(inputs, words)
            logits = self.classifier(joint)
        attention = None if attention is None else attention.float()
        return Output(logits.float(), joint.float(), words[:, -1], attention)

    def drop_question_projection(self) -> None:
        """Called when `words` will arrive already projected, as in HQD's bias model."""

    @torch.no_grad()
    def initialize(self, data: DataInfo) -> None:
        """Apply the config's starting values to every layer whose weights were not loaded."""
        config = self.config
        kaiming = config.initialization == "kaiming"
        vectors = data.embeddings if config.pretrained_embeddings else None
        if not (kaiming or config.update_gate_bias or config.output_bias or vectors is not None):
            return
        kept = self._loaded_layers(data)
        if kaiming:
            # The weights of a Hugging Face model are those with a rate of their own.
            loaded = self._own_rates() if TextSettings.of(config).model else {}
            linear = (layer for layer in self.modules() if isinstance(layer, nn.Linear))
            kaiming_(self, kept | {layer for layer in linear if layer.weight in loaded})
        gru = getattr(self.encoder, "gru", None)
        if gru is not None and gru not in kept:
            for name, bias in gru.named_parameters():
                if "bias_hh_l0" in name:
                    bias.chunk(3)[1].add_(config.update_gate_bias)
        if len(self.classifier) and self.classifier[2] not in kept:
            self.get_parameter("classifier.2.bias").add_(config.output_bias)
        table = getattr(self.encoder, "embedding", None)
        if vectors is not None and table is not None and table not in kept:
            table.weight[:-1] = vectors

    def _loaded_layers(self, data: DataInfo) -> set[nn.Module]:
        """Return the layers that a user's `__init__` gave pretrained weights.

        Weights can be loaded in too many ways to watch for, but only drawn ones change when the
        backbone is built again. The second build leaves the random state as it found it.
        """
        if type(self).__module__.startswith("raygge."):
            return set()
        with torch.random.fork_rng([]):
            again = dict(type(self)(self.config, data).named_parameters(remove_duplicate=False))
        fixed: dict[nn.Module, list[nn.Parameter]] = {}
        for prefix, layer in self.named_modules():
            if isinstance(layer, nn.Linear | nn.GRU | nn.Embedding):
                weights = {
                    name: weight
                    for name, weight in layer.named_parameters(prefix)
                    if "weight" in name.removeprefix(prefix)
                }
                if all(name in again and w.equal(again[name]) for name, w in weights.items()):
                    fixed[layer] = list(weights.values())
        # Zeros alone were not learnt. Beside loaded layers they are an adapter, and must stay.
        is_pretrained = any(weight.any() for weights in fixed.values() for weight in weights)
        return set(fixed) if is_pretrained else set()


def pin_text_encoder(config: Backbone.Config) -> Backbone.Config:
    """Return `config` with a model's full name and revision, or a built-in encoder's plain name."""
    text = TextSettings.of(config)
    if text.text_encoder != config.text_encoder:  # A user's backbone has the setting for itself.
        return config
    name, revision = text.text_encoder.strip().lower(), None
    if name not in BUILT_IN:
        try:
            name, revision = pin(text.text_encoder, text.text_revision)
        except InputError as error:
            path = "backbone.text_encoder"
            raise SettingError(f"{path} takes gru, vgqe or a model: {error}", path) from None
    elif not text.text_revision:  # It is null, or else a setting of the user's backbone.
        revision = config.text_revision
    return config.model_copy(update={"text_encoder": name, "text_revision": revision})


def compile_backbones(model: nn.Module) -> None:
    """Compile each backbone but for its text encoder, which `torch.compile` cannot trace."""
    # A worker trains many models, and torch stops compiling a function after eight variants.
    torch.compiler.reset()
    for module in model.modules():
        if isinstance(module, Backbone):
            module._compiled = torch.compile(Backbone._answer)


@dataclass(frozen=True)
class BackboneFactory:
    """Each call makes the configured backbone with new weights."""

    build: Callable[..., Backbone]
    config: Backbone.Config
    data: DataInfo

    def __call__(self) -> Backbone:
        backbone = self.build(self.config, self.data)
        backbone.initialize(self.data)
        return backbone
