"""The controls of a table: rows that score on a changing-priors test and have learnt nothing."""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from raygge.analysis.statistics import mean_and_sd, scored, summarize
from raygge.data.splits import Metric
from raygge.results.row import Row
from raygge.results.run import Run

NAMES = {
    "prior": "per-type prior",
    "inverted_prior": "inverted prior",
    "prior_corrected": "baseline - log prior",
    "baseline_inverted": "baseline + inverted prior",
}
"""The controls that have no run of their own, by their methods."""

_ANCHOR = "val/accuracy"


class Point(NamedTuple):
    """A point of the prior curve."""

    strength: float
    val: float
    test: float


def baseline_controls(baseline: Sequence[Run], run_ids: Mapping[str, str]) -> list[Row]:
    """Return the rows that the workers made from the answers of the `baseline` runs."""
    has_curve = any("prior_curve" in run.diagnostics for run in baseline)

    def corrected(found: Mapping[str, Any]) -> dict[str, float] | None:
        if not has_curve:  # The first release corrected in another form, which is never mixed in.
            return found.get("prior_corrected")
        points = found.get("prior_curve", ())
        return next((point["metrics"] for point in points if point["strength"] == 1), None)

    rows: list[Row] = []
    for method in ("prior_corrected", "baseline_inverted"):
        runs = []
        for run in baseline:
            found = run.diagnostics
            metrics = corrected(found) if method == "prior_corrected" else found.get(method)
            if metrics or run.state != "complete":
                runs.append(
                    dataclasses.replace(run, metrics=metrics or {}, history=[], diagnostics={})
                )
        if runs:
            rows.append(summarize(NAMES[method], runs, run_ids) | {"method": method})
    return rows


class PriorCurve:
    """What a baseline scores as more and more of the prior is taken from its logits.

    It trades validation accuracy for test accuracy and learns nothing. So only what a row gains
    over it is more than an inversion of the priors.
    """

    def __init__(self, baseline: Sequence[Run]) -> None:
        """Read the curves that the workers traced for the seeds of the `baseline` row."""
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

    def rival(self, row: Row, split: str) -> Point | None:
        """Return the point of the mean curve against which a row's gain on `split` is taken."""
        if not {_ANCHOR, f"{split}/accuracy"} <= row["metrics"].keys():
            return None
        curve = self._curve(split)
        return best_point(curve, row["metrics"][_ANCHOR]["mean"]) if curve else None

    def with_gains(self, row: Row) -> Row:
        """Add `test/gain`, and the same for each further test set.

        The mean is the height above the mean curve, which is the one that reports show. The seeds
        differ from it as their heights above their own seed's curve differ.
        """
        gains = {}
        for metric in map(Metric.parse, row["values"]):
            is_wanted = metric.is_test and metric.name == "accuracy"
            if not is_wanted or not (rival := self.rival(row, metric.split)):
                continue
            seeds: Sequence[int | None] = row["seeds"] or [None] * row["n"]
            scores = zip(seeds, row["values"][_ANCHOR], row["values"][str(metric)], strict=True)
            heights = [
                test - best_point(self._curve(metric.split, seed), val).test
                for seed, val, test in scores
            ]
            gain = row["metrics"][str(metric)]["mean"] - rival.test
            middle = statistics.fmean(heights)
            gains[f"{metric.split}/gain"] = gain, [gain + (own - middle) for own in heights]
        values = {name: own for name, (_, own) in gains.items()}
        means = {name: mean_and_sd(own) | {"mean": gain} for name, (gain, own) in gains.items()}
        return row | {"values": row["values"] | values, "metrics": row["metrics"] | means}

    def _curve(self, split: str, seed: int | None = None) -> list[Point]:
        """Return the curve of `seed` if there is one, and else the mean of all."""
        axes = _ANCHOR, f"{split}/accuracy"
        curves = {s: own for s, own in self._by_seed.items() if own[0].keys() >= set(axes)}
        chosen = [curves[seed]] if seed in curves else list(curves.values())
        return [
            Point(strength, *(statistics.fmean(own[strength][m] for own in chosen) for m in axes))
            for strength in (chosen[0] if chosen else ())
        ]


def best_point(curve: Sequence[Point], val: float) -> Point:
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
