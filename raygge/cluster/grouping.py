"""Chooses which trials a worker trains in lock step."""

import math
from collections.abc import Callable, Iterable

from raygge.cluster.resources import Allocation
from raygge.driver.scheduler import Scheduler
from raygge.results.run import Run
from raygge.training import lock_step
from raygge.training.config import RunConfig

FEWEST, MOST = 6, 16
_LEAST_GAIN = 1.2


class Grouping:
    """No slot is left idle for a group's sake, and no trial is drawn early if it could learn."""

    def __init__(
        self,
        scheduler: Scheduler,
        allocation: Allocation,
        gain: Callable[..., float] = lock_step.gain,
    ) -> None:
        self._scheduler, self._slots, self._gain = scheduler, allocation.concurrency, gain
        steering = scheduler.experiment.steering
        # Those limits are on the time of one trial, which a group's members do not have.
        is_timed = steering.time_budget or steering.trial_timeout
        self._is_on = allocation.workers == 1 and not (allocation.gpus or is_timed)
        self._shapes: dict[str, str | None] = {}
        self._pays: dict[tuple[str, str], bool] = {}

    def suggest(self) -> list[Run]:
        """Return the runs that one worker should start next, if there are any."""
        scheduler = self._scheduler
        if (first := scheduler.suggest()) is None:
            return []
        if not (self._is_on and first.search and self._shape(first)):
            return [first]
        searches = scheduler.experiment.searches
        total = sum(map(scheduler.independent, searches))
        size = min(MOST, math.ceil(total / self._slots), scheduler.independent(first.search))
        if size < FEWEST or not searches[first.search].search.lock_step or not self._gains(first):
            return [first]
        alike = [
            run
            for run in scheduler.waiting(first.search, 2 * size - 1)
            if (self._shape(run), len(run.history)) == (self._shape(first), len(first.history))
        ][: size - 1]
        return [first, *map(scheduler.take, alike)] if len(alike) + 1 >= FEWEST else [first]

    def keep_alone(self, keys: Iterable[str]) -> None:
        """Never group these again, since a group of theirs has failed."""
        self._shapes |= dict.fromkeys(keys)

    def _shape(self, run: Run) -> str | None:
        if run.key not in self._shapes:
            self._shapes[run.key] = lock_step.shape_of(RunConfig.from_settings(run.settings))
        return self._shapes[run.key]

    def _gains(self, run: Run) -> bool:
        config, scheduler = RunConfig.from_settings(run.settings), self._scheduler
        if config.class_names not in self._pays:
            gain = self._gain(config, scheduler.experiment.dataset, FEWEST)
            self._pays[config.class_names] = gain >= _LEAST_GAIN
            if gain >= _LEAST_GAIN:
                scheduler.say(
                    f"Trials of {config.method.name} train in lock step where they can: "
                    f"{FEWEST} together measured {gain:.1f} times as fast."
                )
        return self._pays[config.class_names]
