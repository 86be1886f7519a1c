"""Tokens, question types and answers as the VQA literature has them, and their arrays."""

import functools
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import resources
from typing import Any, NamedTuple

import numpy as np

from raygge.data.records import Question, Splits

_WORDS = json.loads(resources.files("raygge.data").joinpath("answer_words.json").read_text("utf-8"))
# The order matters: "isn't" must keep its apostrophe until the `n't` rule.
_TOKEN_RULES = (
    (",", ""),
    ("?", ""),
    ("'s", " 's"),
    ("-", " "),
    (".", ""),
    ('"', ""),
    ("n't", " not"),
    ("$", " dollar "),
)
_DIGIT_COMMA = re.compile(r"\d,\d")
_FULL_STOP = re.compile(r"\.(?!\d)")
_SIGN = re.compile(r"(?<!\S)([-+]|[<>]=? ?)\.?\d|\w[-+]+$")
_WORD = re.compile(r"[\w']+")
# Normalising drops each of these, though it tells one answer from another.
_MEANINGFUL = re.compile(
    r"""
      [=<>+@\\]                                    # x>1, 3+4
    | \d+\s*[-/;]\s*(?=\W?\d)                      # 1/2, 1-2
    | (?<!\w)-\s*(?=\W?\s*\d)                      # -$7, (-7)
    | (?<=\b[a-z])[-/](?=\w\b)                     # x-y, x/2
    | \d+,(?!(?:\d\d,)*\d{3}(?!\d))(?=\d)          # 1,5 but not 1,500
    | ^\W?\((?=[\W\d]*\d[\W\d]*$)                  # (5), a loss in accounts
    | \ba\b(?!\.?\w|\ +(?!(?:and|or|to)\b)\S)      # type A, A and B
    | (?:vitamin|hepatitis|influenza|group|type)(?=\ a\ )
    """,
    re.VERBOSE,
)
NO_TYPE = "none of the above"
_LONGEST_OPENING = 4
_LEAST_SHARE, _LEAST_COUNT = 0.005, 10


class Meaning(NamedTuple):
    """Two answers are the same only if both of these are."""

    form: str
    marks: str = ""


def words_of(text: str) -> tuple[str, ...]:
    """Return the runs of letters and digits in lower case, with their vowel signs and accents."""
    if text.isascii():
        return tuple(_WORD.findall(text.lower()))
    return tuple("".join(map(_within_a_word, text.lower())).split())


@functools.cache
def _within_a_word(character: str) -> str:
    is_attached = unicodedata.category(character)[0] == "M" or character in "\u200c\u200d"
    return character if is_attached or _WORD.match(character) else " "


def tokenize(question: str) -> list[str]:
    text = question.lower()
    for old, new in _TOKEN_RULES:
        text = text.replace(old, new)
    return text.split()


def normalize_punctuation(answer: str) -> str:
    has_number = _DIGIT_COMMA.search(answer) is not None
    text = answer
    for mark in _WORDS["punctuation"]:
        if mark in answer:
            delete = has_number or f"{mark} " in answer or f" {mark}" in answer
            text = text.replace(mark, "" if delete else " ")
    return _FULL_STOP.sub("", text)


def normalize_words(answer: str) -> str:
    words = (_WORDS["number_words"].get(word, word) for word in answer.lower().split())
    return " ".join(
        _WORDS["contractions"].get(word, word) for word in words if word not in _WORDS["articles"]
    )


@functools.lru_cache(maxsize=1 << 18)
def normalize_answer(answer: str) -> str:
    """The form in which answers enter the vocabulary. It may be empty."""
    return normalize_words(normalize_punctuation(answer))


def needs_its_marks(answer: str) -> bool:
    """Return whether normalising would drop a sign, as of "-5" or "B+", or leave nothing of "A"."""
    return bool(_SIGN.search(answer)) or not normalize_answer(answer)


@functools.lru_cache(maxsize=1 << 18)
def meaning_of(answer: str) -> Meaning:
    """Return the normalised answer, and whatever normalising drops that bears on its meaning."""
    if needs_its_marks(answer):
        return Meaning(lower_case(answer))
    marks = "".join(_MEANINGFUL.findall(lower_case(answer))).replace(" ", "")
    return Meaning(normalize_answer(answer), marks)


def lower_case(answer: str) -> str:
    """Return the form in which an answer that needs its marks enters a vocabulary."""
    return " ".join(answer.lower().split())


def with_question_types(splits: Splits) -> Splits:
    """Give each untyped question the longest of train's types or common openings that it has."""
    named = {question.question_type for question in splits["train"]} - {""}
    types = {words_of(name): name for name in sorted(named)} or _common_openings(splits["train"])

    def typed(question: Question) -> Question:
        return replace(question, question_type=_type_of(question.text, types))

    return {
        name: [question if question.question_type else typed(question) for question in questions]
        for name, questions in splits.items()
    }


