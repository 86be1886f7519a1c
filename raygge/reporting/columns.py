"""Builds a table from its columns."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from raygge.reporting.document import Table
from raygge.results.row import MeanAndSd
from raygge.results.run import sign

ORACLE = "ORACLE (the search could see the test split): "


class Column(NamedTuple):
    heading: str
    cell: Callable[[Any], str]
    """Gives the cell of one line, which may be a row, a trial or a point of a curve."""
    metric: str | None = None
    score: Callable[[Any], float | None] | None = None
    """Gives the value of `metric` with which a line competes to be the column's best."""


def table(
    key: str,
    title: str,
    columns: Sequence[Column],
    groups: Sequence[Sequence[Any]],
    caption: str = "",
    labels: int = 1,
) -> Table:
    """Return a table with a line for each item of each group. Later groups hold controls."""
    return Table(
        key,
        title,
        [column.heading for column in columns],
        [[[c.cell(line) for c in columns] for line in group] for group in groups if group],
        caption,
        labels,
        {(line, place) for place, column in enumerate(columns) for line in _best(column, groups)},
        [column.metric for column in columns if column.metric],
    )


def mean_column(metric: str, heading: str | None = None, *, competes: bool = True) -> Column:
    """Return the mean and sd of `metric`, for lines that have `metrics` as a row does."""

    def cell(line: Mapping[str, Any]) -> str:
        return mean_text(line["metrics"].get(metric))

    def score(line: Mapping[str, Any]) -> float | None:
        return line["metrics"].get(metric, {}).get("mean")

    return Column(heading or metric, cell, metric, score if competes else None)


def mean_text(found: MeanAndSd | None) -> str:
    if not found:
        return "-"
    return f"{found['mean']:z.2f}" + ("" if found["sd"] is None else f" ± {found['sd']:.2f}")


def _best(column: Column, groups: Sequence[Sequence[Any]]) -> list[int]:
    """Return the best lines of the first group, unless all tie, and any later line that is better.

    Scores are compared as they are printed.
    """
    if not (column.score and column.metric):
        return []
    scores = {
        number: sign(column.metric) * round(score, 2)
        for number, score in enumerate(column.score(line) for group in groups for line in group)
        if score is not None
    }
    if not (rivals := {score for number, score in scores.items() if number < len(groups[0])}):
        return []
    top, has_best = max(rivals), len(rivals) > 1
    return [
        number
        for number, score in scores.items()
        if score > top or (has_best and score == top and number < len(groups[0]))
    ]
