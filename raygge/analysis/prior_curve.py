"""The prior curve: what a baseline scores as more and more of the prior is taken from its logits.

It trades validation accuracy for test accuracy and learns nothing. What a method gains over it, at
equal validation accuracy, is more than an inversion of the priors.
"""

import dataclasses
import itertools
import statistics
from collections.abc import Mapping, Sequence

from raygge.analysis.rows import mean_and_sd, scored, summarize
from raygge.data.splits import Metric
from raygge.results.row import Row
from raygge.results.run import Run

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
