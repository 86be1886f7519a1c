"""Findings as CSV: a line for each row of a table, and columns for each metric."""

import csv
import io
import itertools
from collections.abc import Sequence
from typing import Any

from raygge import plugins
from raygge.analysis.findings import Findings, full_name
from raygge.analysis.statistics import widest
from raygge.reporting import terms
from raygge.reporting.wording import one_line
from raygge.results.row import Difference, Row

_FIRST = ("name", "method", "role", "folder", "fingerprint", "oracle", "n", "failed", "unfinished")
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def render(folders: Sequence[Findings]) -> str:
    records = [
        _record(row, role, found)
        for found in folders
        for role, rows in (("result", found.results), ("control", found.controls))
        for row in rows
    ]
    columns = list(dict.fromkeys([*_FIRST, *(key for record in records for key in record)]))
    return _csv([columns, *([record.get(key) for key in columns] for record in records)])


def each_seed(folders: Sequence[Findings]) -> str:
    """Return a line for each score of each seed."""
    lines: list[Sequence[Any]] = [["folder", "row", "metric", "seed", "score"]]
    for found in folders:
        for row in found.rows:
            for metric, values in sorted(row["values"].items()):
                # A control that needs no model has no seed, and a seed may lack a metric.
                seeds = row["seeds"] if len(row["seeds"]) == len(values) else []
                for seed, value in itertools.zip_longest(seeds, values):
                    lines.append([found.name, full_name(row), metric, seed, round(value, 4)])
    return _csv(lines)


def _csv(lines: Sequence[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(_inert, line) for line in lines)
    return text.getvalue()


def _record(row: Row, role: str, found: Findings) -> dict[str, Any]:
    record = {
        "name": row["name"],
        "method": plugins.short_name(row["method"]),
        "role": "reference" if role == "result" and row["name"] == found.reference else role,
        "folder": found.name,
        "fingerprint": found.fingerprint,
        "oracle": str(found.oracle).lower(),
        "data": terms.data_name(found),
        "n": row["n"],
        "failed": len(row["failed"]),
        "unfinished": len(row["unfinished"]),
        "constant": len(row.get("constant", ())),
        "label": found.label(row),
        "seconds": row["seconds"],
        "selection": found.selection,
        **{f"search_{key}": value for key, value in row.get("search", {}).items()},
    }
    for metric, summary in row["metrics"].items():
        record |= {metric: summary["mean"], f"{metric} sd": summary["sd"]}
    if difference := row.get("differences", {}).get(found.headline):
        record[f"{found.headline} difference"] = difference["mean"]
        record |= _interval(found.headline, difference)
        record[f"{found.headline} p_holm"] = widest(difference).p_holm
    for metric, own in row.get("intervals", {}).items():
        record |= _interval(metric, own)
    return record | {f"{m} published": value for m, value in row.get("published", {}).items()}


def _interval(metric: str, difference: Difference) -> dict[str, Any]:
    """Return the interval that the report's pages show."""
    interval, low, high, covers = widest(difference), None, None, None
    if interval.ends:
        low, high = interval.ends
        covers = "seeds and test images" if interval.has_questions else "seeds only"
    return {f"{metric} low": low, f"{metric} high": high, f"{metric} covers": covers}


def _inert(value: Any) -> Any:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
