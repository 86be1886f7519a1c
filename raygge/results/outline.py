"""Which runs make which rows, so that a report needs neither the dataset nor any YAML file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from raygge.config import Settings
from raygge.results.manifest import Manifest
from raygge.results.row import Row
from raygge.results.run import Run, Shares

FORMAT_VERSION = 2

_ROW_KEYS = ("name", "settings", "seeds", "keys", "search", "published")
_OTHER_KEYS = (
    *("reference", "baseline", "objectives", "searches", "is_searching", "published_source"),
    *("remarks", "selection", "dev_from_test", "blind_controls", "true_answers"),
    *("trials", "finalists", "time_budget", "out_of_time"),
)


@dataclass(frozen=True)
class PlannedRow:
    name: str
    settings: Settings
    seeds: list[int]
    keys: list[str]
    """The key of the run for each seed."""
    search: str | None = None
    """The search whose winner this row retrains."""
    published: Mapping[str, float] | None = None


@dataclass(frozen=True)
class Outline:
    rows: list[PlannedRow]
    controls: list[PlannedRow] = field(default_factory=list)
    reference: str | None = None
    baseline: str | None = None
    objectives: list[str] = field(default_factory=list)
    searches: list[str] = field(default_factory=list)
    is_searching: bool = False
    """Whether a search has yet to end, so that rows may be missing."""
    published_source: str | None = None
    remarks: list[str] = field(default_factory=list)
    selection: str = ""
    """The rule that chooses among runs, in words."""
    dev_from_test: float = 0
    blind_controls: list[Row] = field(default_factory=list)
    true_answers: dict[str, Shares] = field(default_factory=dict)
    trials: int = 0
    """How many trials each search was asked for."""
    finalists: int = 0
    time_budget: float | None = None
    out_of_time: list[str] = field(default_factory=list)
    """The searches that the budget ended."""

    def to_record(self) -> dict[str, Any]:
        def stored(rows: list[PlannedRow]) -> list[dict[str, Any]]:
            return [{key: getattr(row, key) for key in _ROW_KEYS} for row in rows]

        tables = {"rows": stored(self.rows), "controls": stored(self.controls)}
        others = {key: getattr(self, key) for key in _OTHER_KEYS}
        return {"format_version": FORMAT_VERSION, **tables, **others}

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> Self:
        """Read what `to_record` gave in any release. Version 1 lacks some of the keys."""
        rows, controls = (
            [PlannedRow(**{key: row[key] for key in _ROW_KEYS}) for row in record[table]]
            for table in ("rows", "controls")
        )
        return cls(rows, controls, **{key: record[key] for key in _OTHER_KEYS if key in record})


def bare_outline(manifest: Manifest, runs: Sequence[Run]) -> Outline:
    """Return what the runs alone tell: a single run has no outline, nor has an early snapshot."""
    by_row: dict[str | None, list[Run]] = {}
    for run in sorted(runs, key=lambda run: run.settings["seed"]):
        if not run.search and not run.is_repeat:
            by_row.setdefault(run.parent, []).append(run)
    rows = [
        PlannedRow(
            own[0].row, own[0].settings, [r.settings["seed"] for r in own], [r.key for r in own]
        )
        for own in by_row.values()
    ]
    return Outline(
        rows,
        objectives=manifest.setup.get("objectives", []),
        searches=list(dict.fromkeys(run.search for run in runs if run.search)),
        is_searching=not runs or any(run.search and not run.has_ended for run in runs),
    )
