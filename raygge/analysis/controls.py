"""The controls of a table: rows that score on a changing-priors test and have learnt nothing."""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping, Sequence

import numpy as np

from raygge.analysis.statistics import mean_and_sd, scored, summarize
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.splits import Metric
from raygge.results.row import Row
from raygge.results.run import Run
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


Points = Sequence[Mapping[str, float]]
"""The metrics at each strength, in order."""

_ANCHOR = "val/accuracy"


class PriorCurve:
    def __init__(self, baseline: Sequence[Run]) -> None:
        """Read the curves that the workers traced for the seeds of the `baseline` row."""
        self._baseline = baseline
        self._by_seed: dict[int, dict[float, Mapping[str, float]]] = {
            run.settings["seed"]: {p["strength"]: p["metrics"] for p in points}
            for run in baseline
            if run.state == "complete" and (points := run.diagnostics.get("prior_curve"))
        }

    def points(self) -> list[dict]:
        """Return the mean and sd over seeds of each metric, at each strength."""
        curves = list(self._by_seed.values())
        return [
            {"strength": t, "metrics": scored("", "", [curve[t] for curve in curves])["metrics"]}
            for t in (curves[0] if curves else ())
        ]

    def control(self, run_ids: Mapping[str, str]) -> Row:
        """Return the point at strength 1, as a row of the table."""
        runs = []
        for run in self._baseline:
            if curve := self._by_seed.get(run.settings["seed"]):
                metrics = dict(curve[1])
            elif self._by_seed and run.state == "complete":
                continue  # It predates the curve, and its correction had another form.
            else:
                metrics = run.diagnostics.get("prior_corrected", {})
            runs.append(dataclasses.replace(run, metrics=metrics, history=[]))
        return summarize("baseline - log prior", runs, run_ids) | {"method": "prior_corrected"}

    def with_gains(self, row: Row) -> Row:
        """Add `test/gain`, and the same for each further test set.

        A seed is compared with the baseline's curve of the same seed, and else with all of them.
        """
        values, gains = row["values"], {}
        for metric in map(Metric.parse, values if _ANCHOR in values else ()):
            name = str(metric)
            curves = {
                seed: list(curve.values())
                for seed, curve in self._by_seed.items()
                if {_ANCHOR, name} <= curve[0].keys()
            }
            if not (metric.is_test and metric.name == "accuracy" and curves):
                continue
            seeds: Sequence[int | None] = row["seeds"] or [None] * row["n"]
            gains[f"{metric.split}/gain"] = [
                statistics.fmean(
                    height_above(points, name, val, test)
                    for points in ([curves[seed]] if seed in curves else curves.values())
                )
                for seed, val, test in zip(seeds, values[_ANCHOR], values[name], strict=True)
            ]
        summaries = {name: mean_and_sd(found) for name, found in gains.items()}
        return row | {"values": values | gains, "metrics": row["metrics"] | summaries}


def height_above(points: Points, metric: str, val: float, test: float) -> float:
    """Return how far `test` lies above the curve's `metric`, where its val/accuracy is `val`.

    Between two strengths the curve is a straight line. If it passes `val` more than once, the
    highest level counts. If it never does, that of its nearest point counts.
    """
    curve = [(point[_ANCHOR], point[metric]) for point in points]
    if (val, test) in curve:
        return 0.0
    levels = [y for x, y in curve if x == val] + [
        y0 + (y1 - y0) * (val - x0) / (x1 - x0)
        for (x0, y0), (x1, y1) in itertools.pairwise(curve)
        if min(x0, x1) < val < max(x0, x1)
    ]
    return test - max(levels, default=min(curve, key=lambda point: abs(point[0] - val))[1])
