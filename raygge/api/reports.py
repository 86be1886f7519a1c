"""`raygge report` and `raygge export`, as functions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from raygge.api.commands import Where, as_list, as_warnings

if TYPE_CHECKING:
    from raygge.reporting.tables import Choice


def report(
    *directories: Where,
    format: str | None = None,
    out: Where | None = None,
    row: str | Sequence[str] = (),
    column: str | Sequence[str] = (),
    reference: str | None = None,
    label: str | Sequence[str] | Mapping[str, str] = (),
) -> dict[str, Any]:
    """Write the report of these results folders, and return what `--json` prints."""
    from raygge.commands import report as command

    given, target = as_list(directories), None if out is None else Path(out)
    choice = _choice(row, column, reference, label)
    with as_warnings():
        return command.summary(*command.report(given, format, target, choice))


def export(
    *directories: Where,
    out: Where,
    row: str | Sequence[str] = (),
    column: str | Sequence[str] = (),
    reference: str | None = None,
    label: str | Sequence[str] | Mapping[str, str] = (),
) -> dict[str, Any]:
    """Write the archive with which a reviewer repeats the tables, and return what `--json` does."""
    from raygge.commands import export as command

    choice = _choice(row, column, reference, label)
    with as_warnings():
        return command.export(as_list(directories), Path(out), choice)


def _choice(
    row: str | Sequence[str],
    column: str | Sequence[str],
    reference: str | None,
    label: str | Sequence[str] | Mapping[str, str],
) -> "Choice":
    from raygge.reporting.tables import Choice

    if isinstance(label, Mapping):
        label = [f"{name}={text}" for name, text in label.items()]
    return Choice(as_list(row), as_list(column), reference, as_list(label))
