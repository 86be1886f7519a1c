"""Decides when a search must end, if the whole sweep is to end within its `--time-budget`."""

import contextlib
import math
from collections.abc import Callable, Mapping

from raygge.driver.pace import Pace
from raygge.errors import DamagedFileError
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run

_MARGIN = 1.2
"""The table's runs are also tested, which no trial has timed."""
_CLOSING_SECONDS = 15
"""The report and MLflow take about this long after the last run."""


class TimeBudget:
    """Without a budget it allows everything."""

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
        if self._seconds == math.inf:
            return math.inf
        return self.left - _MARGIN * self._pace.after_the_search() - _CLOSING_SECONDS

    def _own_trials(self) -> list[Run]:
        return [run for run in self._runs.values() if run.search and not run.source]
