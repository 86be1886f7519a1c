"""Guesses that score on a changing-priors test without seeing the image or the question."""

import numpy as np

from raygge.analysis.rows import scored
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.results.row import Row
from raygge.training.evaluation import is_scorable, scored_splits
from raygge.training.metrics import USABLE_GROUP, accuracy_metrics, group_sizes

_STRAY_SHARE = 0.01
_NAMES = {"prior": "per-type prior", "inverted_prior": "inverted prior"}


def blind_controls(dataset: Dataset) -> list[Row]:
    """Return the scores of the `blind_guesses`."""
    return [
        scored(_NAMES[method], method, [_scores(dataset, guess, scored_splits(dataset, test=True))])
        for method, guess in blind_guesses(dataset).items()
    ]


def blind_guesses(dataset: Dataset) -> dict[str, np.ndarray]:
    """Return each type's commonest answer, and a guess that avoids it, by the control's method.

    That guess is each type's second answer by soft score or its rarest real one, whichever lookup
    does better on test. A control should be as hard to beat as it can be made.
    """
    prior = DataInfo.of(dataset).prior.numpy()
    commonest = prior.argmax(1)
    test = ["test"] if is_scorable(dataset, "test") else []
    rivals = runner_up(prior, commonest), rarest(group_sizes(dataset, "train")[:, :-1], commonest)
    inverted = max(rivals, key=lambda guess: _scores(dataset, guess, test).get("test/accuracy", 0))
    return {"prior": commonest, "inverted_prior": inverted}


def _scores(dataset: Dataset, guess: np.ndarray, splits: list[str]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for split in splits:
        metrics |= accuracy_metrics(dataset, split, guess[dataset.split(split).question_types])
    return metrics


def runner_up(table: np.ndarray, commonest: np.ndarray) -> np.ndarray:
    """Return each type's best answer in `table` (types, C) after `commonest`, if it has one."""
    rivals = _without(table, commonest)
    return np.where(rivals.any(1), rivals.argmax(1), commonest)


def rarest(sizes: np.ndarray, commonest: np.ndarray) -> np.ndarray:
    """For each type of `sizes` (types, C), its rarest answer that is not a stray one.

    A real yes/no type has a few answers such as "red", and guessing those would be no control.
    A type with no such rival to its `commonest` answer takes the runner-up.
    """
    rivals = _without(sizes, commonest)
    usable = rivals >= np.maximum(USABLE_GROUP, _STRAY_SHARE * sizes.sum(1, keepdims=True))
    rare = np.where(usable, rivals, np.inf).argmin(1)
    return np.where(usable.any(1), rare, runner_up(sizes, commonest))


def _without(table: np.ndarray, answers: np.ndarray) -> np.ndarray:
    return np.where(np.arange(table.shape[1]) == answers[:, None], 0, table)
