"""What a dataset holds in memory: each question as a record, and each split as arrays."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

Kept = tuple[tuple[str, str], ...]
"""The name and the text of each further field that an import kept."""


@dataclass(frozen=True, slots=True)
class Question:
    """A question and its answers as the files gave them, before any vocabulary is applied."""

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
class WrittenIds:
    """How the imported files wrote the ids of images and questions. Result files need that."""

    images: dict[str, str] = field(default_factory=dict)
    """The name of each image whose id in the store is another."""
    text_ids: bool = False
    """Whether the question ids were texts, even if they hold only digits."""

    def about(self, questions: Iterable[Question]) -> "WrittenIds":
        """Return a copy that has only the images of `questions`."""
        images = {q.image: self.images[q.image] for q in questions if q.image in self.images}
        return WrittenIds(images, self.text_ids)


def merged(first: Kept, second: Kept) -> Kept:
    """Return the fields of both. Where both have one, the second's value stands."""
    if not (first and second):
        return first or second
    return tuple((dict(first) | dict(second)).items())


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


@dataclass(frozen=True)
class SparseRows:
    """A matrix of questions by answers, in compressed sparse row form."""

    offsets: np.ndarray  # (N + 1,)
    columns: np.ndarray
    values: np.ndarray

    @classmethod
    def from_dicts(cls, rows: Iterable[Mapping[int, float]]) -> "SparseRows":
        offsets, entries = [0], []
        for row in rows:
            entries += sorted(row.items())
            offsets.append(len(entries))
        return cls(
            np.array(offsets, np.int64),
            np.array([column for column, _ in entries], np.int32),
            np.array([value for _, value in entries], np.float64),
        )

    def entries(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the non-zero entries of `rows`: their positions in `rows`, columns and values."""
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        positions = np.repeat(np.arange(len(rows)), counts)
        index = np.arange(counts.sum()) + (starts - (counts.cumsum() - counts))[positions]
        return positions, self.columns[index], self.values[index]

    def followed_by(self, other: "SparseRows") -> "SparseRows":
        return SparseRows(
            np.append(self.offsets, self.offsets[-1] + other.offsets[1:]),
            np.append(self.columns, other.columns),
            np.append(self.values, other.values),
        )

    def __getitem__(self, rows: np.ndarray) -> "SparseRows":
        _, columns, values = self.entries(rows)
        return SparseRows(np.append(0, np.diff(self.offsets)[rows].cumsum()), columns, values)

    def at(self, columns: np.ndarray) -> np.ndarray:
        """Return each row's value in its own one of `columns`."""
        rows = self._rows()
        return np.bincount(rows, self.values * (self.columns == columns[rows]), len(columns))

    def top(self) -> np.ndarray:
        """Return the column of each row's largest value: the first on ties, or -1 if none."""
        order = np.lexsort((self.columns, -self.values, self._rows()))
        filled = np.diff(self.offsets) > 0
        top = np.full(len(filled), -1, np.int64)
        top[filled] = self.columns[order[self.offsets[:-1][filled]]]
        return top

    def sum_by(self, groups: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """Return the sum of the rows of each group, as a dense array."""
        total = np.zeros(shape)
        np.add.at(total, (groups[self._rows()], self.columns), self.values)
        return total

    def _rows(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


@dataclass(frozen=True)
class Split:
    """The arrays of N questions."""

    tokens: np.ndarray  # (N, T), padded on the left
    lengths: np.ndarray  # (N,) real tokens; unknown words count, although they hold the pad id
    prefix_lengths: np.ndarray  # (N,) tokens that spell the question type; 0 if they do not
    images: np.ndarray  # (N,) positions in the store's list of images
    question_types: np.ndarray  # (N,)
    answer_types: np.ndarray  # (N,)
    labels: SparseRows  # soft scores
    votes: SparseRows  # annotators who gave each answer, after normalisation
    texts: np.ndarray  # (N,) the questions as they were written
    kept: dict[str, np.ndarray]  # (N,) texts of each kept field, or None where a question lacks it
    hints: np.ndarray | None = None  # (N, K), all zero for a question that has none
    nouns: np.ndarray | None = None  # (N, T), true at the nouns among the padded tokens

    def __len__(self) -> int:
        return len(self.tokens)

    def kept_field(self, name: str) -> np.ndarray:
        """Return a kept field's texts, which are all None if no question here has that field."""
        return self.kept[name] if name in self.kept else np.full(len(self), None)

    def kept_values(self) -> dict[str, list[str]]:
        """Return the distinct texts of each kept field, sorted."""
        return {name: sorted(set(texts) - {None}) for name, texts in self.kept.items()}

    def prior_answers(self, shape: tuple[int, int]) -> np.ndarray:
        """Return each question type's best-scoring answer. `shape` counts types and answers."""
        totals = self.labels.sum_by(self.question_types, shape)
        return np.where(totals.any(1), totals.argmax(1), totals.sum(0).argmax())

    def select(self, rows: np.ndarray) -> "Split":
        parts: dict[str, Any] = {"kept": {name: own[rows] for name, own in self.kept.items()}}
        for name, part in vars(self).items():
            if isinstance(part, np.ndarray | SparseRows):
                parts[name] = part[rows]
        return Split(**parts)

    def followed_by(self, other: "Split") -> "Split":
        """Return the questions of two splits of one store."""
        parts: dict[str, Any] = {"kept": {}}
        for name in self.kept | other.kept:
            parts["kept"][name] = np.append(self.kept_field(name), other.kept_field(name))
        for name, part in vars(self).items():
            if isinstance(part, SparseRows):
                parts[name] = part.followed_by(getattr(other, name))
            elif isinstance(part, np.ndarray):
                parts[name] = np.concatenate([part, getattr(other, name)])
        return Split(**parts)


def priors_differ(train: Split, test: Split) -> bool:
    """Return whether each question type's best answer in train does far worse on test.

    The answers are chosen on half of train's images and scored on the other half, since on the
    questions that chose them they would do better by chance alone. Test must lose a third of that
    score, five points, and three standard errors.
    """
    is_scored = train.images % 2 == 1
    chooser, held_out = (train.select(np.flatnonzero(is_scored == side)) for side in (False, True))
    if not all(len(split.labels.values) for split in (chooser, held_out, test)):
        return False
    types = max(train.question_types.max(), test.question_types.max()) + 1
    guesses = chooser.prior_answers((types, train.labels.columns.max() + 1))
    usual, found = (split.labels.at(guesses[split.question_types]) for split in (held_out, test))
    error = np.sqrt(usual.var() / len(usual) + usual.var() / len(found))
    return bool(usual.mean() - found.mean() > max(usual.mean() / 3, 0.05, 3 * error))