def type_among(text: str, names: Iterable[str]) -> str:
    """Return the type that an import would give this question, if train had these types."""
    return _type_of(text, {words_of(name): name for name in sorted(names)})


def _type_of(text: str, types: Mapping[tuple[str, ...], str]) -> str:
    words = words_of(text)
    openings = (words[:length] for length in range(len(words), 0, -1))
    return next((types[opening] for opening in openings if opening in types), NO_TYPE)


def _common_openings(train: Sequence[Question]) -> dict[tuple[str, ...], str]:
    least = max(_LEAST_COUNT, _LEAST_SHARE * len(train))
    untyped = Counter(words_of(question.text)[:_LONGEST_OPENING] for question in train)
    types = {}
    # Longest first, each counting only the questions that no longer opening has taken.
    for length in range(_LONGEST_OPENING, 0, -1):
        shorter: Counter[tuple[str, ...]] = Counter()
        for words, count in untyped.items():
            if len(words) == length and count >= least:
                types[words] = " ".join(words)
            else:
                shorter[words[: length - 1]] += count
        untyped = shorter
    return types


_NAME_LENGTH = 3


@dataclass(frozen=True)
class Vocabulary:
    """What a model's inputs and outputs mean. Stores and checkpoints both carry one."""

    words: list[str]
    answers: list[str]
    max_question_length: int = 14
    normalize_annotator_answers: bool = False
    marked: dict[str, str] | None = field(default=None, compare=False)
    """How train wrote each of `answers` whose marks bear on its meaning, as "1/2" for "1 2".

    It is None for VQA's own data and in older files, where normalising alone decides.
    """

    @property
    def pad_id(self) -> int:
        """The id of padding, and of unknown words."""
        return len(self.words)


def collect_words(questions: Iterable[Question]) -> list[str]:
    """Every token, in order of first appearance."""
    return list(dict.fromkeys(word for question in questions for word in tokenize(question.text)))


def collect_answers(
    train: Iterable[Question],
    min_answer_count: int,
    *,
    keep_marks: bool = False,
    every_answer: bool = False,
) -> dict[str, str]:
    """Return the normalised best answers of enough questions, each with its first spelling.

    A question's other answers count too with `every_answer`, or if the data gives their scores.
    With `keep_marks`, an answer that normalising would ruin, or merge with one of another meaning,
    only loses its capitals.
    """
    spellings: dict[Meaning, str] = {}

    @functools.cache
    def meaning(answer: str) -> Meaning:
        found = meaning_of(answer) if keep_marks else Meaning(normalize_answer(answer))
        spellings.setdefault(found, answer)
        return found

    counts: Counter[Meaning] = Counter()
    for question in train:
        if question.best_answer is not None:
            others = filter(None, question.answers) if every_answer or question.scores else ()
            counts.update(dict.fromkeys(map(meaning, [question.best_answer, *others]), 1))
    kept = {own: spellings[own] for own, count in counts.items() if count >= min_answer_count}
    uses = Counter(own.form for own in kept)
    return {
        lower_case(spelling) if own.marks and uses[own.form] > 1 else own.form: spelling
        for own, spelling in kept.items()
    }


