"""Kills a random worker or the driver again and again during a sweep, and checks the outcome.

    python -m benchmarks.soak [--trials 40] [--kills 20] [--seed 0]

Run it from the top of a checkout. It passes if each trial has one MLflow run, with each step once,
and every epoch's metrics equal those of the same settings trained without a break.
"""

import argparse
import json
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from tests.commands import Background, saved_epochs, titled
from tests.faults.sweeps import SPACE, arguments, assert_as_if_unbroken, start


def strike(driver: Background, storage: Path, rng: random.Random) -> str:
    """Wait for new progress, then kill something at a random moment. Return what."""
    before = saved_epochs(storage)

    def has_progressed() -> bool:
        return any(epoch > before.get(key, 0) for key, epoch in saved_epochs(storage).items())

    driver.wait_for(has_progressed, "progress; raise --trials or lower --kills")
    time.sleep(rng.uniform(0, 2))
    workers = titled(driver.descendants(), "ray::ImplicitFunc")
    if workers and rng.random() < 0.5:
        try:
            rng.choice(workers).kill()
        except psutil.NoSuchProcess:
            return "missed"
        return "worker"
    driver.process.kill()
    driver.wait_until_ray_is_gone()
    return "driver"


def soak(trials: int, kills: int, seed: int, folder: Path) -> dict[str, object]:
    generate(folder / "data", {"train": 600, "val": 201, "test": 150})
    dataset, rng = Dataset(folder / "data"), random.Random(seed)
    flags = ["--trials", trials, "--address", "local", "--set", "train.epochs=12"]
    space = SPACE.replace("random", "tpe").replace("gated.py:Gated", "gge")
    command = arguments(dataset, folder, *flags, space=space)
    killed: Counter[str] = Counter()
    result = None
    while result is None:
        with start(command, folder) as driver:
            victim = None
            while victim != "driver" and killed["worker"] + killed["driver"] < kills:
                killed[victim := strike(driver, folder / "runs", rng)] += 1
            if victim != "driver":
                result = driver.result()
    assert_as_if_unbroken(result, dataset, trials)
    distinct = {json.dumps(trial["params"]) for trial in result["trials"]}
    return {
        "kills": killed,
        "trials": len(result["trials"]),
        "distinct_settings": len(distinct),
        "epochs": sum(trial["epochs"] for trial in result["trials"]),
        "checkpoints_left": len(list(folder.glob("runs/sweep/checkpoints/*/*"))),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"trials": 40, "kills": 20, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(soak(given.trials, given.kills, given.seed, Path(scratch)), indent=2))
