"""How commands print: results on standard output, and all the rest on standard error."""

import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from typing import Annotated, Any

from cyclopts import Parameter
from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.table import Column, Table

from raygge.progress import Advance, handled_by, in_lines, shown_by
from raygge.reporting.wording import one_line

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
Directory = Annotated[
    str, Parameter(help="A results folder, such as runs/NAME or s3://BUCKET/raygge/NAME.")
]


def console(*, stderr: bool = False) -> Console:
    """Return a console that shows users' text as it is, never as markup."""
    # The stream is chosen now, because while Ray is connected `sys.stderr` stands for its log.
    file = sys.stderr if stderr else None
    found = Console(file=file, markup=False, emoji=False, highlight=False, soft_wrap=True)
    if not found.is_terminal:
        found.width = 200  # a log file has no edge to fold tables at
    return found


@contextlib.contextmanager
def messages() -> Iterator[None]:
    """Show raygge's log and the progress of its long steps on standard error during the block."""
    with handled_by(console(stderr=True).print), shown_by(bar):
        yield


@contextlib.contextmanager
def bar(title: str, total: int | None, screen: Console | None = None) -> Iterator[Advance]:
    """Show a step as a bar in a terminal, and as occasional lines in a log."""
    screen = screen or console(stderr=True)
    if not screen.is_terminal:
        with in_lines(title, total, screen.print) as advance:
            yield advance
        return
    from rich import progress

    # A title with a long URI is folded, so that it leaves room for the bar.
    folded = Column(overflow="fold")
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


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


class TextTable(Table):
    """A table whose columns of text come before its columns of numbers."""

    def __init__(self, labels: Sequence[str], numbers: Sequence[str] = ()) -> None:
        super().__init__(box=SIMPLE_HEAD, pad_edge=False, show_edge=False, caption_justify="left")
        for header in labels:
            self.add_column(one_line(header), overflow="fold")
        for header in numbers:
            self.add_column(one_line(header), justify="right", overflow="fold")

    def add_line(self, *cells: str, style: str | None = None) -> None:
        """Add a row of texts, whose line breaks and control characters become spaces."""
        self.add_row(*map(one_line, cells), style=style)

    def show(self, title: str) -> None:
        out = console()
        out.print(f"\n{one_line(title)}", style="bold")
        out.print(self, soft_wrap=False)


def number(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}"


def spread(mean: float, sd: float | None, *, signed: bool = False) -> str:
    return format(mean, "+.2f" if signed else ".2f") + ("" if sd is None else f" ± {sd:.2f}")
