"""Notices runs whose workers have begun, and then sent nothing for too long."""

from collections.abc import Callable, Mapping

from raygge.reporting.document import duration
from raygge.results.run import Run

_LEAST_SECONDS = 300
_EPOCHS = 5
"""A silence is worth a warning once it lasts as long as this many of the longest epochs."""


class Watchdog:
    """Waiting for a node, or for its copy of the dataset, is no silence."""

    def __init__(
        self,
        runs: Mapping[str, Run],
        timeout: float | None,
        say: Callable[[str], None],
        clock: Callable[[], float],
    ) -> None:
        self._runs, self._timeout, self._say, self._clock = runs, timeout, say, clock
        self._heard: dict[str, float] = {}
        self._warned: dict[str, float] = {}
        self._longest = max((e["seconds"] for r in runs.values() for e in r.history), default=0)

    def on_result(self, run: Run) -> None:
        """Hear that a run's worker has sent something."""
        self._warned.pop(run.key, None)
        self._heard.pop(run.key, None)
        if run.state == "running":
            self._heard[run.key] = self._clock()
        if run.history:
            self._longest = max(self._longest, run.history[-1]["seconds"])

    def silences(self) -> dict[str, float]:
        """Return the seconds since each training run was last heard of, by its key."""
        return {key: self._clock() - heard for key, heard in self._heard.items()}

    def hung(self) -> dict[str, str]:
        """Return the error of each run that is past the timeout, and warn of long silences."""
        errors = {}
        for key, seconds in self.silences().items():
            if self._timeout and seconds > self._timeout:
                errors[key] = (
                    f"it finished no epoch within the --trial-timeout of {duration(self._timeout)}."
                )
            elif seconds > max(_LEAST_SECONDS, _EPOCHS * self._longest, self._warned.get(key, 0)):
                self._warned[key] = 2 * seconds
                self._say(
                    f"Warning: {self._runs[key].name} has finished no epoch for "
                    f"{duration(seconds)}, and may be hung."
                    + " A sweep's --trial-timeout fails such a run."
                    * (not self._timeout)
                )
        return errors
