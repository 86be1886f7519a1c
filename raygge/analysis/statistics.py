"""A row's means over its seeds, and its paired differences from other rows."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

import scipy  # loads `stats` on first use, which takes a second

from raygge.results.row import Difference, MeanAndSd, Row, WithQuestions
from raygge.results.run import Run

NO_SPREAD = 1e-9  # percentage points: what rounding leaves of identical differences


def estimate(differences: Sequence[float]) -> Difference:
    """Return the mean, its 95% t interval, and the two-sided p for a mean of 0.

    Without a spread there is no t statistic, so the interval and p are None.
    """
    mean = statistics.fmean(differences)
    found = Difference(n=len(differences), mean=mean, interval=None, p=None, p_holm=None)
    if len(differences) > 1 and statistics.stdev(differences) >= NO_SPREAD:
        test = scipy.stats.ttest_1samp(differences, 0)
        found["interval"] = [float(end) for end in test.confidence_interval(0.95)]
        found["p"] = float(test.pvalue)
    return found


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjustment, in the order given."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
        adjusted[index] = floor
    return adjusted


def paired(row: Row, other: Row, metric: str) -> list[float]:
    """Return `row` minus `other` for each seed that both completed."""
    if metric not in row["values"] or metric not in other["values"]:
        return []
    return subtract_by_seed(_by_seed(row, metric), _by_seed(other, metric))


def _by_seed(row: Row, metric: str) -> dict[int | None, float]:
    seeds: Sequence[int | None] = row["seeds"] or [None]
    return dict(zip(seeds, row["values"][metric], strict=True))


def subtract_by_seed(ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> list[Any]:
    """Return a difference for each shared seed. A blind control's None goes with every seed."""
    if None in theirs:
        return [value - theirs[None] for value in ours.values()]
    if None in ours:
        return [ours[None] - value for value in theirs.values()]
    return [value - theirs[seed] for seed, value in ours.items() if seed in theirs]


class Interval(NamedTuple):
    """The 95% interval of a difference, with its p after Holm's correction."""

    ends: Sequence[float] | None
    p_holm: float | None
    has_questions: bool
    """Whether it covers the choice of test images as well as that of seeds."""


def widest(difference: Difference) -> Interval:
    """Return the interval over seeds and test images if there is one, and else that over seeds."""
    wider = difference.get("with_questions")
    if wider and wider["interval"]:
        return Interval(wider["interval"], wider["p_holm"], has_questions=True)
    return Interval(difference["interval"], difference["p_holm"], has_questions=False)


class Standing(NamedTuple):
    """How one mean stands to another. Every sentence that compares the two is made from this."""

    ours: float
    theirs: float
    difference: Difference

    @property
    def interval(self) -> Sequence[float] | None:
        return widest(self.difference).ends

    @property
    def is_on_all_seeds(self) -> bool:
        """Whether the paired difference is that of the means. A failed seed sets them apart."""
        return abs(self.ours - self.theirs - self.difference["mean"]) < NO_SPREAD

    @property
    def side(self) -> Literal["ahead", "behind", "unclear"]:
        """Ours is ahead or behind only if the means and the whole 95% interval agree on it."""
        low, high = self.interval or (0, 0)
        if low > 0 and self.ours > self.theirs:
            return "ahead"
        if high < 0 and self.ours < self.theirs:
            return "behind"
        return "unclear"


def own_standing(row: Row, metric: str) -> Standing | None:
    """Return how a row's gain or drop stands to zero, if it has one."""
    if metric not in row["metrics"]:
        return None
    found = row.get("intervals", {}).get(metric) or estimate(row["values"][metric])
    return Standing(row["metrics"][metric]["mean"], 0, found)


def correct_together(family: Sequence[Difference]) -> None:
    """Fill in the `p_holm` of differences that one table shows side by side."""
    _correct(family)
    _correct([member["with_questions"] for member in family if "with_questions" in member])


def _correct(family: Sequence[Difference | WithQuestions]) -> None:
    tested = [(member, p) for member in family if (p := member["p"]) is not None]
    for (member, _), adjusted in zip(tested, holm([p for _, p in tested]), strict=True):
        member["p_holm"] = adjusted


def summarize(name: str, runs: Sequence[Run], run_ids: Mapping[str, str]) -> Row:
    """Return the mean and sd of each metric over the complete runs, and list the other seeds."""
    complete = [run for run in runs if run.state == "complete"]
    row: Row = scored(name, runs[0].settings["method.name"], [run.metrics for run in complete]) | {
        "seeds": [run.settings["seed"] for run in complete],
        "run_ids": [run_ids.get(run.key) for run in complete],
        "failed": [
            {"seed": run.settings["seed"], "error": run.error, "run_id": run_ids.get(run.key)}
            for run in runs
            if run.state == "failed"
        ],
        "unfinished": [run.settings["seed"] for run in runs if not run.has_ended],
        "seconds": sum(run.seconds for run in runs),
    }
    if runs[0].code:
        row["code"] = runs[0].code
    if constant := [run.settings["seed"] for run in complete if run.diagnostics.get("constant")]:
        row["constant"] = constant
    if complete and "overlap" in complete[0].diagnostics:
        row["overlap"] = complete[0].diagnostics["overlap"]
    return row


def mean_and_sd(values: Sequence[float]) -> MeanAndSd:
    spread = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "sd": spread}


def scored(
    name: str, method: str, scores: Sequence[Mapping[str, float]], *, train: bool = False
) -> Row:
    """Return a row of bare scores, without any metric that one of them lacks.

    A run's `train/*` metrics are its losses, which are left out unless `train` is set.
    """
    values = {}
    for metric in scores[0] if scores else ():
        is_wanted = train or not metric.startswith("train/")
        if is_wanted and all(metric in found for found in scores):
            values[metric] = [found[metric] for found in scores]
    return {
        "name": name,
        "method": method,
        "n": len(scores),
        "seeds": [],
        "run_ids": [],
        "metrics": {metric: mean_and_sd(found) for metric, found in values.items()},
        "values": values,
        "failed": [],
        "unfinished": [],
        "seconds": 0.0,
    }
