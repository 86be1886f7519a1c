"""The words and answers that a model knows, and how questions become arrays of their ids."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from raygge.data.records import Question, SparseRows, Split
from raygge.data.text import (
    Meaning,
    lower_case,
    meaning_of,
    needs_its_marks,
    normalize_answer,
    tokenize,
)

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
    """Return every token, in order of first appearance."""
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
        meaning = meaning_of(answer)
        if meaning.marks:
            return self._by_meaning.get(meaning, lower_case(answer))
        # "1 2" is not the vocabulary's "1 2" if that stands for "1/2". No answer ends in a space.
        return f"{meaning.form} " if meaning.form in self._marked else meaning.form

    def scores(self, question: Question) -> Mapping[int, float]:
        """Return the soft score of each answer that has one, by the answer's id."""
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


def encode_text(texts: Sequence[str], vocabulary: Vocabulary) -> tuple[np.ndarray, np.ndarray]:
    """Return token ids (N, T), cut to the first T and padded on the left, and lengths (N,)."""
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
    """Return the arrays of `questions`, which number images and types as the three lists do."""
    texts = [question.text for question in questions]
    tokens, lengths = encode_text(texts, vocabulary)
    labeller = Labeller(vocabulary)
    kept = {}
    for name in sorted({name for question in questions for name, _ in question.kept}):
        kept[name] = np.array([dict(question.kept).get(name) for question in questions], object)
    return Split(
        tokens=tokens,
        lengths=lengths,
        prefix_lengths=np.minimum(np.fromiter(map(_prefix_length, questions), np.int16), lengths),
        images=numbered((q.image for q in questions), images),
        question_types=numbered((q.question_type for q in questions), question_types),
        answer_types=numbered((q.answer_type for q in questions), answer_types),
        labels=SparseRows.from_dicts(map(labeller.scores, questions)),
        votes=SparseRows.from_dicts(map(labeller.votes, questions)),
        texts=np.array(texts, object),
        kept=kept,
    )


def positions(names: Iterable[str]) -> dict[str, int]:
    return {name: position for position, name in enumerate(names)}


def numbered(values: Iterable[str], names: Sequence[str]) -> np.ndarray:
    """Return the position of each of `values` among `names`."""
    return np.fromiter(map(positions(names).__getitem__, values), np.int32)


_type_tokens = functools.lru_cache(maxsize=4096)(tokenize)


def _prefix_length(question: Question) -> int:
    prefix = _type_tokens(question.question_type)
    return len(prefix) if tokenize(question.text)[: len(prefix)] == prefix else 0
