"""The controls of a table: rows that score on a changing-priors test and have learnt nothing."""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from raygge.analysis.statistics import mean_and_sd, scored, summarize
from raygge.data.splits import Metric
from raygge.results.row import Row
from raygge.results.run import Run

_VAL = "val/accuracy"


class Control(NamedTuple):
    name: str
    """The name of its row. A control that is trained has its name from the experiment instead."""
    source: Literal["data", "baseline", "trained"]
    """Whether its answers come from the data alone, from the baseline's runs, or from its own."""
    marker: str
    """matplotlib's sign for it."""
    meaning: str


CONTROLS = {
    "prior": Control(
        "per-type prior",
        "data",
        "x",
        "Gives each question type its best training answer, and sees no image.",
    ),
    "inverted_prior": Control(
        "inverted prior",
        "data",
        "+",
        "A table of answers that sees no image. It is learnt from train by a few fixed rules, most "
        "of which avoid the commonest answer, and takes those that do best on test.",
    ),
    "prior_corrected": Control(
        "baseline - log prior",
        "baseline",
        "*",
        "The baseline's own models, with the answer prior taken from their logits.",
    ),
    "baseline_inverted": Control(
        "baseline + inverted prior",
        "baseline",
        "X",
        "The inverted prior where the wording asks for yes, no or a number, and the baseline's own "
        "models elsewhere.",
    ),
    "question_only": Control(
        "", "trained", "1", "A model that is trained without the image, and is not tuned."
    ),
    "baseline": Control("", "trained", "2", "The same backbone, trained without debiasing."),
}
"""Each control, by the `method` of its row."""
FROM_DATA = [method for method, control in CONTROLS.items() if control.source == "data"]
FROM_BASELINE = [method for method, control in CONTROLS.items() if control.source == "baseline"]


def baseline_controls(baseline: Sequence[Run], run_ids: Mapping[str, str]) -> list[Row]:
    """Return the rows that the workers made from the answers of the `baseline` runs."""
    has_curve = any("prior_curve" in run.diagnostics for run in baseline)
    rows: list[Row] = []
    for method in FROM_BASELINE:
        runs = []
        for run in baseline:
            metrics = run.diagnostics.get(method, {})
            # A run of format 1 was corrected in another form, never mixed with the curve's.
            if method == "prior_corrected" and has_curve:
                metrics = _traced(run).get(1, {})
            if metrics or run.state != "complete":
                runs.append(dataclasses.replace(run, metrics=metrics, history=[], diagnostics={}))
        if runs:
            rows.append(summarize(CONTROLS[method].name, runs, run_ids) | {"method": method})
    return rows


def _traced(run: Run) -> dict[float, dict[str, float]]:
    """Return a baseline run's metrics at each strength of the prior curve."""
    return {point["strength"]: point["metrics"] for point in run.diagnostics.get("prior_curve", ())}


class Point(NamedTuple):
    """A point of the prior curve."""

    strength: float
    val: float
    test: float


class PriorCurve:
    """What a baseline scores as more and more of the prior is taken from its logits.

    It trades validation accuracy for test accuracy and learns nothing. So only what a row gains
    over it is more than an inversion of the priors.
    """

    def __init__(self, baseline: Sequence[Run]) -> None:
        """Read the curves that the workers traced for the seeds of the `baseline` row."""
        self._by_seed = {
            run.settings["seed"]: _traced(run)
            for run in baseline
            if run.state == "complete" and _traced(run)
        }

    def points(self) -> list[dict]:
        """Return the mean and sd over seeds of each metric, at each strength."""
        curves = list(self._by_seed.values())
        return [
            {"strength": t, "metrics": scored("", "", [curve[t] for curve in curves])["metrics"]}
            for t in (curves[0] if curves else ())
        ]

    def rival(self, row: Row, split: str) -> Point | None:
        """Return the point of the mean curve against which a row's gain on `split` is taken."""
        if not {_VAL, f"{split}/accuracy"} <= row["metrics"].keys():
            return None
        curve = self._curve(split)
        return _best_point(curve, row["metrics"][_VAL]["mean"]) if curve else None

    def with_gains(self, row: Row) -> Row:
        """Add `test/gain`, and the same for each further test set.

        The mean is the height above the mean curve, which is the one that reports show. The seeds
        differ from it as their heights above their own seed's curve differ.
        """
        values, metrics = dict(row["values"]), dict(row["metrics"])
        for metric in map(Metric.parse, row["values"]):
            is_wanted = metric.is_test and metric.name == "accuracy"
            if not is_wanted or not (rival := self.rival(row, metric.split)):
                continue
            seeds: Sequence[int | None] = row["seeds"] or [None] * row["n"]
            heights = [
                test - _best_point(self._curve(metric.split, seed), val).test
                for seed, val, test in zip(seeds, values[_VAL], values[str(metric)], strict=True)
            ]
            name, gain = f"{metric.split}/gain", metrics[str(metric)]["mean"] - rival.test
            middle = statistics.fmean(heights)
            values[name] = [gain + (height - middle) for height in heights]
            metrics[name] = mean_and_sd(values[name]) | {"mean": gain}
        return row | {"values": values, "metrics": metrics}

    def _curve(self, split: str, seed: int | None = None) -> list[Point]:
        """Return the curve of `seed` if there is one, and else the mean of all."""
        axes = _VAL, f"{split}/accuracy"
        curves = {s: own for s, own in self._by_seed.items() if own[0].keys() >= set(axes)}
        chosen = [curves[seed]] if seed in curves else list(curves.values())
        if not chosen:
            return []
        points = []
        for strength in chosen[0]:
            val, test = (statistics.fmean(own[strength][axis] for own in chosen) for axis in axes)
            points.append(Point(strength, val, test))
        return points


def _best_point(curve: Sequence[Point], val: float) -> Point:
    """Return the curve's best point on test, among those with no less val/accuracy than `val`.

    Between two strengths the curve is a straight line, whose points take the nearer strength. The
    baseline itself always counts, so a row that is below it on test never gains.
    """
    candidates = [curve[0], *(point for point in curve if point.val >= val)]
    for start, end in itertools.pairwise(curve):
        if min(start.val, end.val) < val < max(start.val, end.val):
            share = (val - start.val) / (end.val - start.val)
            strength = start.strength if share < 0.5 else end.strength
            candidates.append(Point(strength, val, start.test + share * (end.test - start.test)))
    return max(candidates, key=lambda point: point.test)