class Labeller:
    """Scores a question's answers against a vocabulary."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.ids = positions(vocabulary.answers)
        self._normalizes, self._marked = vocabulary.normalize_annotator_answers, vocabulary.marked
        self._by_meaning = {meaning_of(own): name for name, own in (self._marked or {}).items()}
        self.label = functools.cache(self._label)

    def _label(self, answer: str) -> str:
        """Return the form under which the vocabulary has `answer`, if it has it at all."""
        if self._marked is None:
            is_kept = lower_case(answer) in self.ids and needs_its_marks(answer)
            return lower_case(answer) if is_kept else normalize_answer(answer)
        if (meaning := meaning_of(answer)).marks:
            return self._by_meaning.get(meaning, lower_case(answer))
        # "1 2" is not the vocabulary's "1 2" if that stands for "1/2". No answer ends in a space.
        return f"{meaning.form} " if meaning.form in self._marked else meaning.form

    def scores(self, question: Question) -> Mapping[int, float]:
        if question.scores:
            # They are sorted so that the highest stands where two answers have one label.
            pairs = sorted(zip(question.scores, map(self.label, question.answers), strict=True))
            return {self.ids[a]: score for score, a in pairs if score and a in self.ids}
        if len(question.answers) == 1:
            return self.votes(question)
        counts = self.votes(question) if self._normalizes else self._count(question.answers)
        return {answer: min(1, 3 * n / 10) for answer, n in counts.items()}

    def votes(self, question: Question) -> Mapping[int, float]:
        """Return how many annotators gave each answer. Given scores stand in for their number."""
        if question.scores:
            return self.scores(question)
        return self._count(map(self.label, question.answers))

    def _count(self, answers: Iterable[str]) -> dict[int, int]:
        given = list(answers)
        return {
            self.ids[answer]: given.count(answer) for answer in set(given) if answer in self.ids
        }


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
        """The non-zero entries of `rows`: positions within `rows`, columns and values."""
        starts = self.offsets[rows]
        counts = self.offsets[rows + 1] - starts
        positions = np.repeat(np.arange(len(rows)), counts)
        index = np.arange(counts.sum()) + (starts - (counts.cumsum() - counts))[positions]
        return positions, self.columns[index], self.values[index]

    def select(self, rows: np.ndarray) -> "SparseRows":
        _, columns, values = self.entries(rows)
        return SparseRows(np.append(0, np.diff(self.offsets)[rows].cumsum()), columns, values)

    def at(self, columns: np.ndarray) -> np.ndarray:
        """Each row's value at its entry of `columns`."""
        rows = self._rows()
        return np.bincount(rows, self.values * (self.columns == columns[rows]), len(columns))

    def top(self) -> np.ndarray:
        """Each row's largest column: the lowest on ties, and -1 for an empty row."""
        order = np.lexsort((self.columns, -self.values, self._rows()))
        filled = np.diff(self.offsets) > 0
        top = np.full(len(filled), -1, np.int64)
        top[filled] = self.columns[order[self.offsets[:-1][filled]]]
        return top

    def sum_by(self, groups: np.ndarray, shape: tuple[int, int]) -> np.ndarray:
        """The sum of the rows of each group, dense."""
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

    def __len__(self) -> int:
        return len(self.tokens)

    def select(self, rows: np.ndarray) -> "Split":
        parts: dict[str, Any] = {
            name: part.select(rows) if isinstance(part, SparseRows) else part[rows]
            for name, part in vars(self).items()
        }
        return Split(**parts)


def encode_text(texts: Sequence[str], vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Token ids (N, T), cut to the first T and padded on the left, and their lengths (N,)."""
    ids = positions(vocabulary.words)
    width, pad = vocabulary.max_question_length, vocabulary.pad_id
    tokens = np.full((len(texts), width), pad, np.int32)
    lengths = np.zeros(len(texts), np.int16)
    for row, text in enumerate(texts):
        words = tokenize(text)[:width]
        tokens[row, width - len(words) :] = [ids.get(word, pad) for word in words]
        lengths[row] = len(words)
    return tokens, lengths


def encode_names(names: Sequence[str], vocabulary: Vocabulary) -> np.ndarray:
    """Return the tokens (N, W) of short names, such as those of the regions' classes."""
    return encode_text(names, replace(vocabulary, max_question_length=_NAME_LENGTH))[0]


def encode(
    questions: Sequence[Question],
    vocabulary: Vocabulary,
    *,
    images: Sequence[str],
    question_types: Sequence[str],
    answer_types: Sequence[str],
) -> Split:
    tokens, lengths = encode_text([question.text for question in questions], vocabulary)
    labeller = Labeller(vocabulary)

    def index(values: Iterable[str], names: Sequence[str]) -> np.ndarray:
        return np.fromiter(map(positions(names).__getitem__, values), np.int32, len(questions))

    return Split(
        tokens=tokens,
        lengths=lengths,
        prefix_lengths=np.minimum(np.fromiter(map(_prefix_length, questions), np.int16), lengths),
        images=index((q.image for q in questions), images),
        question_types=index((q.question_type for q in questions), question_types),
        answer_types=index((q.answer_type for q in questions), answer_types),
        labels=SparseRows.from_dicts(map(labeller.scores, questions)),
        votes=SparseRows.from_dicts(map(labeller.votes, questions)),
    )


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
    sums = chooser.labels.sum_by(chooser.question_types, (types, train.labels.columns.max() + 1))
    guesses = np.where(sums.any(1), sums.argmax(1), sums.sum(0).argmax())
    usual, found = (split.labels.at(guesses[split.question_types]) for split in (held_out, test))
    error = np.sqrt(usual.var() / len(usual) + usual.var() / len(found))
    return bool(usual.mean() - found.mean() > max(usual.mean() / 3, 0.05, 3 * error))


def positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


_type_tokens = functools.lru_cache(maxsize=4096)(tokenize)


def _prefix_length(question: Question) -> int:
    prefix = _type_tokens(question.question_type)
    return len(prefix) if tokenize(question.text)[: len(prefix)] == prefix else 0
