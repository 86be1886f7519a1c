"""Shows how far an import or a transfer has got."""

import contextlib
from collections.abc import Callable, Iterator

from rich import progress
from rich.table import Column

from raygge.cli.terminal import console
from raygge.data.importing.reporting import Reporter
from raygge.data.progress_lines import in_lines


class Bars(Reporter):
    """Progress on standard error: a bar in a terminal, and occasional lines in a log."""

    def __init__(self) -> None:
        self._console = console(stderr=True)

    @contextlib.contextmanager
    def step(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        if not self._console.is_terminal:
            with in_lines(self.note, title, total) as advance:
                yield advance
            return
        with progress.Progress(
            # A title with a long URI is folded, so that it leaves room for the bar.
            progress.TextColumn(
                "{task.description}", markup=False, table_column=Column(overflow="fold")
            ),
            progress.BarColumn(),
            progress.TaskProgressColumn(),
            progress.TimeRemainingColumn() if total else progress.TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
        ) as bars:
            task = bars.add_task(title, total=total)
            yield lambda amount: bars.advance(task, amount)

    def note(self, text: str) -> None:
        self._console.print(text)
