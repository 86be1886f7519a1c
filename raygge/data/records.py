"""What a dataset holds before any vocabulary is applied."""

import hashlib
import json
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

Kept = tuple[tuple[str, str], ...]
"""The name and the text of each further field that an import kept."""


@dataclass(frozen=True, slots=True)
class Question:
    id: str
    image: str
    text: str
    question_type: str
    answer_type: str
    """As it appears in metric names: `yes_no`, `number`, `other`, `open`, `closed`."""
    answers: tuple[str, ...]
    """As written: one for each annotator, one in single-answer data, none if unlabelled."""
    best_answer: str | None
    """VQA's `multiple_choice_answer`, or the single answer."""
    kept: Kept = field(default=(), kw_only=True)


def questions_digest(questions: Iterable[Question]) -> str:
    """Return a hash of the questions and their answers, in order. Kept fields play no part."""
    lines = [
        (q.id, q.image, q.text, q.question_type, q.answer_type, q.answers, q.best_answer)
        for q in questions
    ]
    return hashlib.sha256(json.dumps(lines).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class ImageStream:
    """Region features on their way into a store. They need not fit in memory."""

    ids: list[str]
    counts: list[int]
    """The number of regions of each image."""
    feature_size: int
    has_boxes: bool
    blocks: Iterable[tuple[np.ndarray, np.ndarray | None]] | None
    """Features (n, D) and boxes (n, 4) of consecutive regions, in the order of `ids`.

    Boxes are x1, y1, x2, y2 as fractions of the image's width and height. None only reserves
    the space, for a writer that fills it later.
    """
    dtype: str = "float32"

    @property
    def size(self) -> int:
        """The bytes that a store needs for them."""
        region = self.feature_size * np.dtype(self.dtype).itemsize + 16 * self.has_boxes
        return sum(self.counts) * region
