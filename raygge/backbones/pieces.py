"""A question as a Hugging Face tokenizer cuts it, and which of its words each piece spells."""

import bisect
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from raygge.data.batch import Inputs
from raygge.data.encoding import Vocabulary, positions, tokenize

_CHUNK = re.compile(r"\S+")


class Reading(NamedTuple):
    ids: tuple[int, ...]
    slots: tuple[tuple[int, ...], ...]
    """For each piece, its places in `inputs.tokens`. A special piece or a mark has none."""


class Reader:
    """Reads each question as it was written, unless a method has edited its tokens."""

    def __init__(self, tokenizer: Any, vocabulary: Vocabulary, longest: int) -> None:
        self._tokenizer, self._longest = tokenizer, longest
        self._vocabulary, self._ids = vocabulary, positions(vocabulary.words)

    def read(self, inputs: Inputs) -> list[Reading]:
        rows = inputs.tokens.tolist()
        texts = [None] * len(rows) if inputs.texts is None else inputs.texts
        if len(texts) != len(rows):  # A method has picked or repeated rows.
            texts = [None] * len(rows)
        spelt = [self._spelt(tokens, text) for tokens, text in zip(rows, texts, strict=True)]
        cut = self._tokenizer(
            [text for text, _ in spelt],
            truncation=True,
            max_length=self._longest,
            return_offsets_mapping=True,
        )
        return [
            # A tokenizer with no special pieces gives nothing for an empty text.
            Reading(tuple(ids) or (0,), tuple(_slots(text, slots, offsets)) or ((),))
            for (text, slots), ids, offsets in zip(
                spelt, cut["input_ids"], cut["offset_mapping"], strict=True
            )
        ]

    def _spelt(self, tokens: list[int], text: str | None) -> tuple[str, list[tuple[int, ...]]]:
        """Return what to read, and the places of each of its parts between spaces."""
        pad, width = self._vocabulary.pad_id, len(tokens)
        if text is not None:
            parts = [tokenize(chunk) for chunk in text.split()]
            ids = [self._ids.get(word, pad) for words in parts for word in words][:width]
            if [pad] * (width - len(ids)) + ids == tokens:
                ends = (
                    (width - len(ids) + np.cumsum([0, *map(len, parts)])).clip(max=width).tolist()
                )
                return text, [tuple(range(*pair)) for pair in itertools.pairwise(ends)]
        left = [place for place, token in enumerate(tokens) if token != pad]
        return " ".join(self._vocabulary.words[tokens[p]] for p in left), [(p,) for p in left]


def _slots(
    text: str, slots: list[tuple[int, ...]], offsets: list[tuple[int, int]]
) -> Iterator[tuple[int, ...]]:
    starts = [chunk.start() for chunk in _CHUNK.finditer(text)]
    for start, end in offsets:
        is_word = any(character.isalnum() for character in text[start:end])
        yield slots[bisect.bisect(starts, end - 1) - 1] if is_word else ()


def alignment(readings: list[Reading], words: int) -> np.ndarray:
    """Return (B, pieces, T), which is 1 where a piece spells a part of a word."""
    found = np.zeros((len(readings), max(len(own.ids) for own in readings), words), np.float32)
    for row, reading in enumerate(readings):
        for piece, slots in enumerate(reading.slots):
            found[row, piece, list(slots)] = 1
    return found
