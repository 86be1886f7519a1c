"""The answers of the controls that have no run of their own, which every row must beat.

A new one goes in `controls_from_data` or `controls_from_baseline`, and is then scored and stored
with the rest. An entry of `CONTROLS` in `analysis/controls.py` gives it a name and a row.

The tables see no image. They have a cell for each question type and each kind of wording: one that
asks for yes or no, one that asks for a number, and any other. docs/controls.md gives their rules.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from torch import Tensor

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.records import Split
from raygge.data.vocabulary import Labeller, positions
from raygge.training.evaluation import scored_splits
from raygge.training.metrics import USABLE_GROUP

STRENGTHS = (0, 0.5, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 12, 24)
"""How many times the prior is taken from a baseline's logits, along the prior curve."""

_SMOOTHING = 0.1
_KINDS = _OTHER, _YES_NO, _NUMBER = range(3)
_STRAY_SHARE = 0.01
_SELDOM = 0.1
_AUXILIARIES = (
    *("is", "are", "was", "were", "do", "does", "did", "has", "have", "had"),
    *("can", "could", "will", "would", "should", "might"),
)


class Answers(NamedTuple):
    """What a model or a control answers to each question (N,) of a split."""

    given: np.ndarray
    shuffled: np.ndarray
    """With another image for each test question."""


BySplit = dict[str, Answers]


class TableAnswers(NamedTuple):
    """What the tables answer to each question (N,) of a split."""

    prior: np.ndarray
    inverted: np.ndarray
    is_closed: np.ndarray
    """Whether the question's wording asks for yes, no or a number."""


def controls_from_data(tables: Mapping[str, TableAnswers]) -> dict[str, BySplit]:
    """Return the answers of the controls that need no model, from each split's `table_answers`."""
    return {
        "prior": {split: Answers(own.prior, own.prior) for split, own in tables.items()},
        "inverted_prior": {
            split: Answers(own.inverted, own.inverted) for split, own in tables.items()
        },
    }


def controls_from_baseline(
    tables: Mapping[str, TableAnswers], baseline: BySplit
) -> dict[str, BySplit]:
    """Return the answers of the controls that are made from a baseline's own."""
    inverted_where_closed = {}
    for split, (given, shuffled) in baseline.items():
        table = tables[split]
        inverted_where_closed[split] = Answers(
            np.where(table.is_closed, table.inverted, given),
            np.where(table.is_closed, table.inverted, shuffled),
        )
    return {"baseline_inverted": inverted_where_closed}


def curve_offsets(prior: Tensor, loss_family: str) -> Tensor:
    """Return what is added to a baseline's logits at each of the `STRENGTHS`, (types, S, C).

    That is minus the prior on the scale of the logits: sigmoids need its logit, and a softmax its
    logarithm. The smoothing keeps an answer that a type has almost never had from always winning.
    """
    if loss_family == "bce":
        offsets = -((prior + _SMOOTHING) / (1.001 - prior)).log()
    else:
        offsets = -(prior / prior.sum(1, keepdim=True).clamp(min=1e-12) + _SMOOTHING).log()
    return offsets[:, None] * offsets.new_tensor(STRENGTHS)[:, None]


def table_answers(dataset: Dataset) -> dict[str, TableAnswers]:
    """Return the tables' answers on each split that can be scored.

    Every rule is learnt from train. Each kind of wording then takes the rule that does best on
    test, because a control should be as hard to beat as it can be made.
    """
    names = scored_splits(dataset, test=True)
    if not names:
        return {}
    tables = _Tables(dataset)
    kinds = {name: tables.wording_kinds(dataset.split(name)) for name in names}
    guesses = {name: tables.guesses(dataset.split(name), kinds[name]) for name in names}
    judge = "test" if "test" in names else names[-1]
    labels = dataset.split(judge).labels
    earned = [np.bincount(kinds[judge], labels.at(own), len(_KINDS)) for own in guesses[judge]]
    best_rule = np.argmax(earned, 0)
    commonest = DataInfo.of(dataset).prior.numpy().argmax(1)
    return {
        name: TableAnswers(
            prior=commonest[dataset.split(name).question_types],
            inverted=np.choose(best_rule[kinds[name]], guesses[name]),
            is_closed=kinds[name] != _OTHER,
        )
        for name in names
    }


