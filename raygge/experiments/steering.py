"""The flags that steer a search: its limits in time, its constraints and its finalists."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

from raygge.errors import InputError
from raygge.results.ranking import Requirement

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_PART = re.compile(r"\s*(\d+\.?\d*|\.\d+)\s*([smhd])\s*", re.IGNORECASE)


@dataclass(frozen=True)
class Steering:
    """Only the requirements are part of a set-up, so the rest may change between two starts."""

    time_budget: float | None = None
    trial_timeout: float | None = None
    finalists: int = 0
    requirements: Sequence[Requirement] = ()
    earlier: Sequence[str] = ()
    """The results folders whose trials the search starts from."""

    @classmethod
    def parse(
        cls,
        time_budget: str | float | None = None,
        trial_timeout: str | float | None = None,
        finalists: int = 0,
        require: Sequence[str] = (),
        earlier: Sequence[str] = (),
    ) -> Self:
        """Check what the user gave. Only a program may give a time as a number of seconds."""
        if finalists < 0:
            raise InputError(f"--finalists must be 0 or more, not {finalists}.")
        return cls(
            _seconds(time_budget, "--time-budget"),
            _seconds(trial_timeout, "--trial-timeout"),
            finalists,
            sorted(set(map(Requirement.parse, require))),
            earlier,
        )


UNSTEERED = Steering()


def _seconds(given: str | float | None, flag: str) -> float | None:
    if given is None:
        return None
    if not isinstance(given, str):
        seconds = float(given)
    elif _PART.sub("", given):
        seconds = 0
    else:
        seconds = sum(float(count) * _UNITS[unit.lower()] for count, unit in _PART.findall(given))
    if not 0 < seconds < math.inf:
        raise InputError(
            f"{flag} {given!r}: give a time above 0 with its unit (s, m, h or d), such as 30m, "
            "1.5h or 1d12h."
        )
    return seconds
