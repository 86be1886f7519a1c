"""The searches that are compared. Each runs one trial at a time, and never ends.

After each trial, or each stretch of one, a search yields the epochs that it has spent and the
settings that it would pick.
"""

import functools
import itertools
import statistics
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution
from optuna.samplers import BaseSampler
from optuna.trial import FrozenTrial
from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch
from scipy.stats import truncnorm

from benchmarks.search.trainers import Trainer
from raygge.results.ranking import REPEATS
from raygge.results.run import Epoch, Run
from raygge.search.asha import Asha
from raygge.search.sampler import FreshSampler
from raygge.search.space import Params, Space

Steps = Iterator[tuple[int, Params | None]]
Search = Callable[[Space, Trainer, int], Steps]


def random_search(space: Space, trainer: Trainer, seed: int) -> Steps:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    epochs, done = space.config({}).epochs, []
    for count in itertools.count(1):
        params = _drawn(space, study.ask())
        done.append((trainer.score(params, seed, epochs), -count, params))
        yield count * epochs, max(done)[2]


def stock_tune(space: Space, trainer: Trainer, seed: int) -> Steps:
    """Ray's own searcher and scheduler, with their default arguments, and no cluster."""

    def define(trial: optuna.Trial) -> None:
        _drawn(space, trial)

    epochs, spent, done = space.config({}).epochs, 0, []
    searcher = OptunaSearch(define, metric="score", mode="max", seed=seed)
    scheduler = ASHAScheduler(metric="score", mode="max", max_t=epochs)
    for name in map(str, itertools.count()):
        params: Any = searcher.suggest(name)
        trial: Any = SimpleNamespace(trial_id=name)
        controller: Any = None
        scheduler.on_trial_add(controller, trial)
        for epoch in range(1, epochs + 1):
            result = {"training_iteration": epoch, "score": trainer.score(params, seed, epoch)}
            searcher.on_trial_result(name, result)
            if (
                scheduler.on_trial_result(controller, trial, result)
                != tune.schedulers.TrialScheduler.CONTINUE
            ):
                break
        searcher.on_trial_complete(name, result)
        spent += epoch
        done.append((result["score"], -spent, params))
        yield spent, max(done)[2]


def ours(
    space: Space,
    trainer: Trainer,
    seed: int,
    *,
    guide: Callable[[Space, int, int], BaseSampler] | None = None,
    pruner: str = "none",
    finalists: int = 0,
) -> Steps:
    """raygge's sampler and pruners, with another of Optuna's samplers if there is a `guide`.

    A guide is made for each trial, from the space, the search's seed and the trial's.
    """
    sampler, epochs = FreshSampler(space, seed), space.config({}).epochs
    if guide:
        sampler._guide = lambda own, _: guide(space, seed, own)  # type: ignore[method-assign]
    grace = max(1, epochs // 3)  # as in the shipped spaces
    median = optuna.pruners.MedianPruner(space.search.startup_trials, grace)
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=median)
    asha, runs, live, spent = Asha("score", grace), dict[int, Run](), {}, 0

    def is_held(run: Run) -> bool:
        return run.key in asha.held([*runs.values()])

    while True:
        paused = [run for run in runs.values() if run.state == "paused"]
        held = asha.held([*runs.values()]) if paused else set()
        if not (run := next((run for run in paused if run.key not in held), None)):
            trial = study.ask()
            live[trial.number], params = trial, _drawn(space, trial)
            sampler.remember(space.config(params).settings())
            run = Run(str(trial.number), "", {}, "never", number=trial.number, params=params)
        run, trial = replace(run, state="running"), live[run.number]
        while run.state == "running":
            score, spent = trainer.score(run.params, seed, len(run.history) + 1), spent + 1
            epoch = Epoch(metrics={"score": score}, seconds=0, host="", ended=0)
            run = runs[run.number] = replace(run, history=[*run.history, epoch])
            trial.report(score, len(run.history))
            if len(run.history) == epochs:
                run = replace(run, state="complete", metrics={"score": score})
                study.tell(trial, score)
            elif pruner == "asha" and is_held(run):
                run = replace(run, state="paused")
            elif pruner == "median" and trial.should_prune():
                run = replace(run, state="pruned")
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
        runs[run.number] = run
        complete = [run for run in runs.values() if run.state == "complete"]
        leaders = sorted(complete, key=lambda run: -run.metrics["score"])[: max(1, finalists)]
        if len(leaders) < 2:
            yield spent, leaders[0].params if leaders else None
            continue
        seeds = [seed, *range(seed + 1001, seed + 1001 + REPEATS)]
        means = [
            statistics.fmean(trainer.score(r.params, s, epochs) for s in seeds) for r in leaders
        ]
        yield spent + len(leaders) * REPEATS * epochs, leaders[means.index(max(means))].params


def _drawn(space: Space, trial: optuna.Trial) -> Params:
    return space.draw(lambda path, found: found.suggest(trial, path))


class _NearDefaults(optuna.samplers.TPESampler):
    """TPE, whose start-up trials are normal around the defaults where others are uniform."""

    def __init__(self, space: Space, _: int, seed: int, sd: float = 0.2) -> None:
        super().__init__(n_startup_trials=space.search.startup_trials, seed=seed)
        self._space, self._sd, self._random = space, sd, np.random.default_rng(seed)

    def sample_independent(
        self, study: optuna.Study, trial: FrozenTrial, name: str, distribution: BaseDistribution
    ) -> Any:
        own, centre = self._space.ranges[name], self._space.defaults()[0].get(name)
        if trial.number >= self._space.search.startup_trials or own.choice or centre is None:
            return super().sample_independent(study, trial, name, distribution)
        low, high, at = (np.log(x) if own.log else x for x in (*own.bounds, centre))
        sd = self._sd * (high - low)
        drawn = truncnorm.rvs((low - at) / sd, (high - at) / sd, at, sd, random_state=self._random)
        return own.nearest(float(np.exp(drawn) if own.log else drawn))


def _tpe(space: Space, _: int, seed: int, **options: Any) -> BaseSampler:
    return optuna.samplers.TPESampler(
        seed=seed, n_startup_trials=space.search.startup_trials, **options
    )


def _gp(space: Space, _: int, seed: int) -> BaseSampler:
    return optuna.samplers.GPSampler(seed=seed, n_startup_trials=space.search.startup_trials)


def _sobol(space: Space, seed: int, _: int) -> BaseSampler:
    """One sequence runs through the search, so every trial scrambles it with the same seed."""
    return optuna.samplers.QMCSampler(scramble=True, seed=seed, warn_independent_sampling=False)


def _variant(**options: Any) -> Search:
    return functools.partial(ours, **options)


SEARCHES: dict[str, Search] = {
    "random": random_search,
    "stock Tune": stock_tune,
    "tpe": _variant(guide=_tpe),
    "tpe, one setting at a time": _variant(guide=functools.partial(_tpe, multivariate=False)),
    "tpe, starting near the defaults": _variant(guide=_NearDefaults),
    "gp": _variant(guide=_gp),
    "sobol": _variant(guide=_sobol),
    "tpe + median": _variant(guide=_tpe, pruner="median"),
    "tpe + asha": _variant(guide=_tpe, pruner="asha"),
    "tpe + 3 finalists": _variant(guide=_tpe, finalists=3),
}
