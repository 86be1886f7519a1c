"""Estimates how long runs take, from those that have trained so far."""

import itertools
import math
import statistics
from collections.abc import Callable, Mapping, Sequence

from raygge.experiments.plan import Plan
from raygge.results.ranking import REPEATS
from raygge.results.run import Run
from raygge.training.config import RunConfig

_RECENT = 20  # runs


class Pace:
    def __init__(self, plan: Plan, runs: Mapping[str, Run], clock: Callable[[], float]) -> None:
        self._plan, self._runs, self._clock = plan, runs, clock
        self.concurrency = 1
        """How many runs the executor hands out at once."""
        self._lengths: dict[str, int] = {}
        self._began: dict[str, tuple[float, float]] = {}
        """For each run that has a worker: when that began, and its seconds of training before."""
        self._most_at_once = 0
        self._overheads: list[float] = []
        self._handed_out: dict[str, float] = {}
        self._waits: list[float] = []

    def on_suggest(self, run: Run) -> None:
        self._handed_out[run.key] = self._clock()

    def on_start(self, run: Run) -> None:
        if (since := self._handed_out.pop(run.key, None)) is not None:
            self._waits = [*self._waits[-_RECENT:], self._clock() - since]
        self._began[run.key] = self._clock(), run.seconds
        self._most_at_once = max(self._most_at_once, len(self._began))

    def on_stop(self, run: Run) -> None:
        if (began := self._began.pop(run.key, None)) and run.state == "complete":
            spent = self._clock() - began[0] - (run.seconds - began[1])
            self._overheads = [*self._overheads[-_RECENT:], max(0, spent)]

    @property
    def slots(self) -> int:
        """How many runs train at once. A cloud may give fewer nodes than were asked for."""
        return self._most_at_once if self._overheads else self.concurrency

    @property
    def overhead(self) -> float:
        """The seconds that a run takes besides its epochs, to start, to save and to be scored."""
        # Every run waits for its workers' processes. A longer wait was for a node, or for a slot.
        return min(self._waits, default=0) + statistics.fmean(self._overheads or [0])

    def length(self, run: Run) -> int:
        """Return the epochs of a whole run."""
        if run.key not in self._lengths:
            self._lengths[run.key] = RunConfig.from_settings(run.settings).epochs
        return self._lengths[run.key]

    def whole(self, run: Run) -> float | None:
        """Return the seconds that a run would take from its start to its last epoch."""
        if not run.history:
            return self.typical(run.search)
        left = 0 if run.state == "complete" else self.length(run) - len(run.history)
        return run.seconds + left * run.history[-1]["seconds"] + self.overhead

    def typical(self, search: str | None) -> float | None:
        """Return the seconds of a search's whole trial, or of any run, once an epoch has ended."""
        timed = (
            run
            for run in reversed([*self._runs.values()])
            if run.seconds and search in (None, run.search)
            if run.search or run.state in ("running", "complete")
        )
        found = [self.whole(run) or 0 for run in itertools.islice(timed, _RECENT)]
        return statistics.fmean(found) if found else None

    def after_the_search(self) -> float:
        """Return the seconds that the finalists and the table's rows will take."""
        experiment, runs = self._plan.experiment, self._runs
        winners = []
        for name in experiment.searches:
            leader = experiment.rule.winner(name, runs)
            winners.append(max(self.typical(name) or 0, (leader and self.whole(leader)) or 0))
        fixed = {*experiment.rows, *experiment.controls}
        done = sum(run.row in fixed and run.has_ended for run in runs.values())
        rows = winners * experiment.seeds + [max(winners)] * (len(fixed) * experiment.seeds - done)
        repeats = winners * self._plan.finalists * REPEATS
        return self._side_by_side(repeats) + self._side_by_side(rows)

    def left(self, open_runs: Sequence[Run], draws: Mapping[str, int]) -> float | None:
        """Return the seconds for these runs, each search's `draws`, and all that follows."""
        if (typical := self.typical(None)) is None:
            return None
        seconds = [max(0, (self.whole(run) or typical) - run.seconds) for run in open_runs]
        for search, count in draws.items():
            seconds += [self.typical(search) or typical] * count
        has_rows = any(run.is_in_a_row for run in open_runs)
        is_searching = bool(draws) or any(run.search for run in open_runs)
        after = self.after_the_search() if is_searching and not has_rows else 0
        return max(sum(seconds) / self.slots, *seconds, 0) + after

    def _side_by_side(self, seconds: Sequence[float]) -> float:
        """Return how long runs of these lengths take, when they share the slots."""
        if not seconds:
            return 0
        return max(math.ceil(len(seconds) / self.slots) * statistics.fmean(seconds), *seconds)
