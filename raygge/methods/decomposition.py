"""Hierarchical question decomposition: how HQD-EM's bias model reads a question.

Each level keeps the words that give the question's type, and a random share of the rest:

    1     how many red cups are on the small table
    1/2   how many red are the table
    1/3   how many cups small
"""

import copy
import dataclasses
import functools
import random
from fractions import Fraction
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import BeforeValidator, Field
from torch import Tensor, nn

from raygge.backbones import Backbone
from raygge.backbones.layers import fully_connected, kaiming_
from raygge.backbones.text import QuestionEncoder, TextEncoder
from raygge.config import Spec
from raygge.data.batch import Batch, Inputs
from raygge.methods.base import Step


def _read_fraction(value: Any) -> Any:
    try:
        return float(Fraction(value)) if isinstance(value, str) else value
    except (ValueError, ZeroDivisionError):
        raise ValueError("should be a number, or a fraction such as 1/3") from None


Ratio = Annotated[float, Field(gt=0, le=1), BeforeValidator(_read_fraction)]


class DecompositionConfig(Spec):
    hqd_ratios: tuple[Ratio, ...] = Field((1 / 3, 1 / 2, 1), min_length=1)
    """The share of free words that each level keeps. `[1]` is no decomposition."""
    hqd_prefix: Literal["first_tokens", "annotated"] = "first_tokens"
    """Always keep the first tokens, or the words of the annotated question type."""
    hqd_prefix_tokens: int = Field(2, ge=0)
    """How many first tokens. Also used where the annotated type is not spelt in the question."""
    hqd_keep_nouns: bool = False
    """Always keep the nouns too. The dataset must have a noun mask."""
    hqd_sampling: Literal["per_question", "padded_batch"] = "per_question"
    """Sample each question's real tokens, or one set of padded positions for the whole batch."""
    hqd_every: int = Field(1, ge=1)
    """Decompose on every n-th batch. The others use only the whole question's subnetwork."""
    hqd_subnet: Literal["projection", "gru"] = "projection"
    """Each level has its own projection, or its own GRU as well."""
    hqd_fusion: Literal["sum", "mean", "product", "concat"] = "sum"
    """How the levels are combined."""


def fixed_tokens(batch: Batch, config: DecompositionConfig) -> tuple[Tensor, Tensor]:
    """Return masks (B, T) of the tokens that every level keeps, and of those it samples from."""
    place = batch.places
    prefix = torch.full_like(batch.lengths, config.hqd_prefix_tokens)
    if config.hqd_prefix == "annotated":
        prefix = batch.prefix_lengths.where(batch.prefix_lengths > 0, prefix)
    fixed = place < prefix[:, None]
    if config.hqd_keep_nouns and batch.nouns is not None:
        fixed = fixed | batch.nouns
    return (place >= 0) & fixed, (place >= 0) & ~fixed


def shorten(
    tokens: Tensor, fixed: Tensor, free: Tensor, ratio: float, draws: Tensor, pad_id: int
) -> Tensor:
    """Keep `fixed`, and the floor(ratio n + 0.5) of the n `free` tokens with the lowest `draws`."""
    # The small excess keeps an exact half, such as 0.35 x 10, from rounding down in floats.
    quota = (ratio * free.sum(1, keepdim=True) + 0.50001).floor()
    rank = draws.where(free, 2).argsort(1).argsort(1)
    keep = fixed | (free & (rank < quota))
    # A stable sort moves the dropped tokens to the left, and leaves the rest in order.
    return tokens.where(keep, pad_id).gather(1, keep.argsort(dim=1, stable=True))


def shorten_padded(tokens: Tensor, ratio: float, rng: random.Random) -> Tensor:
    """Keep the first two padded positions and some random others, alike for the whole batch.

    The authors' code keeps 3 of 14 positions at the low level and 6 at the middle one, which is one
    fewer than the ratio's share. Other ratios follow the same rule.
    """
    width = tokens.shape[1]
    others = range(2, width)
    count = min(max(int(ratio * width + 1e-6) - 3, 0), len(others))
    kept = [*range(min(2, width)), *sorted(rng.sample(others, count))]
    # Indexing by a list would copy it to a GPU, and the host would wait for that.
    return torch.stack([tokens[:, place] for place in kept], 1)


