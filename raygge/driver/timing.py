"""The driver's sense of time: how long runs take, when a search must end, and what has hung."""

import contextlib
import itertools
import logging
import math
import statistics
from collections import deque
from collections.abc import Callable, Mapping, Sequence

from raygge.errors import DamagedFileError
from raygge.experiments.plan import Plan
from raygge.reporting.wording import duration
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.ranking import REPEATS
from raygge.results.run import Run
from raygge.training.config import RunConfig

log = logging.getLogger(__name__)

_RECENT = 20  # runs


class Pace:
    """Estimates how long runs and the whole work will take, from the runs so far."""

    def __init__(self, plan: Plan, runs: Mapping[str, Run], clock: Callable[[], float]) -> None:
        self._plan, self._runs, self._clock = plan, runs, clock
        self.concurrency = 1
        """How many runs the executor hands out at once."""
        self._lengths: dict[str, int] = {}
        self._began: dict[str, tuple[float, float]] = {}
        """For each run that has a worker: when that began, and its seconds of training before."""
        self._most_at_once = 0
        self._handed_out: dict[str, float] = {}
        self._waits = deque[float](maxlen=_RECENT + 1)
        """The seconds from each recent run's suggestion to its start."""
        self._overheads = deque[float](maxlen=_RECENT + 1)

    def on_suggest(self, run: Run) -> None:
        self._handed_out[run.key] = self._clock()

    def on_start(self, run: Run) -> None:
        if run.key in self._handed_out:
            self._waits.append(self._clock() - self._handed_out.pop(run.key))
        self._began[run.key] = self._clock(), run.seconds
        self._most_at_once = max(self._most_at_once, len(self._began))

    def on_stop(self, run: Run) -> None:
        if run.key not in self._began:
            return
        since, trained_before = self._began.pop(run.key)
        if run.state == "complete":
            self._overheads.append(max(0, self._clock() - since - (run.seconds - trained_before)))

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


_MARGIN = 1.2
"""The table's runs are also tested, which no trial has timed."""
_CLOSING_SECONDS = 15
"""The report and MLflow take about this long after the last run."""


class TimeBudget:
    """Ends the searches early enough for the table to fit in `--time-budget`, if there is one."""

    def __init__(
        self,
        experiment: Experiment,
        runs: Mapping[str, Run],
        pace: Pace,
        elapsed: Callable[[], float],
        folder: ResultsFolder,
    ) -> None:
        """`elapsed` gives the seconds of every start of the work together."""
        self._experiment, self._runs, self._pace, self._elapsed = experiment, runs, pace, elapsed
        self._seconds = experiment.time_budget or math.inf
        self.closed: list[str] = []
        """The searches that draw no more trials. Only a larger budget opens them again."""
        with contextlib.suppress(DamagedFileError):
            if (before := folder.outline()) and self._seconds <= (before.time_budget or 0):
                self.closed += before.out_of_time

    @property
    def left(self) -> float:
        return self._seconds - self._elapsed()

    @property
    def is_spent(self) -> bool:
        """Whether trials that still run would take the time of what must follow them."""
        return self._for_trials() <= 0

    def used_by(self, search: str) -> float:
        """Return the worker-seconds that a search has had or been promised, under a budget."""
        if self._seconds == math.inf:
            return 0
        pace = self._pace
        return sum(
            (pace.whole(run) or 0) if run.state == "running" else run.seconds + pace.overhead
            for run in self._own_trials()
            if run.search == search
        )

    def close_if_due(self, search: str) -> bool:
        """Close a search whose next trial would not fit, and return whether it did so."""
        if self._seconds == math.inf or all(r.search != search for r in self._runs.values()):
            return False
        pace, left = self._pace, self._for_trials()
        cost = pace.typical(search) or 0
        spent = sum(run.seconds + pace.overhead for run in self._own_trials())
        # A search that needs less than its share leaves the rest unused, or it would not be fair.
        share = (spent + pace.slots * left) / len(self._experiment.searches)
        if cost < left and self.used_by(search) + cost <= share:
            return False
        self.closed = sorted({*self.closed, search})
        return True

    def _for_trials(self) -> float:
        """Return the seconds that are left once all that follows the searches has had its own."""
        if self._seconds == math.inf:
            return math.inf
        return self.left - _MARGIN * self._pace.after_the_search() - _CLOSING_SECONDS

    def _own_trials(self) -> list[Run]:
        return [run for run in self._runs.values() if run.search and not run.source]


_LEAST_SECONDS = 300
_EPOCHS = 5
"""A silence is worth a warning once it lasts as long as this many of the longest epochs."""
_HUNG_SECONDS, _HUNG_EPOCHS = 600, 20
"""Without a timeout, a run is hung once its silence is longer than both of these."""
_UNTIMED_SECONDS = 3600
"""This takes their place until any run has given a time."""


class Watchdog:
    """Finds the runs that have hung. It times each from its start, and not while it waits."""

    def __init__(
        self, runs: Mapping[str, Run], timeout: float | None, clock: Callable[[], float]
    ) -> None:
        self._runs, self._timeout, self._clock = runs, timeout, clock
        self._heard: dict[str, float] = {}
        self._warned: dict[str, float] = {}
        self._expected: dict[str, float] = {}
        epochs = (epoch for run in runs.values() for epoch in run.history)
        self._longest = max((epoch["seconds"] for epoch in epochs), default=0)

    def on_result(self, run: Run) -> None:
        """Hear that a run's worker has sent something."""
        self._warned.pop(run.key, None)
        self._heard.pop(run.key, None)
        if run.state == "running":
            self._heard[run.key] = self._clock()
        if run.history:
            self._longest = max(self._longest, run.history[-1]["seconds"])

    def on_pace(self, run: Run, epoch_seconds: float) -> None:
        """Hear how long a run expects an epoch to take, which may be far longer than any so far."""
        self._expected[run.key] = epoch_seconds

    def silences(self) -> dict[str, float]:
        """Return the seconds since each training run was last heard of, by its key."""
        return {key: self._clock() - heard for key, heard in self._heard.items()}

    def hung(self) -> dict[str, str]:
        """Return the error of each run that is past the timeout, and warn of long silences."""
        errors = {}
        for key, seconds in self.silences().items():
            epoch = max(self._longest, self._expected.get(key, 0))
            usual = max(_HUNG_SECONDS, _HUNG_EPOCHS * epoch) if epoch else _UNTIMED_SECONDS
            limit = self._timeout or usual
            if seconds > limit:
                errors[key] = (
                    f"it finished no epoch in {duration(limit)}, and was ended as hung. "
                    "--trial-timeout sets that limit."
                )
            elif seconds > max(_LEAST_SECONDS, _EPOCHS * epoch, self._warned.get(key, 0)):
                self._warned[key] = 2 * seconds
                log.warning(
                    f"{self._runs[key].name} has finished no epoch for "
                    f"{duration(seconds)}, and may be hung."
                )
        return errors
