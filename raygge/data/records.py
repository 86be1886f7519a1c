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
    scores: tuple[float, ...] = field(default=(), kw_only=True)
    """The soft score of each of `answers`, if the data gives scores in place of annotators."""
    kept: Kept = field(default=(), kw_only=True)

    @property
    def has_annotators(self) -> bool:
        return len(self.answers) > 1 and not self.scores


Splits = dict[str, list[Question]]


@dataclass(frozen=True)
class Written:
    """How the imported files wrote what a store spells in one way. Result files need it."""

    images: dict[str, str] = field(default_factory=dict)
    """The name of each image whose id in the store is another."""
    text_ids: bool = False
    """Whether the question ids were texts, even if they hold only digits."""

    def about(self, questions: Iterable[Question]) -> "Written":
        """Return the same with only the images of `questions`."""
        images = {q.image: self.images[q.image] for q in questions if q.image in self.images}
        return Written(images, self.text_ids)


def merged(first: Kept, second: Kept) -> Kept:
    """Return the fields of both. Where both have one, the second's value stands."""
    return tuple((dict(first) | dict(second)).items()) if first and second else first or second


def questions_digest(questions: Iterable[Question]) -> str:
    """Return a hash of the questions and their answers, in order. Kept fields play no part."""
    lines = [
        (q.id, q.image, q.text, q.question_type, q.answer_type, q.answers, q.best_answer, *q.scores)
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
    classes: list[str] | None = None
    """The name of each region's class, in the same order, if the features came with them."""

    @property
    def size(self) -> int:
        """The bytes that a store needs for them."""
        region = self.feature_size * np.dtype(self.dtype).itemsize + 16 * self.has_boxes
        return sum(self.counts) * region
