"""Compares pruners on a pool of real runs, and searches on a surrogate of that pool.

    python -m benchmarks.search DATASET POOL.jsonl [--sweep FOLDER] [--objective dev/accuracy]

`benchmarks.search.pool` trains the pool, and `--sweep` adds the runs of a results folder. Compute
is counted in epochs, and shown in whole trials. Each line is printed as soon as it is known.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import optuna
import torch
from scipy.stats import spearmanr

from benchmarks.search import pool, pruning
from benchmarks.search.searches import SEARCHES, qualities, trials_to_reach
from benchmarks.search.surrogate import Surrogate
from raygge.data.dataset import Dataset
from raygge.search.space import Space

RANDOM_TRIALS, SHOWN = 60, (1, 12, 20, 40)


def compare_pruners(space: Space, records: list[pool.Record]) -> None:
    firsts = [r for r in records if r["seed"] == 0 and r["value"] is not None]
    final, curves = [r["value"] for r in firsts], np.array([r["curve"] for r in firsts])
    early = (f"{spearmanr(scores, final).statistic:.2f}" for scores in curves.T)
    print(f"{len(firsts)} settings. Each epoch's correlation with the final score:", *early)
    search = space.search
    for pruner in ("median", "successive_halving", "asha"):
        for grace in (1, curves.shape[1] // 3):
            found = pruning.replay(
                pruner, grace, records, search.trials, search.startup_trials, 100
            )
            cells = (f"{name} {value:.1f}" for name, value in found.items())
            print(pruner, f"grace_epochs {grace}", *cells, sep=", ", flush=True)


def compare_searches(
    space: Space, records: list[pool.Record], names: list[str], repeats: int, trials: int
) -> None:
    surrogate = Surrogate(space, records)
    correlation = surrogate.held_out_correlation()
    print(f"{len(records)} runs: held-out correlation {correlation:.2f}", end=", ")
    print(f"sd between seeds {surrogate.seed_sd:.2f}")
    # Random search is cheap to repeat, and its mean is the mark for all the others.
    random = qualities("random", space, surrogate, 50, RANDOM_TRIALS)
    target, shown = random[:, -1].mean(), [n for n in SHOWN if n <= trials]
    print(f"| search | trials to reach {target:.2f} |", *(f"after {n} |" for n in shown))
    for name in names:
        found = random if name == "random" else qualities(name, space, surrogate, repeats, trials)
        needed = trials_to_reach(target, found) or f"over {trials}"
        means, errors = found.mean(0), found.std(0, ddof=1) / np.sqrt(len(found))
        cells = (f"{means[n - 1]:.2f} ± {errors[n - 1]:.2f} |" for n in shown)
        print(f"| {name} | {needed} |", *cells, flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("pool", type=Path)
    parser.add_argument("--sweep", type=Path)
    parser.add_argument("--space", default="hqd_em")
    parser.add_argument("--objective", choices=pool.OBJECTIVES, default=pool.OBJECTIVES[0])
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--trials", type=int, default=40)
    parser.add_argument("--only", nargs="+", choices=SEARCHES, default=[*SEARCHES])
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    searched, pooled = pool.open_space(given.space, Dataset(given.dataset)), pool.read(given.pool)
    pooled += pool.of_sweep(searched, given.sweep) if given.sweep else []
    judged = pool.judged_by(given.objective, pooled)
    compare_pruners(searched, judged)
    compare_searches(searched, judged, given.only, given.repeats, given.trials)
