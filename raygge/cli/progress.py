"""Progress on standard error: a live table in a terminal, and plain lines in a log."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Self

from rich.live import Live
from rich.table import Table

from raygge.cli.terminal import TextTable, bar, console, number
from raygge.driver import Callback
from raygge.progress import Advance, handled_by, shown_by

if TYPE_CHECKING:
    from raygge.results.experiment import Experiment
    from raygge.results.run import Run

_ENDED_ROWS = 8
_SECONDS_BETWEEN_LINES = 60
_STYLES = {"running": "cyan", "complete": "green", "pruned": "yellow", "failed": "red"}


class ProgressReporter(Callback):
    """Shows runs as they train. Within its block it also shows the log and the long steps."""

    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._objectives: Sequence[str] = ()
        self._every_epoch = False
        self._lengths: dict[str, int] = {}
        self._live = Live(
            console=self._console, transient=True, redirect_stdout=False, redirect_stderr=False
        )
        self._running: dict[str, Run] = {}
        self._ended: list[Run] = []
        self._exits = contextlib.ExitStack()
        self._counts: Counter[str] = Counter()
        self._last_line = time.monotonic()

    @property
    def _metrics(self) -> list[str]:
        runs = (*self._ended, *self._running.values())
        dev = ["dev/accuracy"] if any("dev/accuracy" in run.latest for run in runs) else []
        return list(dict.fromkeys([*self._objectives, *dev, "val/accuracy"]))

    def __enter__(self) -> Self:
        self._exits.enter_context(shown_by(self._bar))
        self._exits.enter_context(handled_by(self._show))  # Messages then stand above the table.
        if self._console.is_terminal:
            self._live.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._live.stop()
        self._exits.close()

    def _show(self, message: str) -> None:
        self._last_line = time.monotonic()
        self._console.print(message)

    @contextlib.contextmanager
    def _bar(self, title: str, total: int | None) -> Iterator[Advance]:
        """Show a bar in the table's place."""
        was_live = self._live.is_started
        self._live.stop()
        try:
            with bar(title, total, self._console) as advance:
                yield advance
        finally:
            if was_live:
                self._live.start()

    def on_experiment_start(self, experiment: "Experiment", runs: Mapping[str, "Run"]) -> None:
        self._objectives, self._every_epoch = experiment.objectives, experiment.is_single_run

    def on_run_update(self, run: "Run") -> None:
        if run.state == "running":
            self._running[run.key] = run
        else:
            self._running.pop(run.key, None)
        if run.has_ended:
            self._ended = [*self._ended, run][-_ENDED_ROWS:]
            self._counts[run.state] += 1
        quiet = time.monotonic() - self._last_line > _SECONDS_BETWEEN_LINES
        if self._every_epoch:
            wanted = bool(run.history) and run.state == "running"
        elif self._console.is_terminal:
            self._live.update(self._table())
            wanted = run.state == "failed"
        else:
            wanted = run.has_ended or (quiet and bool(run.history))
        if wanted:
            self._show(self._line(run))

    def _line(self, run: "Run") -> str:
        if run.error:
            return f"{run.name}: failed: {run.error.splitlines()[0]}"
        scores = [f"{name} {run.latest[name]:.2f}" for name in self._metrics if name in run.latest]
        state = [] if run.state == "running" else [run.state]
        parts = [*state, f"epoch {self._epochs(run)}", *scores, f"{run.seconds:.0f} s"]
        return f"{run.name}: {', '.join(parts)}"

    def _table(self) -> Table:
        table = TextTable(["run", "state"], ["epoch", *self._metrics, "seconds"])
        counts = [f"{count} {state}" for state, count in self._counts.items()]
        table.caption = ", ".join([*counts, f"{len(self._running)} running"])
        for run in [*self._ended, *self._running.values()]:
            scores = [number(run.latest.get(name)) for name in self._metrics]
            table.add_line(
                run.name,
                run.state,
                self._epochs(run),
                *scores,
                f"{run.seconds:.0f}",
                style=_STYLES[run.state],
            )
        return table

    def _epochs(self, run: "Run") -> str:
        from raygge.training.config import RunConfig  # loads torch

        if run.key not in self._lengths:
            self._lengths[run.key] = RunConfig.from_settings(run.settings).epochs
        return f"{len(run.history)}/{self._lengths[run.key]}"
