"""The settings and the base class of text encoders, and the default one: word vectors and a GRU."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn

from raygge.backbones.gru import packed_gru, prefix_gru
from raygge.backbones.pinned import Pinned
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo

BUILT_IN = ("gru", "vgqe")
_PRETRAINED_RATE = 2e-5


class TextSettings(NamedTuple):
    """The settings of `Backbone.Config` that concern its text encoder."""

    text_encoder: str = "gru"
    text_revision: str | None = None
    text_learning_rate: float | None = None
    freeze_text: bool = False
    text_dropout: bool = True

    @classmethod
    def of(cls, config: BaseModel) -> Self:
        """Read a backbone's config. A user's one that declares such a name keeps it for itself."""
        outside = (own for own in type(config).__mro__ if not own.__module__.startswith("raygge."))
        theirs = {name for own in outside for name in getattr(own, "__annotations__", ())}
        return cls(**{name: getattr(config, name) for name in TEXT_FIELDS - theirs})

    @property
    def model(self) -> Pinned | None:
        """The Hugging Face model, if the encoder is one."""
        is_built_in = self.text_encoder in BUILT_IN
        return None if is_built_in else Pinned(self.text_encoder, self.text_revision)

    @property
    def rate(self) -> float | None:
        """The learning rate of the pretrained weights, or None for the backbone's own."""
        if self.text_learning_rate is None and self.model:
            return _PRETRAINED_RATE
        return self.text_learning_rate


TEXT_FIELDS = frozenset(TextSettings._fields)


class TextEncoder(nn.Module):
    """Turns a question into states (B, n, d), of which the last stands for the whole question.

    Methods edit a question by its words: they hide some of `inputs.tokens`, or give
    `inputs.word_embeddings`. An encoder with a tokenizer of its own follows those edits.
    """

    def embed(self, inputs: Inputs) -> Tensor:
        """Return a vector for each word (B, T, E), by which the logits can be differentiated."""
        raise NotImplementedError

    def pretrained(self) -> list[nn.Parameter]:
        """Return the weights to which `text_learning_rate` and `freeze_text` apply."""
        raise NotImplementedError


class WordEncoder(TextEncoder):
    """An encoder that looks up the dataset's own words."""

    def __init__(self, data: DataInfo, embedding_size: int) -> None:
        super().__init__()
        self.pad_id = pad = data.vocabulary.pad_id
        self.embedding = nn.Embedding(pad + 1, embedding_size, padding_idx=pad)

    def embed(self, inputs: Inputs) -> Tensor:
        given = inputs.word_embeddings
        return self.embedding(inputs.tokens).requires_grad_() if given is None else given

    def pretrained(self) -> list[nn.Parameter]:
        return [*self.embedding.parameters()]


class QuestionEncoder(WordEncoder):
    """Word embeddings and a GRU. As in the papers, the GRU reads the padding too."""

    def __init__(self, data: DataInfo, embedding_size: int, hidden_size: int) -> None:
        super().__init__(data, embedding_size)
        self.gru = nn.GRU(embedding_size, hidden_size, batch_first=True)

    def forward(self, inputs: Inputs) -> Tensor:
        """Return the state after each token (B, T, d)."""
        if inputs.word_embeddings is None:
            return self.read(inputs)
        return self.gru(inputs.word_embeddings)[0]

    def read(self, inputs: Inputs, last_only: bool = False) -> Tensor:
        """Return the states after each token (B, T, d), or after the last (B, 1, d)."""
        return self.read_all([inputs.tokens], [inputs.known_lengths], self.gru, last_only)[0]

    def read_all(
        self,
        batches: Sequence[Tensor],
        lengths: Sequence[np.ndarray | None],
        gru: nn.GRU,
        last_only: bool,
    ) -> list[Tensor]:
        """`read` each batch with `gru`, in as few passes as their widths allow.

        `lengths` has the most real tokens that each row may have, where the host knows that.
        """
        start = -1 if last_only else 0
        if is_on_cpu(batches[0]):
            return prefix_gru(batches, self.embedding, gru, start)
        known = [own for own in lengths if own is not None and len(own)]
        if len(known) == len(batches):
            return packed_gru(batches, known, self.embedding, gru, start)
        return fused_gru(batches, self.embedding, gru, start)


def is_on_cpu(tokens: Tensor) -> bool:
    """Tests and benchmarks replace this, to take the GPU's path without one."""
    return tokens.is_cpu


def fused_gru(
    batches: Sequence[Tensor], embedding: nn.Embedding, gru: nn.GRU, start: int
) -> list[Tensor]:
    """Read the padding in every row. Batches of one shape share a call to cuDNN."""
    if len(batches) > 1 and len({tokens.shape for tokens in batches}) == 1:
        return [*gru(embedding(torch.cat([*batches])))[0][:, start:].chunk(len(batches))]
    return [gru(embedding(tokens))[0][:, start:] for tokens in batches]
