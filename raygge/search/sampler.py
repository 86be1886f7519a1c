"""An Optuna sampler that starts from given settings, and never repeats those of a trial.

Optuna's samplers skip failed trials, and its Gaussian process skips pruned ones too. The place
where they ended would look unexplored and draw the next trial, so they are given a poor score.
"""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, FloatDistribution, IntDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from raygge.config import Settings
from raygge.errors import InputError
from raygge.files import digest
from raygge.search.ranges import Range
from raygge.search.space import Params, Space

_BELOW_THE_WORST = 0.25
"""A trial without a score counts as worse than any other, by this share of the scores' range."""


def _with_failures_scored(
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


def _safety(drawn: Mapping[str, Any], trials: Iterable[FrozenTrial]) -> float:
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


_GUIDED_ATTEMPTS, _RANDOM_ATTEMPTS = 3, 200
_CAUTIOUS_ATTEMPTS, _SAFE = 8, 3
"""TPE draws up to this often, for a point that has this `_safety`."""
_MOST_FOR_GP = 200
"""A Gaussian process slows with the cube of the trials, so TPE takes over after this many."""


class FreshSampler(optuna.samplers.BaseSampler):
    """Proposes a whole trial at once, so that a repeat is redrawn before anything is stored.

    Combinations that the config refuses, although each value alone is valid, are redrawn too.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self._space, self._seed = space, seed
        self._seen: set[str] = set()
        self._grid = space.grid()
        self._next_in_grid = next(self._grid)
        """The first combination that may be untried, or None if there is no end to them."""
        self._first = [*space.enqueued, space.defaults()[0]]

    def remember(self, settings: Settings) -> None:
        self._seen.add(digest(settings, 16))

    def has_seen(self, settings: Settings) -> bool:
        return digest(settings, 16) in self._seen

    def untried(self) -> int:
        """Return how many of the space's enqueued settings no trial has."""
        return sum(map(self._is_fresh, self._space.enqueued))

    def exhausted(self) -> bool:
        """Return whether every valid combination has been tried."""
        while self._next_in_grid is not None and not self._is_fresh(self._next_in_grid):
            try:
                self._next_in_grid = next(self._grid)
            except StopIteration:
                return True
        return False

    def infer_relative_search_space(
        self, study: optuna.Study, trial: FrozenTrial
    ) -> dict[str, BaseDistribution]:
        return {path: found.distribution() for path, found in self._space.ranges.items()}

    def sample_relative(
        self, study: optuna.Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        for params in self._candidates(study, trial):
            stored = self._stored(params)
            # A driver that died while storing this trial may have left some of its values.
            if trial.params.items() <= stored.items() and self._is_fresh(params):
                return stored
        raise InputError("the space has almost no valid combination of settings. Add `when` to it.")

    def sample_independent(
        self,
        study: optuna.Study,
        trial: FrozenTrial,
        param_name: str,
        param_distribution: BaseDistribution,
    ) -> Any:
        raise AssertionError(f"{param_name} was not proposed with the rest of its trial")

    def _candidates(self, study: optuna.Study, trial: FrozenTrial) -> Iterator[Params]:
        """Yield the given settings, then guided draws, then random ones, and last the grid."""
        search = self._space.search
        self._first = [*filter(self._is_fresh, self._first)]
        yield from self._first
        if search.sampler != "grid":
            # Seeded by trial number, so that a resumed sweep does not replay its first draws.
            seed = int(np.random.SeedSequence([self._seed, trial.number]).generate_state(1)[0])
            if search.sampler != "random":
                yield from self._guided(seed, study, trial)
            uniform = optuna.samplers.RandomSampler((seed + 1) % 2**32)
            for _ in range(_RANDOM_ATTEMPTS):
                yield self._draw(uniform, study, trial, trial.params)
        if not self.exhausted() and self._next_in_grid is not None:
            yield self._next_in_grid
            yield from (params for params in self._space.grid() if params is not None)

    def _guided(self, seed: int, study: optuna.Study, trial: FrozenTrial) -> Iterator[Params]:
        guide = self._guide(seed, trial.number)
        is_gp = isinstance(guide, optuna.samplers.GPSampler)
        unscored = [TrialState.FAIL, TrialState.PRUNED] if is_gp else [TrialState.FAIL]
        scored, its_trial = _with_failures_scored(study, trial, unscored)
        is_startup = trial.number < self._space.search.startup_trials
        for _ in range(_GUIDED_ATTEMPTS):
            if is_gp or is_startup or scored is study:
                yield self._draw(guide, scored, its_trial, trial.params)
                continue
            # TPE draws all around the best trials, which often lie at the edge of the failures.
            draws: dict[float, Params] = {}
            for _ in range(_CAUTIOUS_ATTEMPTS):
                params = self._draw(guide, scored, its_trial, trial.params)
                draws[_safety(self._stored(params), study.get_trials(False))] = params
                if max(draws) >= _SAFE:
                    break
            yield draws[max(draws)]

    def _guide(self, seed: int, number: int) -> optuna.samplers.BaseSampler:
        """Return the sampler that learns from earlier trials."""
        startup = self._space.search.startup_trials
        tpe = optuna.samplers.TPESampler(n_startup_trials=startup, seed=seed)
        if self._space.search.sampler != "gp" or number >= _MOST_FOR_GP:
            return tpe
        # TPE draws the settings that only some trials have.
        return optuna.samplers.GPSampler(
            seed=seed,
            n_startup_trials=startup,
            independent_sampler=tpe,
            warn_independent_sampling=False,
        )

    def _draw(
        self,
        sampler: optuna.samplers.BaseSampler,
        study: optuna.Study,
        trial: FrozenTrial,
        kept: dict[str, Any],
    ) -> Params:
        """Return one draw of `sampler`, which has the values that the trial has `kept`."""
        joint = sampler.infer_relative_search_space(study, trial)
        drawn = sampler.sample_relative(study, trial, joint) | kept

        def choose(path: str, found: Range) -> Any:
            if path not in drawn:
                drawn[path] = sampler.sample_independent(study, trial, path, found.distribution())
            return found.decode(drawn[path])

        return self._space.draw(choose)

    def _stored(self, params: Params) -> dict[str, Any]:
        return {path: self._space.ranges[path].encode(value) for path, value in params.items()}

    def _is_fresh(self, params: Params) -> bool:
        try:
            return not self.has_seen(self._space.config(params).settings())
        except InputError:
            return False
