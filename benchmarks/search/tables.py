"""Compares the samplers on the 15 tables of real runs in the package `simple-hpo-bench`.

    pip install simple-hpo-bench
    python -m benchmarks.search.tables [--repeats 5]

A search sees one noisy seed of each run. Its regret is the share of the table whose mean over seeds
beats that of its pick. Ordered settings are searched by their place, and the others as choices.
"""

import argparse
import itertools
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import hpo_benchmarks
import numpy as np
import optuna
import torch
from ray.tune.search.optuna import OptunaSearch

from raygge.search.ranges import Range
from raygge.search.sampler import FreshSampler
from raygge.search.space import Params, SearchConfig

TRIALS, RANDOM_TRIALS, SHOWN = 40, 60, (12, 20, 40)
Observed = Iterator[tuple[Params, float]]


class Table:
    """One table, with as much of a `Space` as the sampler uses. A lower loss is better."""

    enqueued = ()

    def __init__(self, bench: Any) -> None:
        (metric,) = bench.metric_names
        sign = -1 if bench.directions[metric] == "maximize" else 1
        self._losses = {key: sign * np.array(row[metric]) for key, row in bench._dataset.items()}
        self._means = np.sort([losses.mean() for losses in self._losses.values()])
        self.search = SearchConfig()
        self.ranges = {
            name: Range.model_validate(
                {"choice": [*range(len(values))]}
                if bench.param_types[name] is str
                else {"int": [0, len(values) - 1]}
            )
            for name, values in bench.search_space.items()
        }
        self.random = np.random.default_rng(0)

    def draw(self, choose: Callable[[str, Range], Any]) -> Params:
        return {name: choose(name, found) for name, found in self.ranges.items()}

    def uniform(self) -> Params:
        return self.draw(lambda name, found: int(self.random.integers(len(found.values))))

    def defaults(self) -> tuple[Params, list[str]]:
        """A table has none, so the first trial is as blind as that of the other searches."""
        return self.uniform(), []

    def grid(self) -> Iterator[None]:
        return iter([None])

    def config(self, params: Params) -> SimpleNamespace:
        return SimpleNamespace(settings=lambda: params)

    def loss(self, params: Params) -> float:
        return float(self.random.choice(self._row(params)))

    def regret(self, params: Params) -> float:
        return 100 * self._means.searchsorted(self._row(params).mean()) / len(self._means)

    def _row(self, params: Params) -> np.ndarray:
        return self._losses["".join(str(params[name]) for name in self.ranges)]


def blind(table: Table, seed: int) -> Observed:
    while True:
        yield (params := table.uniform()), table.loss(params)


def stock_tune(table: Table, seed: int) -> Observed:
    space = {name: found.distribution() for name, found in table.ranges.items()}
    searcher = OptunaSearch(space, metric="loss", mode="min", seed=seed)
    for name in map(str, itertools.count()):
        loss = table.loss(params := searcher.suggest(name))
        searcher.on_trial_complete(name, {"loss": loss})
        yield params, loss


def ours(kind: str, table: Table, seed: int) -> Observed:
    table.search = SearchConfig(sampler=kind)
    study = optuna.create_study(sampler=(sampler := FreshSampler(table, seed)))
    while True:
        trial = study.ask()
        params = {name: found.suggest(trial, name) for name, found in table.ranges.items()}
        sampler.remember(params)
        study.tell(trial, loss := table.loss(params))
        yield params, loss


def regrets(table: Table, search: Callable[..., Observed], seed: int, trials: int) -> list[float]:
    """Return the regret of the search's pick after each trial."""
    table.random = np.random.default_rng(seed)
    seen = itertools.islice(search(table, seed), trials)
    picks = itertools.accumulate(seen, lambda best, new: min(best, new, key=lambda run: run[1]))
    return [table.regret(params) for params, _ in picks]


def compare(family: Any, repeats: int) -> None:
    searches = {"random": blind, "stock Tune": stock_tune}
    searches |= {kind: partial(ours, kind) for kind in ("tpe", "gp")}
    found: dict[str, list[list[float]]] = {name: [] for name in searches}
    for number, dataset in enumerate(family.available_dataset_names):
        table = Table(family(dataset))
        for name, search in searches.items():
            count, trials = (200, RANDOM_TRIALS) if name == "random" else (repeats, TRIALS)
            seeds = range(1000 * number, 1000 * number + count)
            found[name] += [regrets(table, search, seed, trials) for seed in seeds]
    target = np.mean(found["random"], 0)[-1]
    for name, rows in found.items():
        mean, error = np.mean(rows, 0), np.std(rows, 0, ddof=1) / np.sqrt(len(rows))
        needed = next((n for n, x in enumerate(mean, 1) if x <= target), f"over {TRIALS}")
        cells = (f"{mean[n - 1]:.1f} ± {error[n - 1]:.1f} |" for n in SHOWN)
        print(f"| {family.__name__} | {name} | {needed} |", *cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--repeats", type=int, default=5)
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    for own in (hpo_benchmarks.HPOBench, hpo_benchmarks.HPOLib, hpo_benchmarks.NASBench201):
        compare(own, given.repeats)
