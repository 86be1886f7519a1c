"""The two streams and their flags: results on standard output, and the rest on standard error."""

import contextlib
import json
import sys
from collections.abc import Iterator
from typing import Annotated, Any

from cyclopts import Parameter
from rich.console import Console

from raygge.progress import Advance, handled_by, in_lines, shown_by

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
Data = Annotated[
    str | None,
    Parameter(
        help="An imported dataset: a folder or an s3:// URI. The default is the built-in one."
    ),
]


def console(*, stderr: bool = False) -> Console:
    """A console that shows users' text as it is, never as markup."""
    found = Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not found.is_terminal:
        found.width = 200  # a log file has no edge to fold tables at
    return found


@contextlib.contextmanager
def messages() -> Iterator[None]:
    """Show raygge's log and the progress of its long steps on standard error during the block."""
    screen = console(stderr=True)
    screen.file = sys.stderr  # While Ray is connected, that name stands for its log.
    with handled_by(screen.print), shown_by(bar):
        yield


@contextlib.contextmanager
def bar(title: str, total: int | None, screen: Console | None = None) -> Iterator[Advance]:
    """Show a step as a bar in a terminal, and as occasional lines in a log."""
    screen = screen or console(stderr=True)
    if not screen.is_terminal:
        with in_lines(title, total, screen.print) as advance:
            yield advance
        return
    from rich import progress, table

    # A title with a long URI is folded, so that it leaves room for the bar.
    folded = table.Column(overflow="fold")
    with progress.Progress(
        progress.TextColumn("{task.description}", markup=False, table_column=folded),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
        console=screen,
        transient=True,
        redirect_stdout=False,
    ) as bars:
        task = bars.add_task(title, total=total)
        yield lambda amount: bars.advance(task, amount)


def print_error(error: BaseException) -> None:
    print(f"Error: {error}", file=sys.stderr)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
