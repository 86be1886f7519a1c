"""Findings as CSV: a line for each row of a table, and columns for each metric."""

import csv
import io
from collections.abc import Mapping, Sequence
from typing import Any

from raygge.analysis.findings import Findings
from raygge.reporting import terms
from raygge.reporting.document import one_line
from raygge.results.row import Row

_FIRST = ("name", "method", "role", "folder", "fingerprint", "oracle", "n", "failed", "unfinished")
_WIDER = " with_questions"
_FORMULA_STARTS = ("=", "+", "-", "@", "＝", "＋", "－", "＠")


def render(folders: Sequence[Findings]) -> str:
    records = [
        _record(row, role, found)
        for found in folders
        for role, rows in (("result", found.results), ("control", found.controls))
        for row in rows
    ]
    columns = list(dict.fromkeys([*_FIRST, *(key for record in records for key in record)]))
    columns.sort(key=_is_later)  # Older columns keep their places.
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_inert, columns))
    writer.writerows([_inert(record.get(key)) for key in columns] for record in records)
    return text.getvalue()


def _record(row: Row, role: str, found: Findings) -> dict[str, Any]:
    record = {
        "name": row["name"],
        "method": row["method"],
        "role": "reference" if role == "result" and row["name"] == found.reference else role,
        "folder": found.name,
        "fingerprint": found.fingerprint,
        "oracle": str(found.oracle).lower(),
        "data": terms.data_name(found),
        "n": row["n"],
        "failed": len(row["failed"]),
        "unfinished": len(row["unfinished"]),
        "seconds": row["seconds"],
        "selection": found.selection,
        **{f"search_{key}": value for key, value in row.get("search", {}).items()},
    }
    for metric, summary in row["metrics"].items():
        record |= {metric: summary["mean"], f"{metric} sd": summary["sd"]}
    metric = found.headline
    if difference := row.get("differences", {}).get(metric):
        low, high = difference["interval"] or (None, None)
        record |= {
            f"{metric} difference": difference["mean"],
            f"{metric} low": low,
            f"{metric} high": high,
            f"{metric} p_holm": difference["p_holm"],
        }
        figures: Mapping[str, Any] = difference
        if wider := figures.get("with_questions"):
            low, high = wider["interval"] or (None, None)
            figures = {"low": low, "high": high, "p_holm": wider["p_holm"]}
            record |= {f"{metric} {key}{_WIDER}": value for key, value in figures.items()}
    return record | {f"{m} published": value for m, value in row.get("published", {}).items()}


def _is_later(column: str) -> bool:
    return column == "data" or column.endswith(_WIDER)


def _inert(value: Any) -> Any:
    """Text that a spreadsheet would run as a formula gets the apostrophe that keeps it text."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
