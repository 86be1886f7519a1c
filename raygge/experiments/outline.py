"""`outline.json`: which runs make which rows, so that a report needs no dataset and no YAML file.

Every start of the command writes it afresh, so it is no part of a snapshot.
"""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from raygge.analysis.rows import Row
from raygge.config import Settings
from raygge.errors import InputError
from raygge.files import check_format, write_json
from raygge.training.diagnostics import Shares

FORMAT_VERSION = 2
_FILE = "outline.json"


@dataclass(frozen=True)
class PlannedRow:
    name: str
    settings: Settings
    seeds: list[int]
    keys: list[str]
    """Of its runs, one for each seed."""
    search: str | None = None
    """The study whose winner it retrains."""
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
    """A search has not ended, so rows may be missing."""
    published_source: str | None = None
    remarks: list[str] = field(default_factory=list)
    selection: str = ""
    """The rule that chooses among runs, in words."""
    dev_from_test: float = 0
    blind_controls: list[Row] = field(default_factory=list)
    true_answers: dict[str, Shares] = field(default_factory=dict)


def write_outline(directory: Path, outline: Outline) -> None:
    write_json(directory / _FILE, {"format_version": FORMAT_VERSION} | dataclasses.asdict(outline))


def read_outline(directory: Path) -> Outline | None:
    if not (path := directory / _FILE).exists():
        return None
    try:
        found = dict(json.loads(path.read_bytes()))
        check_format(path, found.pop("format_version", None), FORMAT_VERSION)
        for key in ("rows", "controls"):
            found[key] = [PlannedRow(**row) for row in found[key]]
        return Outline(**found)
    except InputError:
        raise
    except (ValueError, KeyError, TypeError):
        raise InputError(
            f"{path} is damaged. Run the command that made this folder again: it trains nothing "
            "that is done."
        ) from None
