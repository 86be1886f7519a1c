"""Notices runs that have fallen silent, and searches whose trials all fail alike."""

import itertools
import logging
from collections.abc import Callable, Mapping, Sequence

from raygge.reporting.document import duration
from raygge.results.run import Run
from raygge.results.status import causes
from raygge.search.space import Space

log = logging.getLogger(__name__)

_LEAST_SECONDS = 300
_EPOCHS = 5
"""A silence is worth a warning once it lasts as long as this many of the longest epochs."""
_HUNG_SECONDS, _HUNG_EPOCHS = 600, 20
"""Without a timeout, a run is hung once its silence is longer than both of these."""
_UNTIMED_SECONDS = 3600
"""This takes their place until any run has given a time."""
_ALIKE, _ALIKE_BY_CHANCE = 5, 10
"""A search stops after so many failures. It takes more where the draws may be to blame."""


class Watchdog:
    """Waiting for a node, or for its copy of the dataset, is no silence."""

    def __init__(
        self,
        runs: Mapping[str, Run],
        timeout: float | None,
        clock: Callable[[], float],
    ) -> None:
        self._runs, self._timeout, self._clock = runs, timeout, clock
        self._heard: dict[str, float] = {}
        self._warned: dict[str, float] = {}
        self._expected: dict[str, float] = {}
        self._longest = max((e["seconds"] for r in runs.values() for e in r.history), default=0)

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


def common_failure(trials: Sequence[Run], searches: Mapping[str, Space]) -> str | None:
    """Return why the work should stop, if its first `trials` have all failed for one cause."""
    first = list(itertools.takewhile(lambda run: run.has_ended, trials))
    if not first or any(run.state not in ("running", "queued", "failed") for run in trials):
        return None
    cause, *others = causes(first)
    by_chance = "diverged" in cause.text or "out of memory" in cause.text
    if others or len(first) < (_ALIKE_BY_CHANCE if by_chance else _ALIKE):
        return None
    # A grid keeps one choice for many trials, and that choice alone may be at fault.
    for name, space in searches.items():
        for path, found in space.ranges.items() if space.search.sampler == "grid" else ():
            tried = {repr(run.params.get(path)) for run in first if run.search == name}
            if len(tried) == 1 and len(found.values or ()) > 1:
                return None
    return (
        f"the first {len(first)} trials all failed alike, so no more were started. The same "
        f"command would go on with new ones. {first[0].name}: {first[0].error}"
    )
