"""`raygge report`, as a function."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from raygge.api.commands import Where, as_list, as_warnings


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
    from raygge.reporting.tables import Choice

    given, target = as_list(directories), None if out is None else Path(out)
    if isinstance(label, Mapping):
        label = [f"{name}={text}" for name, text in label.items()]
    choice = Choice(as_list(row), as_list(column), reference, as_list(label))
    with as_warnings():
        return command.summary(*command.report(given, format, target, choice))
