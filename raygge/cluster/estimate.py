"""What runs will cost in disk and time."""

import contextlib
import itertools
import math
import random
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from raygge.cluster.resources import Allocation
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.errors import DivergedError
from raygge.files import digest
from raygge.methods.inverse_supervision import learn
from raygge.training.checkpoint import KEPT_EPOCHS
from raygge.training.config import RunConfig
from raygge.training.loop import stage_batches, threads_for
from raygge.training.step import Stepper

_TIMED_STEPS = 4
_MOST_TIMED = 24
"""A study with more kinds of run than this is estimated from a sample of them."""


@dataclass(frozen=True)
class Footprint:
    model_bytes: int
    kept_models: int
    """How many final models stay on disk."""

    @classmethod
    def of(cls, config: RunConfig, data: DataInfo, kept_models: int) -> "Footprint":
        try:
            weights = config.build(data).state_dict().values()
        except (MemoryError, RuntimeError):  # too large for the driver: the run itself will tell
            return cls(0, kept_models)
        return cls(sum(weight.nbytes for weight in weights), kept_models)

    def total(self, concurrency: int) -> int:
        # A running job has its kept epochs and one being written, each with two optimiser moments.
        return self.model_bytes * (self.kept_models + concurrency * (KEPT_EPOCHS + 1) * 3)


def time_workload(
    workload: Sequence[tuple[Settings, int]], dataset: Dataset, allocation: Allocation
) -> tuple[float, str]:
    """Return the mean seconds of a run on one worker, and the device on which that was measured.

    `workload` has the settings of typical runs, each with the number of runs like it.
    """
    device = torch.device("cuda" if allocation.gpus and torch.cuda.is_available() else "cpu")
    kinds: dict[str, tuple[Settings, int]] = {}
    for settings, count in workload:
        # Runs that differ only in rates and weights take the same time, unless a weight is 0.
        kind = digest({p: bool(v) if isinstance(v, float) else v for p, v in settings.items()})
        kinds[kind] = settings, count + kinds.get(kind, ({}, 0))[1]
    sample = random.Random(0).sample(list(kinds.values()), min(len(kinds), _MOST_TIMED))
    seconds = [
        _time_run(RunConfig.from_settings(settings), dataset, device, allocation.threads)
        for settings, _ in sample
    ]
    name = torch.cuda.get_device_name() if device.type == "cuda" else "a CPU"
    return statistics.fmean(seconds, [count for _, count in sample]), name


def _time_run(config: RunConfig, dataset: Dataset, device: torch.device, threads: int) -> float:
    """Return the seconds for a whole run, from a few real steps of each stage."""
    dataset = config.train.view(dataset)
    method = config.build(DataInfo.of(dataset)).to(device)
    stepper = Stepper(method, config.train, config.seed, device)
    loader, total = Loader(dataset, "train", device, config.train.dtype), 0.0
    with threads_for(method, threads):
        for first_epoch, epochs in zip(
            itertools.accumulate([0, *config.stage_epochs]), config.stage_epochs, strict=False
        ):
            stepper.start_epoch(first_epoch)
            batches, seconds = stage_batches(stepper, loader, config, first_epoch), []
            for index in (step % len(batches) for step in range(1 + _TIMED_STEPS)):
                started, rows = time.perf_counter(), batches[index]
                stepper.start_batch(index, len(batches), len(rows))
                with contextlib.suppress(DivergedError):  # That is for the run itself to report.
                    learn(method, loader.batch(rows), stepper)
                if device.type == "cuda":
                    torch.cuda.synchronize()
                seconds.append(time.perf_counter() - started)
            total += statistics.fmean(seconds[1:]) * len(batches) * epochs  # The first allocates.
        started = time.perf_counter()
        with torch.no_grad():
            method.eval().predict(loader.inputs(batches[0])).scores.cpu()
        predicting = time.perf_counter() - started
    watched = sum(dataset.sizes.get(split, 0) for split in ("val", "dev"))
    return total + predicting * math.ceil(watched / len(batches[0])) * config.epochs


def in_units(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