class Hierarchy(nn.Module):
    """Encodes each level with its own subnetwork, and fuses them."""

    def __init__(self, config: DecompositionConfig, backbone: Backbone, pad_id: int) -> None:
        super().__init__()
        self.config, self.pad_id = config, pad_id
        self.reads_every_word = backbone.reads_every_word
        ratios, width = config.hqd_ratios, backbone.config.hidden_size
        # Batches that are not decomposed need the whole question's subnetwork, even if no level is
        # the whole question.
        self.ratios = ratios if 1 in ratios or config.hqd_every == 1 else (*ratios, 1)
        # Backbones that read every word, such as BAN, take the GRU's states as they are.
        self.projections = nn.ModuleList(
            nn.Identity() if self.reads_every_word else fully_connected(width, width)
            for _ in self.ratios
        )
        # The first level uses the backbone's own GRU.
        extra = len(self.ratios) - 1 if config.hqd_subnet == "gru" else 0
        copies = (copy.deepcopy(backbone.get_submodule("encoder.gru")) for _ in range(extra))
        self.grus = nn.ModuleList(copies)
        if config.hqd_fusion == "concat":
            self.merge = fully_connected(len(ratios) * width, width)
        if backbone.config.initialization == "kaiming":
            kaiming_(self)
        backbone.drop_question_projection()

    def forward(self, encoder: TextEncoder, batch: Batch, step: Step) -> Tensor:
        """Return what the bias backbone reads in place of its encoder's states: (B, T or 1, d)."""
        config = self.config
        if config.hqd_every > 1 and step.batch_index % config.hqd_every:
            whole = {self.ratios.index(1): batch.inputs.tokens}
            return self.encode(encoder, batch.inputs, whole)[0]
        levels = self.encode(encoder, batch.inputs, dict(enumerate(self.decompose(batch, step))))
        longest = max(level.shape[1] for level in levels)
        levels = [F.pad(level, (0, 0, 0, longest - level.shape[1])) for level in levels]
        if config.hqd_fusion == "concat":
            return self.merge(torch.cat(levels, 2))
        if config.hqd_fusion == "product":
            return functools.reduce(torch.mul, levels)
        total = functools.reduce(torch.add, levels)
        return total / len(levels) if config.hqd_fusion == "mean" else total

    def decompose(self, batch: Batch, step: Step) -> list[Tensor]:
        """Return the tokens of each level, drawn afresh."""
        tokens = batch.inputs.tokens
        fixed, free = fixed_tokens(batch, self.config)

        def level(ratio: float) -> Tensor:
            if self.config.hqd_sampling == "padded_batch":
                return shorten_padded(tokens, ratio, step.shared_rng)
            return shorten(tokens, fixed, free, ratio, step.rand(tokens.shape[1]), self.pad_id)

        return [tokens if ratio == 1 else level(ratio) for ratio in self.config.hqd_ratios]

    def encode(
        self, encoder: TextEncoder, inputs: Inputs, levels: dict[int, Tensor]
    ) -> list[Tensor]:
        last_only = not self.reads_every_word
        if not isinstance(encoder, QuestionEncoder):
            states = [encoder(dataclasses.replace(inputs, tokens=own)) for own in levels.values()]
        elif self.grus:
            grus = [encoder.gru, *self.grus]
            states = [
                encoder.read_all([tokens], [self.most_tokens(inputs, n)], grus[n], last_only)[0]
                for n, tokens in levels.items()
            ]
        else:
            lengths = [self.most_tokens(inputs, n) for n in levels]
            states = encoder.read_all([*levels.values()], lengths, encoder.gru, last_only)
        return [self.projections[n](words) for n, words in zip(levels, states, strict=True)]

    def most_tokens(self, inputs: Inputs, level: int) -> np.ndarray | None:
        """Return the most real tokens that a level keeps of each question, if the host can tell."""
        config, ratio, lengths = self.config, self.ratios[level], inputs.known_lengths
        if lengths is None or (config.hqd_sampling == "padded_batch" and ratio < 1):
            return None
        if config.hqd_prefix == "annotated" or config.hqd_keep_nouns:
            return lengths
        fixed = np.minimum(lengths.astype(int), config.hqd_prefix_tokens)
        # A larger excess than that of `shorten`, so that no rounding can put this below its quota.
        return fixed + np.floor(ratio * (lengths - fixed) + 0.501).astype(int)
