"""The one rule that ranks a search's trials, for the driver, MLflow and every report alike."""

import math
import re
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from raygge.errors import InputError
from raygge.results.run import Run, sign

REPEATS = 2
"""The number of further seeds on which each finalist trains."""

_REQUIREMENT = re.compile(
    r"\s*([^<>=]*[^<>=\s])\s*([<>]=?)\s*(-?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*%?\s*"
)


class Requirement(NamedTuple):
    """A bound that the winner's score must keep, such as `val/accuracy>=45`."""

    metric: str
    relation: str
    bound: float

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (found := _REQUIREMENT.fullmatch(text)):
            raise InputError(
                f"--require {text!r}: write a metric, >= or <=, and a number. In a shell, put it "
                'in quotes, as in --require "val/accuracy>=45".'
            )
        return cls(found[1], found[2], float(found[3]))

    def __str__(self) -> str:
        return f"{self.metric}{self.relation}{self.bound:.10g}"

    def shortfall(self, metrics: Mapping[str, float]) -> float:
        """Return how far the score is from the bound. As in Optuna, 0 or less meets it."""
        if self.metric not in metrics:
            return math.inf
        gap = (self.bound - metrics[self.metric]) * (1 if ">" in self.relation else -1)
        return gap if "=" in self.relation else math.nextafter(gap, math.inf)


def shortfall(requirements: Iterable[Requirement], metrics: Mapping[str, float]) -> float:
    """Return the sum of what is missing, which is 0 if every requirement is met."""
    return sum(max(0, requirement.shortfall(metrics)) for requirement in requirements)


class Finalist(NamedTuple):
    trial: Run
    scores: list[Mapping[str, float]]
    """The metrics of the trial, and of each further seed that completed."""

    def mean(self, metric: str) -> float:
        return statistics.fmean(own[metric] for own in self.scores if metric in own)


@dataclass(frozen=True)
class Rule:
    """The best trial that meets the requirements wins, by its mean over seeds if a finalist."""

    objective: str
    requirements: Sequence[Requirement] = ()
    finalists: int = 0
    """How many of the leaders train on further seeds before one of them is chosen."""

    def unmet(self, run: Run) -> list[Requirement]:
        """Return the requirements that keep a complete trial from winning."""
        is_complete = run.state == "complete"
        return [r for r in self.requirements if is_complete and r.shortfall(run.metrics) > 0]

    def leaders(self, search: str, runs: Iterable[Run]) -> list[Run]:
        """Return the complete trials that meet the requirements, best first, then earliest."""
        trials = (run for run in runs if run.search == search and run.state == "complete")
        return sorted(
            (run for run in trials if self.objective in run.metrics and not self.unmet(run)),
            key=lambda run: (-sign(self.objective) * run.metrics[self.objective], run.number),
        )

    def may_win(self, search: str, runs: Iterable[Run]) -> list[Run]:
        """Return the leaders among which the winner will be, whose models must be kept."""
        return self.leaders(search, runs)[: max(1, self.finalists)]

    def contenders(self, search: str, runs: Iterable[Run]) -> list[Run]:
        """Return the leaders that need further seeds. A lone one has nobody to beat."""
        chosen = self.may_win(search, runs)
        return chosen if len(chosen) > 1 else []

    def standings(self, search: str, runs: Mapping[str, Run]) -> list[Finalist]:
        """Return the finalists, best first, once all of their seeds have ended.

        One whose seeds failed, or whose mean misses a requirement, comes after the others.
        """
        found = []
        for trial in self.contenders(search, runs.values()):
            below = (run for run in runs.values() if run.parent == trial.key)
            repeats = [run for run in below if run.role == "finalist" and run.has_ended]
            if len(repeats) < REPEATS:
                return []
            scored = (run.metrics for run in repeats if self.objective in run.metrics)
            found.append(Finalist(trial, [trial.metrics, *scored]))

        def cost(finalist: Finalist) -> tuple[int, float, float]:
            means = {r.metric: finalist.mean(r.metric) for r in self.requirements}
            score = sign(self.objective) * finalist.mean(self.objective)
            return -len(finalist.scores), shortfall(self.requirements, means), -score

        return sorted(found, key=cost)

    def ranked(self, search: str, runs: Mapping[str, Run]) -> list[Run]:
        """Return the leaders with the winner first, once the finalists' seeds are counted."""
        finalists = [finalist.trial for finalist in self.standings(search, runs)]
        return finalists + self.leaders(search, runs.values())[len(finalists) :]

    def winner(self, search: str, runs: Mapping[str, Run]) -> Run | None:
        return next(iter(self.ranked(search, runs)), None)
