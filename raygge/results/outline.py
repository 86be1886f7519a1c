"""Which runs make which rows of the table. Unlike the experiment, this grows as searches end."""

from collections.abc import Sequence
from typing import Any

from pydantic import Field

from raygge.config import Settings
from raygge.results import layout
from raygge.results.run import FileName, Record, Run, Shares


class PlannedRow(Record):
    name: str
    settings: Settings
    seeds: list[int]
    keys: list[FileName]
    """The key of the run for each seed."""
    search: str | None = None
    """The search whose winner this row retrains."""


class Outline(Record):
    format_version: int = layout.FORMAT_VERSION
    rows: list[PlannedRow] = Field(default_factory=list)
    controls: list[PlannedRow] = Field(default_factory=list)
    is_searching: bool = False
    """Whether a search has yet to end, so that rows may be missing."""
    blind_controls: list[Any] = Field(default_factory=list)
    """The `Row` of each control that needs no model."""
    true_answers: dict[str, Shares] = Field(default_factory=dict)
    time_budget: float | None = None
    out_of_time: list[str] = Field(default_factory=list)
    """The searches that this budget ended."""


def bare_outline(runs: Sequence[Run]) -> Outline:
    """Return what the runs alone tell, for a folder that has no outline."""
    by_row: dict[str | None, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.settings["seed"]):
        if run.is_in_a_row:
            by_row.setdefault(run.parent, []).append(run)
    rows = [
        PlannedRow(
            name=own[0].row,
            settings=own[0].settings,
            seeds=[run.settings["seed"] for run in own],
            keys=[run.key for run in own],
        )
        for own in by_row.values()
    ]
    is_searching = not runs or any(run.search and not run.has_ended for run in runs)
    return Outline(rows=rows, is_searching=is_searching)
