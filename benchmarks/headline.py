"""The CPU that the shipped `hqd_em` sweep needs, against plain under stock Tune, for one quality.

    python -m benchmarks.search.pool DATASET pool.jsonl
    python -m benchmarks.headline DATASET pool.jsonl FOLDER

DATASET must be small and shifted, so that a sweep takes `small` and `val/contrary`. Costs are those
of real commands. The trials that stock Tune needs come from repeats on a surrogate, because one
real search is mostly luck. Each part is kept in FOLDER, and a second call goes on from there.
"""

import argparse
import json
import statistics
import sys
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import optuna
import torch

from benchmarks import commands, steps
from benchmarks.plain import swept
from benchmarks.plain.loader import loader
from benchmarks.search import pool
from benchmarks.search.searches import qualities, trials_to_reach
from benchmarks.search.surrogate import Surrogate
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.search.space import Space
from raygge.training.config import BLIND_OBJECTIVE

PLAIN_TRIALS, MOST_TRIALS, REPEATS = 2, 40, 20
RETRAINED = 6
"""The winner and the defaults, on three seeds each. Plain is not charged for the baseline's."""


def step_costs(space: Space, dataset: Dataset) -> dict[str, float]:
    """Return the median CPU seconds of the first trial's epoch with its loader, taken in turns."""
    config = space.config(space.defaults()[0])
    ours, size = steps.Ours(config, dataset), config.train.batch_size
    theirs = swept.SweptHQDEM(config.settings(), DataInfo.of(dataset))
    batches = loader(swept.items(dataset, "train", config.settings()), size)
    rows = np.array_split(np.random.default_rng(0).permutation(len(batches.dataset)), len(batches))

    def timed(epoch: Callable[[], object]) -> float:
        started = time.process_time()
        epoch()
        return time.process_time() - started

    epochs = {
        "raygge": lambda: ours.learn_batches(rows),
        "plain": lambda: [theirs.step(batch, index) for index, batch in enumerate(batches)],
    }
    times = [{name: timed(epoch) for name, epoch in epochs.items()} for _ in range(3)]
    return {name: statistics.median(each[name] for each in times) for name in epochs}


def plain_cost(data: Path, folder: Path) -> dict[str, Any]:
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "benchmarks.plain.sweep", data, folder, PLAIN_TRIALS]
    return commands.cost_of(command, folder)._asdict()


def trials_needed(space: Space, records: list[pool.Record]) -> dict[str, Any]:
    """Return the mean quality of the shipped search's pick, and the trials that match it."""
    surrogate = Surrogate(space, pool.judged_by(BLIND_OBJECTIVE, records))
    target = qualities(space.search.sampler, space, surrogate, 2 * REPEATS, space.search.trials)
    found: dict[str, Any] = {"quality": target[:, -1].mean(), "trials": {}}
    found["held_out_correlation"] = surrogate.held_out_correlation()
    for name in ("stock Tune", "stock Tune with ASHA", "stock Tune from the defaults"):
        theirs = qualities(name, space, surrogate, REPEATS, MOST_TRIALS)
        found["trials"][name] = trials_to_reach(found["quality"], theirs)
    return found


def main(data: Path, pooled: Path, folder: Path) -> None:
    def kept(name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        if not (file := folder / f"{name}.json").exists():
            file.write_text(json.dumps(measure()))
        return json.loads(file.read_text())

    folder.mkdir(parents=True, exist_ok=True)
    space = pool.open_space("hqd_em", dataset := Dataset(data))
    ours = kept(
        "raygge", lambda: commands.sweep(folder / "raygge", "hqd_em", "--data", data)._asdict()
    )
    print(f"raygge tune: {ours['cpu']:.0f} CPU seconds", flush=True)

    plain = kept("plain", lambda: plain_cost(data, folder / "plain"))
    each = statistics.fmean(trial["process_cpu"] for trial in plain["result"])
    once = plain["cpu"] - each * len(plain["result"])
    print(f"plain under stock Tune: {each:.0f} CPU seconds a trial, and {once:.0f} once")

    def against_ours(trials: int) -> str:
        cpu = once + each * (trials + RETRAINED)
        return f"{cpu:.0f} CPU seconds with the retraining, {cpu / ours['cpu']:.1f}x raygge's"

    print(f"the same {space.search.trials} trials: {against_ours(space.search.trials)}")

    step = kept("step", lambda: step_costs(space, dataset))
    print(f"the step's share: {step['plain'] / step['raygge']:.2f}x", flush=True)

    records = pool.read(pooled) + pool.of_sweep(space, Path(ours["result"]["directory"]))
    search = kept("search", lambda: trials_needed(space, records))
    print(
        f"On a surrogate whose held-out correlation is {search['held_out_correlation']:.2f}, the "
        f"shipped search reaches {search['quality']:.2f}. Trials that match it:"
    )
    for name, needed in search["trials"].items():
        if needed:
            share = needed / space.search.trials
            print(f"{name}: {needed}, a search's share of {share:.1f}x; {against_ours(needed)}")
        else:
            print(f"{name}: over {MOST_TRIALS}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "pool", "folder"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    given = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    main(given.dataset, given.pool, given.folder)
