"""The searches that are compared. Each runs one trial at a time, and never ends.

After each trial, a search yields the epochs that it has spent and the settings that it would pick.
"""

import copy
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
import optuna
from ray.tune.schedulers import ASHAScheduler, FIFOScheduler
from ray.tune.search.optuna import OptunaSearch

from benchmarks.search.surrogate import Surrogate
from raygge.search.sampler import FreshSampler
from raygge.search.space import Params, Space

Steps = Iterator[tuple[int, Params]]
Search = Callable[[Space, Surrogate, int], Steps]


def random_search(space: Space, surrogate: Surrogate, seed: int) -> Steps:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    epochs, done = space.config({}).epochs, []
    for count in itertools.count(1):
        params = drawn(space, study.ask())
        done.append((surrogate.score(params, seed, epochs), -count, params))
        yield count * epochs, max(done)[2]


def stock_tune(
    space: Space, surrogate: Surrogate, seed: int, *, asha: bool = False, defaults: bool = False
) -> Steps:
    """Ray's own searcher and schedulers, with their default arguments, and no cluster."""

    def define(trial: optuna.Trial) -> None:
        drawn(space, trial)

    epochs, spent, done = space.config({}).epochs, 0, []
    first = {path: space.ranges[path].encode(x) for path, x in space.defaults()[0].items()}
    searcher = OptunaSearch(
        define, "score", "max", points_to_evaluate=[first] if defaults else None, seed=seed
    )
    scheduler = ASHAScheduler(metric="score", mode="max", max_t=epochs) if asha else FIFOScheduler()
    for name in map(str, itertools.count()):
        stored: Any = searcher.suggest(name)
        params = {path: space.ranges[path].decode(value) for path, value in stored.items()}
        trial: Any = SimpleNamespace(trial_id=name)
        controller: Any = None
        scheduler.on_trial_add(controller, trial)
        for epoch in range(1, epochs + 1):
            result = {"training_iteration": epoch, "score": surrogate.score(params, seed, epoch)}
            searcher.on_trial_result(name, result)
            if scheduler.on_trial_result(controller, trial, result) != scheduler.CONTINUE:
                break
        searcher.on_trial_complete(name, result)
        spent += epoch
        done.append((result["score"], -spent, params))
        yield spent, max(done)[2]


def ours(space: Space, surrogate: Surrogate, seed: int, *, kind: str) -> Steps:
    space = copy.copy(space)
    space.search = space.search.model_copy(update={"sampler": kind})
    sampler, epochs, done = FreshSampler(space, seed), space.config({}).epochs, []
    study = optuna.create_study(direction="maximize", sampler=sampler)
    for count in itertools.count(1):
        params = drawn(space, trial := study.ask())
        sampler.remember(space.config(params).settings())
        study.tell(trial, score := surrogate.score(params, seed, epochs))
        done.append((score, -count, params))
        yield count * epochs, max(done)[2]


def drawn(space: Space, trial: optuna.Trial) -> Params:
    return space.draw(lambda path, found: found.suggest(trial, path))


SEARCHES: dict[str, Search] = {
    "random": random_search,
    "stock Tune": stock_tune,
    "stock Tune with ASHA": partial(stock_tune, asha=True),
    "stock Tune from the defaults": partial(stock_tune, defaults=True),
    "tpe": partial(ours, kind="tpe"),
    "gp": partial(ours, kind="gp"),
}


def qualities(
    name: str, space: Space, surrogate: Surrogate, repeats: int, trials: int
) -> np.ndarray:
    """Return the quality of each repeat's pick, after the compute of 1 to `trials` whole trials."""
    epochs = space.config({}).epochs
    found = np.zeros((repeats, trials))
    for seed in range(repeats):
        for spent, pick in SEARCHES[name](space, surrogate, seed):
            found[seed, (spent - 1) // epochs :] = surrogate.quality(pick)
            if spent >= trials * epochs:
                break
    return found


def trials_to_reach(target: float, found: np.ndarray) -> int | None:
    """Return the first budget at which the repeats' mean quality is `target`."""
    return next((n for n, mean in enumerate(found.mean(0), 1) if mean >= target), None)
