"""`raygge report`, as a function."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from raygge.api.commands import Where, as_list


def report(
    *directories: Where,
    format: str | None = None,
    out: Where | None = None,
    row: str | Sequence[str] = (),
    column: str | Sequence[str] = (),
) -> dict[str, Any]:
    """Write the report of these results folders, and return what `--json` prints."""
    from raygge.cli.terminal import say
    from raygge.commands import report as command
    from raygge.reporting.tables import Choice

    given, target = as_list(directories), None if out is None else Path(out)
    choice = Choice(as_list(row), as_list(column))
    return command.summary(*command.report(given, format, target, choice, say))
