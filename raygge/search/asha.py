"""Asynchronous successive halving with promotion (Li et al., MLSys 2020).

A trial pauses at each rung, and goes on once it is in the best third of all that reached that rung.
The rule reads only the trials' histories, so it has no state to store.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from raygge.results.run import Run, sign

_REDUCTION = 3


@dataclass(frozen=True)
class Asha:
    objective: str
    first_rung: int
    """The epochs before the first rung. Each later rung is three times as far."""

    def held(self, trials: Sequence[Run]) -> set[str]:
        """Return the keys of the trials that stand at a rung, and have not earned a promotion."""
        keys, rung = set[str](), self.first_rung
        while reached := [run for run in trials if len(run.history) >= rung]:
            ranked = sorted(reached, key=partial(self._merit, epochs=rung), reverse=True)
            keys |= {r.key for r in ranked[len(ranked) // _REDUCTION :] if len(r.history) == rung}
            rung *= _REDUCTION
        return keys

    def leader(self, paused: Sequence[Run]) -> Run:
        """Return the best trial among those that have come farthest."""
        return max(paused, key=lambda run: (len(run.history), self._merit(run, len(run.history))))

    def _merit(self, run: Run, epochs: int) -> tuple[float, int]:
        score = run.history[epochs - 1]["metrics"].get(self.objective) if epochs else None
        return -math.inf if score is None else sign(self.objective) * score, -run.number
