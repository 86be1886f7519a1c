"""Lets a sampler learn from trials that have no score.

Optuna's samplers skip failed trials, and its Gaussian process skips pruned ones too. The place
where they ended then looks unexplored, and draws the next trial.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

_BELOW_THE_WORST = 0.25
"""A trial without a score counts as worse than any other, by this share of the scores' range."""


def with_failures_scored(
    study: optuna.Study, trial: FrozenTrial, unscored: Sequence[TrialState]
) -> tuple[optuna.Study, FrozenTrial]:
    """Return a copy of `study` whose `unscored` trials are its worst, and `trial` in that copy."""
    trials = [t for t in study.get_trials(False) if t.state != TrialState.WAITING]
    complete = [t for t in trials if t.state == TrialState.COMPLETE]
    if not complete or not any(t.state in unscored for t in trials):
        return study, trial
    signs = np.array([1 if d == StudyDirection.MAXIMIZE else -1 for d in study.directions])
    merits = signs * np.array([t.values for t in complete])
    spread = np.where(np.ptp(merits, 0) > 0, np.ptp(merits, 0), 1)
    values = (signs * (merits.min(0) - _BELOW_THE_WORST * spread)).tolist()
    shortfalls = {
        name: max(1e-6, *(t.constraints.get(name, 0) for t in complete))
        for name in complete[0].constraints
    }
    copy = optuna.create_study(directions=study.directions)
    for other in (t for t in trials if t.number != trial.number):
        is_unscored = other.state in unscored
        copy.add_trial(
            optuna.create_trial(
                state=TrialState.COMPLETE if is_unscored else other.state,
                values=values if is_unscored else other.values,
                params=other.params,
                distributions=other.distributions,
                intermediate_values=other.intermediate_values,
                constraints=shortfalls if is_unscored else other.constraints,
            )
        )
    copy.ask()
    return copy, copy.get_trials(False)[-1]


def safety(drawn: Mapping[str, Any], trials: Iterable[FrozenTrial]) -> float:
    """Return how many times as far a draw is from a failed trial as from a complete one."""
    nearest = {TrialState.FAIL: math.inf, TrialState.COMPLETE: math.inf}
    for trial in (t for t in trials if t.state in nearest):
        shared = drawn.keys() & trial.params.keys()
        gaps = (_gap(trial.distributions[p], drawn[p], trial.params[p]) for p in sorted(shared))
        nearest[trial.state] = min(nearest[trial.state], math.hypot(*gaps))
    if math.isinf(nearest[TrialState.FAIL]):
        return math.inf
    return nearest[TrialState.FAIL] / max(nearest[TrialState.COMPLETE], 1e-9)


def _gap(distribution: BaseDistribution, one: Any, other: Any) -> float:
    """Return the distance between two values, as a share of their range."""
    if one == other:
        return 0
    if not isinstance(distribution, FloatDistribution | IntDistribution):
        return 1
    if distribution.log:
        return abs(math.log(one / other)) / math.log(distribution.high / distribution.low)
    return abs(one - other) / (distribution.high - distribution.low)
