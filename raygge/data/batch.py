"""What models and methods receive.

Shapes throughout the package: B questions, K regions of D features, T tokens, C answers, and d for
`backbone.hidden_size`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
import torch
from torch import Tensor


class Repeats:
    """Which questions of a batch share an image, so that work on it can be done once."""

    def __init__(self, features: Tensor, first: Tensor, which: Tensor) -> None:
        self.first = first  # (images,) a question of each distinct image
        self.which = which  # (B,) each question's place in `first`
        self._features, self._version = features, features._version

    def describe(self, features: Tensor) -> bool:
        """Return False once the features were replaced or edited, or need a gradient."""
        same = features is self._features and not features.requires_grad
        return same and features._version == self._version


class HostLengths:
    """The host's copy of the questions' lengths, so that nobody need ask a GPU for them."""

    def __init__(self, tokens: Tensor, lengths: np.ndarray) -> None:
        self._tokens, self._lengths, self._version = tokens, lengths, self._version_of(tokens)

    def of(self, tokens: Tensor) -> np.ndarray | None:
        """Return the lengths, or None once a method has replaced or edited the tokens."""
        is_same = tokens is self._tokens and self._version_of(tokens) == self._version
        return self._lengths if is_same else None

    @staticmethod
    def _version_of(tokens: Tensor) -> int:
        return 0 if tokens.is_inference() else tokens._version


@dataclass(frozen=True)
class Inputs:
    """All that a model may see when it predicts. Edit a copy with `dataclasses.replace`."""

    features: Tensor  # (B, K, D); K and D are 0 in a text-only set
    tokens: Tensor  # (B, T), padded on the left
    region_mask: Tensor | None = None  # (B, K), false where a region is absent or hidden
    boxes: Tensor | None = None  # (B, K, 4): x1, y1, x2, y2 as fractions of the image
    word_embeddings: Tensor | None = None  # (B, T, E), used instead of looking `tokens` up
    repeats: Repeats | None = None  # internal
    _: KW_ONLY
    texts: Sequence[str] | None = None  # (B,) as written; an edit of `tokens` overrules them
    question_types: Tensor | None = None  # (B,) as in Batch, but -1 if training never met one
    region_words: Tensor | None = None  # (B, K, W) each region's class name, as padded tokens
    host_lengths: HostLengths | None = None  # internal

    @property
    def known_lengths(self) -> np.ndarray | None:
        """(B,) on the host, or None if `tokens` are no longer the loader's."""
        return self.host_lengths.of(self.tokens) if self.host_lengths else None

    @property
    def visible(self) -> Tensor:
        """(B, K): `region_mask`, or all true where there is none."""
        if self.region_mask is not None:
            return self.region_mask
        return self.features.new_ones(self.features.shape[:2], dtype=torch.bool)


@dataclass(frozen=True)
class Batch:
    """Inputs, and what only training may see."""

    inputs: Inputs
    labels: Tensor  # (B, C) soft scores; a row may be all zero
    question_types: Tensor  # (B,) rows of the tables in DataInfo
    lengths: Tensor  # (B,) real tokens, which are the last ones
    prefix_lengths: Tensor  # (B,) real tokens that spell the question type; 0 if they do not
    hints: Tensor | None = None  # (B, K) relevance of each region; all zero where unknown
    nouns: Tensor | None = None  # (B, T) true at nouns
    _: KW_ONLY
    indices: Tensor | None = None  # (B,) each question's row in train
    kept: Mapping[str, Tensor] = field(default_factory=dict)  # (B,) places in DataInfo.kept, or -1

    @property
    def places(self) -> Tensor:
        """(B, T): each token's place in its question, from 0. Negative in the padding."""
        width = self.inputs.tokens.shape[1]
        return torch.arange(width, device=self.lengths.device) - (width - self.lengths[:, None])


def tensors_of(batch: Batch) -> list[Tensor]:
    """Return every tensor of a batch, in an order that is the same for each batch of a loader."""
    fields = *vars(batch.inputs).values(), *vars(batch).values(), *batch.kept.values()
    return [value for value in fields if isinstance(value, Tensor)]
