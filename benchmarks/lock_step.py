"""An epoch of small trials in lock step, beside the same trials alone."""

import statistics
import time
from pathlib import Path
from typing import Any

from benchmarks.steps import CPU
from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.training.lock_step import fit_together
from raygge.training.loop import Training, train_epoch
from raygge.training.presets import resolve


def throughput(folder: Path, rounds: int = 3) -> dict[str, Any]:
    """HQD-EM on the built-in recipe. Each figure is a median of CPU times taken in turns."""
    generate(folder, {"train": 3200, "val": 100, "test": 100})
    dataset = Dataset(folder)

    def trial(number: int) -> Training:
        own = {"train.learning_rate": 0.01 / number, "method.distill_weight": number}
        settings = {"method.name": "hqd_em", "train.epochs": 1} | own
        config = resolve(settings, ["small"], DataInfo.of(dataset))
        return Training(config, dataset, None, None, "never", CPU)

    def seconds_a_trial(size: int) -> float:
        group = [trial(number) for number in range(1, size + 1)]
        started, first = time.thread_time(), group[0]
        if size > 1:
            next(fit_together(group))
        else:
            train_epoch(first.method, first.stepper, first.loader, first.config, 0)
            first.validate()
        return (time.thread_time() - started) / size

    times = [{size: seconds_a_trial(size) for size in (1, 6, 8, 16)} for _ in range(rounds)]
    medians = {size: statistics.median(each[size] for each in times) for size in times[0]}
    return {
        "seconds_a_trial": medians,
        "times_the_throughput": {size: medians[1] / own for size, own in medians.items()},
    }
