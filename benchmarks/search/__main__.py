"""Measures the compute that each search needs to match the retrained quality of 60 random trials.

    python -m benchmarks.search DATASET POOL.jsonl [--space rmlvqa] [--repeats 20] [--only NAME...]
    python -m benchmarks.search DATASET POOL.jsonl --real 20 --only NAME...

The first form searches a surrogate of the pool that `benchmarks.search.pool` trained. The second
really trains each search once, with the compute of that many whole trials, and retrains its pick.
Compute is counted in epochs, and shown in whole trials. No run is scored on test.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import optuna
import torch
from scipy.stats import spearmanr

from benchmarks.search import pool
from benchmarks.search.searches import SEARCHES, Search, Steps
from benchmarks.search.trainers import RealRuns, Surrogate, Trainer
from raygge.data.dataset import Dataset
from raygge.search.space import Params, Space

RANDOM_TRIALS = 60
SHOWN = (12, 20, 40)


class Picks:
    """What one search would pick, for a budget that only grows."""

    def __init__(self, steps: Steps) -> None:
        self._steps, self._next = steps, next(steps)
        self._pick: Params | None = None

    def within(self, epochs: int) -> Params | None:
        while self._next[0] <= epochs:
            self._pick, self._next = self._next[1], next(self._steps)
        return self._pick


def qualities(
    search: Search, space: Space, trainer: Trainer, repeats: int, trials: int, enough: float
) -> np.ndarray:
    """Return each repeat's quality by budget, as far as `trials` or until the mean is `enough`."""
    epochs, found = space.config({}).epochs, list[list[float]]()
    searches = [Picks(search(space, trainer, seed)) for seed in range(repeats)]
    for budget in range(1, trials + 1):
        picks = [own.within(budget * epochs) for own in searches]
        found.append([trainer.quality(pick) if pick else np.nan for pick in picks])
        if budget >= max(SHOWN) and np.mean(found[-1]) >= enough:
            break
    return np.array(found)


def compare(space: Space, records: list[pool.Record], names: list[str], repeats: int) -> None:
    surrogate = Surrogate(space, records)
    print(
        f"{len(records)} runs; held-out correlation {surrogate.held_out_correlation():.2f}", end=""
    )
    print(f"; sd between seeds {surrogate.seed_sd:.2f}")
    drawn = [r for r in records[: len(records) // 2] if r["value"] is not None]
    final, curves = [r["value"] for r in drawn], np.array([r["curve"] for r in drawn])
    early = (f"{spearmanr(scores, final).statistic:.2f}" for scores in curves.T)
    print("Each epoch's correlation with the final score, in the random runs:", *early)
    # Random search is cheap to repeat, and its mean is the mark for all the others.
    random = qualities(SEARCHES["random"], space, surrogate, 5 * repeats, RANDOM_TRIALS, np.inf)
    target = random[-1].mean()
    print(f"{RANDOM_TRIALS} random trials reach {target:.2f}.\n")
    print("| search | trials to reach it |", *(f"quality after {n} |" for n in SHOWN))
    for name in names:
        found = (
            random
            if name == "random"
            else qualities(SEARCHES[name], space, surrogate, repeats, RANDOM_TRIALS, target)
        )
        reached = np.flatnonzero(found.mean(1) >= target) + 1
        needed = reached[0] if len(reached) else f"over {RANDOM_TRIALS}"
        errors = found.std(1, ddof=1) / np.sqrt(found.shape[1])
        cells = (f"{found[n - 1].mean():.2f} ± {errors[n - 1]:.2f} |" for n in SHOWN)
        print(f"| {name} | {needed} |", *cells, flush=True)


def confirm(space: Space, trainer: RealRuns, names: list[str], trials: int) -> None:
    for name in names:
        pick = Picks(SEARCHES[name](space, trainer, 0)).within(trials * space.config({}).epochs)
        assert pick, "no trial completed"
        print(f"{name}: retrained to {trainer.quality(pick):.2f}, with {pick}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--space", default="rmlvqa")
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--real", type=int)
    parser.add_argument("--only", nargs="+", choices=SEARCHES, default=[*SEARCHES])
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
    torch.set_num_threads(1)
    data = Dataset(given.dataset)
    searched, pooled = pool.open_space(given.space, data), pool.read(given.pool)
    if given.real:
        confirm(searched, RealRuns(searched, data, pooled), given.only, given.real)
    else:
        compare(searched, pooled, given.only, given.repeats)