class _Tables:
    """The answer that each rule gives to each cell, learnt from train."""

    def __init__(self, dataset: Dataset) -> None:
        self._train = train = dataset.split("train")
        self._answer_kinds = np.array([*map(_kind_of_answer, dataset.vocabulary.answers)])
        self._words = positions(dataset.vocabulary.words)
        labeller = Labeller(dataset.vocabulary)
        best = (labeller.label(q.best_answer or "") for q in dataset.questions("train"))
        self._best = np.array([labeller.ids.get(answer, -1) for answer in best])
        if not (self._best >= 0).any():
            self._best = train.labels.top()
        cells = _cells(train, self.wording_kinds(train))
        shape = len(dataset.question_types) * len(_KINDS), len(self._answer_kinds)
        cell_kinds = np.arange(shape[0]) % len(_KINDS)

        rows, answers, _ = train.labels.entries(np.arange(len(train)))
        # How many questions of a cell were given each answer at all, and as their best one.
        given, won = np.zeros(shape), np.zeros(shape)
        np.add.at(given, (cells[rows], answers), 1)
        np.add.at(won, (cells[rows], answers), answers == self._best[rows])
        scores = train.labels.sum_by(cells, shape)
        for table in (given, won, scores):
            table[cell_kinds[:, None] != self._answer_kinds] = 0

        of_kind = np.stack([scores[cell_kinds == kind].sum(0) for kind in _KINDS])[cell_kinds]
        self._commonest = _highest(scores, otherwise=of_kind.argmax(1))
        second = runner_up(scores, self._commonest)
        expected = self._expected(won, cell_kinds, dataset.vocabulary.answers)
        is_lacking = _shares(won) < _SELDOM * _shares(expected)
        lacking = _highest(expected * is_lacking, otherwise=second)
        # VQA-CP moves whole groups of a type and a best answer, so in train the test's favourite
        # shows only in the votes of annotators who were outvoted.
        outvoted = _highest(given * (won < _SELDOM * given), otherwise=lacking)
        self._inverses = [outvoted, lacking, second, rarest(won, self._commonest)]

    def _expected(self, won: np.ndarray, cell_kinds: np.ndarray, answers: list[str]) -> np.ndarray:
        """Return what each cell should hold: as cells with like answers do, or counts by size."""
        is_open = (cell_kinds == _OTHER) & won.any(1)
        shares = _shares(won[is_open])
        likeness = shares @ shares.T
        np.fill_diagonal(likeness, 0)
        expected = np.zeros(won.shape)
        expected[is_open] = likeness @ shares
        expected[cell_kinds == _NUMBER] = [*map(_how_often_counted, answers)]
        expected[cell_kinds == _YES_NO] = self._answer_kinds == _YES_NO
        return expected

    def wording_kinds(self, split: Split) -> np.ndarray:
        """Return what each question asks for, by its grammar or by train's like openings.

        Train alone is too poor a guide, as a shift may leave an opening with no "yes" and no "no".
        """
        is_answered = self._best >= 0
        known = _openings(self._train, 2)[is_answered]
        answer_kinds = self._answer_kinds[self._best[is_answered]]
        kinds = _usual(known, answer_kinds, _openings(split, 2), otherwise=_OTHER)

        def is_among(tokens: np.ndarray, *words: str) -> np.ndarray:
            return np.isin(tokens, [self._words[word] for word in words if word in self._words])

        first, second = _word(split, 0), _word(split, 1)
        kinds[is_among(first, "how") & is_among(second, "many")] = _NUMBER
        kinds[is_among(first, *_AUXILIARIES)] = _YES_NO
        kinds[is_among(split.tokens, "or").any(1) & (kinds == _YES_NO)] = _OTHER
        return kinds

    def guesses(self, split: Split, kinds: np.ndarray) -> list[np.ndarray]:
        """Return each rule's answers. The last rule is for open questions, which may not shift."""
        cells, is_answered = _cells(split, kinds), self._best >= 0
        inverses = [table[cells] for table in self._inverses]
        known, width = self._train, self._train.tokens.shape[1]
        remembered = _usual(
            _openings(known, width)[is_answered],
            self._best[is_answered],
            _openings(split, width),
            otherwise=self._commonest[cells],
        )
        return [*inverses, np.where(kinds == _OTHER, remembered, inverses[0])]


