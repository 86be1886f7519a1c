"""The rows and columns that a user wants in a report's tables."""

from collections.abc import Sequence
from dataclasses import dataclass

from raygge.analysis.findings import Findings
from raygge.errors import InputError, unknown
from raygge.results.row import Row


@dataclass(frozen=True)
class Choice:
    """Each is in the order given, and an empty one means the usual rows or columns."""

    rows: Sequence[str] = ()
    """The names of rows and controls."""
    columns: Sequence[str] = ()
    """The main table's metrics."""

    def check(self, folders: Sequence[Findings]) -> None:
        """Refuse a name that none of the folders has."""
        rows = [row for found in folders for row in found.rows]
        names = {name for row in rows for name in (row["name"], full_name(row))}
        metrics = {metric for row in rows for metric in row["metrics"]}
        for kind, given, known in (("row", self.rows, names), ("column", self.columns, metrics)):
            for name in (name for name in given if name not in known):
                if not known:
                    raise InputError(f"--{kind} {name}: no row has a score yet. Leave it out.")
                raise unknown(kind, name, known)

    def pick(self, rows: Sequence[Row]) -> list[Row]:
        """Return those of `rows` that are wanted."""
        if not self.rows:
            return list(rows)
        wanted = (r for name in self.rows for r in rows if name in (r["name"], full_name(r)))
        return list({row["name"]: row for row in wanted}.values())


EVERYTHING = Choice()


def full_name(row: Row) -> str:
    """Return a name that says whether the row was tuned, which a comparison's own names do not."""
    is_unmarked = "search" in row and not row["name"].endswith(" (tuned)")
    return row["name"] + " (tuned)" * is_unmarked
