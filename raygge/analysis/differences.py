"""Seed-paired differences between rows, with t intervals and Holm's correction."""

import statistics
from collections.abc import Sequence

import scipy  # loads `stats` on first use, which takes a second

from raygge.results.row import Difference, Row

_NO_SPREAD = 1e-9  # percentage points: what rounding leaves of identical differences


def estimate(differences: Sequence[float]) -> Difference:
    """Return the mean, its 95% t interval, and the two-sided p for a mean of 0.

    Without a spread there is no t statistic, so the interval and p are None.
    """
    mean = statistics.fmean(differences)
    found = Difference(n=len(differences), mean=mean, interval=None, p=None, p_holm=None)
    if len(differences) > 1 and statistics.stdev(differences) >= _NO_SPREAD:
        test = scipy.stats.ttest_1samp(differences, 0)
        found["interval"] = [float(end) for end in test.confidence_interval(0.95)]
        found["p"] = float(test.pvalue)
    return found


def holm(p_values: Sequence[float]) -> list[float]:
    """Return Holm's step-down adjustment, in the order given."""
    adjusted, floor = [1.0] * len(p_values), 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = max(floor, min(1.0, (len(p_values) - rank) * p_values[index]))
    return adjusted


def paired(row: Row, other: Row, metric: str) -> list[float]:
    """Return `row` minus `other` for each seed that both completed. No seeds mean a constant."""
    if metric not in row["values"] or metric not in other["values"]:
        return []
    if not other["seeds"]:
        return [value - other["values"][metric][0] for value in row["values"][metric]]
    theirs = dict(zip(other["seeds"], other["values"][metric], strict=True))
    ours = zip(row["seeds"], row["values"][metric], strict=True)
    return [value - theirs[seed] for seed, value in ours if seed in theirs]


def with_differences(rows: Sequence[Row], reference: str | None) -> list[Row]:
    """Add each row's `differences` from the reference. Holm's family is one metric's rows."""
    found: list[dict[str, Difference]] = [{} for _ in rows]
    base = next((row for row in rows if row["name"] == reference), None)
    for metric in base["metrics"] if base else ():
        assert base
        family = []
        for row, own in zip(rows, found, strict=True):
            if row is not base and (differences := paired(row, base, metric)):
                own[metric] = estimate(differences)
                if (p := own[metric]["p"]) is not None:
                    family.append((own[metric], p))
        for (member, _), adjusted in zip(family, holm([p for _, p in family]), strict=True):
            member["p_holm"] = adjusted
    return [row | {"differences": own} for row, own in zip(rows, found, strict=True)]