def runner_up(table: np.ndarray, commonest: np.ndarray) -> np.ndarray:
    """Return each line's best answer in `table` (lines, C) after `commonest`, if it has one."""
    return _highest(_without(table, commonest), otherwise=commonest)


def rarest(sizes: np.ndarray, commonest: np.ndarray) -> np.ndarray:
    """Return each line's rarest answer in `sizes` (lines, C) that is not a stray one.

    A line with no such rival to its `commonest` answer takes the runner-up.
    """
    rivals = _without(sizes, commonest)
    usable = rivals >= np.maximum(USABLE_GROUP, _STRAY_SHARE * sizes.sum(1, keepdims=True))
    rare = np.where(usable, rivals, np.inf).argmin(1)
    return np.where(usable.any(1), rare, runner_up(sizes, commonest))


def _kind_of_answer(answer: str) -> int:
    if answer in ("yes", "no"):
        return _YES_NO
    return _NUMBER if answer.isdecimal() else _OTHER


def _how_often_counted(answer: str) -> float:
    """Return a weight that falls with the size of a count. People seldom ask about none."""
    return 1 / (int(answer) or 4) if answer.isdecimal() and len(answer) < 3 else 0


def _cells(split: Split, kinds: np.ndarray) -> np.ndarray:
    return np.asarray(split.question_types * len(_KINDS) + kinds)


def _word(split: Split, place: int) -> np.ndarray:
    """Return each question's token at `place`, or its last one if it is shorter."""
    width = split.tokens.shape[1]
    return split.tokens[np.arange(len(split)), (width - split.lengths + place).clip(max=width - 1)]


def _openings(split: Split, words: int) -> np.ndarray:
    """Return a hash of each question's first words."""
    hashes = np.zeros(len(split), np.uint64)
    for place in range(words):
        hashes = (hashes + _word(split, place).astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
    return hashes


def _usual(
    keys: np.ndarray, values: np.ndarray, asked: np.ndarray, otherwise: np.ndarray | int
) -> np.ndarray:
    """Return the commonest of the `values` under each key that is `asked`, if it has any."""
    known, numbers = np.unique(keys, return_inverse=True)
    span = int(values.max()) + 1
    pairs, counts = np.unique(numbers * span + values, return_counts=True)
    pairs = pairs[np.argsort(-counts, kind="stable")]
    _, first = np.unique(pairs // span, return_index=True)
    places = np.searchsorted(known, asked).clip(max=len(known) - 1)
    return np.where(known[places] == asked, pairs[first[places]] % span, otherwise)


def _highest(table: np.ndarray, otherwise: np.ndarray) -> np.ndarray:
    """Return each line's highest column, or its entry of `otherwise` if the line is all 0."""
    return np.where(table.any(1), table.argmax(1), otherwise)


def _shares(table: np.ndarray) -> np.ndarray:
    return np.asarray(table / table.sum(1, keepdims=True).clip(1))


def _without(table: np.ndarray, answers: np.ndarray) -> np.ndarray:
    """Return `table` with 0 at each line's entry of `answers`."""
    return np.where(np.arange(table.shape[1]) == answers[:, None], 0, table)
