"""What runs will cost in disk and time."""

import contextlib
import random
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from raygge.backbones.base import compile_backbones
from raygge.cluster.node_types import Card
from raygge.cluster.resources import Allocation
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import keep_on_card
from raygge.errors import DivergedError
from raygge.files import digest
from raygge.methods.inverse_supervision import learn
from raygge.training.checkpoint import KEPT_EPOCHS
from raygge.training.config import RunConfig
from raygge.training.devices import threads_for
from raygge.training.loop import Trainer

if TYPE_CHECKING:
    from torch.utils.flop_counter import FlopCounterMode

_TIMED_STEPS = {"cpu": 4, "cuda": 20}
_COUNTED_QUESTIONS = 24
_MOST_TIMED = 24
"""A study with more kinds of run than this is estimated from a sample of them."""


@dataclass(frozen=True)
class Footprint:
    """How much of the storage an experiment's checkpoints take."""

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


Workload = Sequence[tuple[Settings, int]]
"""The settings of typical runs, each with the number of runs like it."""


def time_workload(
    workload: Workload, dataset: Dataset, allocation: Allocation
) -> tuple[float, str]:
    """Return the mean seconds of a run on one worker, and the device on which that was measured."""
    device = torch.device("cuda" if allocation.gpus and torch.cuda.is_available() else "cpu")
    keep_on_card(dataset, device, allocation.gpus)
    seconds = _mean(workload, lambda config: _time_run(config, dataset, device, allocation.threads))
    return seconds, torch.cuda.get_device_name() if device.type == "cuda" else "a CPU"


def count_workload(workload: Workload, dataset: Dataset, card: Card) -> float:
    """Return the mean seconds of a run on a card that is not at hand, from its arithmetic."""
    return _mean(workload, lambda config: _count_run(config, dataset, card))


def _mean(workload: Workload, seconds_of: Callable[[RunConfig], float]) -> float:
    examples: dict[str, Settings] = {}
    counts: Counter[str] = Counter()
    for settings, count in workload:
        # Runs that differ only in rates and weights take the same time, unless a weight is 0.
        kind = digest({p: bool(v) if isinstance(v, float) else v for p, v in settings.items()})
        examples[kind] = settings
        counts[kind] += count
    kinds = random.Random(0).sample(list(examples), min(len(examples), _MOST_TIMED))
    seconds = [seconds_of(RunConfig.from_settings(examples[kind])) for kind in kinds]
    return statistics.fmean(seconds, [counts[kind] for kind in kinds])


class _Probe(Trainer):
    """A run's model, on which a few steps of each stage are tried."""

    def __init__(self, config: RunConfig, dataset: Dataset, device: torch.device) -> None:
        dataset = config.train.view(dataset)
        super().__init__(config, dataset, device)
        self._device = device
        self.scored = config.epochs * sum(dataset.sizes.get(split, 0) for split in ("val", "dev"))
        """How many questions the run scores after its epochs, in all."""

    def take_steps(self, parts: Sequence[np.ndarray]) -> None:
        for index, batch in enumerate(self.loader.batches(parts)):
            self.stepper.start_batch(index, len(parts), len(parts[index]))
            with contextlib.suppress(DivergedError):  # That is for the run itself to report.
                learn(self.method, batch, self.stepper)
        if self._device.type == "cuda":
            torch.cuda.synchronize()

    @torch.no_grad()
    def predict(self, rows: np.ndarray) -> None:
        self.method.eval().predict(self.loader.inputs(rows)).scores.cpu()


def _time_run(config: RunConfig, dataset: Dataset, device: torch.device, threads: int) -> float:
    """Return the seconds for a whole run, from a few real steps of each stage."""
    probe, total, steps = _Probe(config, dataset, device), 0.0, _TIMED_STEPS[device.type]
    if config.train.compile and device.type == "cuda":
        compile_backbones(probe.method)
    with threads_for(probe.method, threads):
        for epochs in probe.each_stage():
            batches = probe.batch_rows()
            probe.take_steps(batches[:1])  # The first allocates.
            started = time.perf_counter()
            probe.take_steps([batches[step % len(batches)] for step in range(steps)])
            total += (time.perf_counter() - started) / steps * len(batches) * epochs
        started = time.perf_counter()
        probe.predict(batches[0])
        return total + (time.perf_counter() - started) * probe.scored / len(batches[0])


def _count_run(config: RunConfig, dataset: Dataset, card: Card) -> float:
    """Return the seconds for a whole run, from the matrix products of a few questions.

    So few questions share little work but their padding, which a GPU also computes only once.
    """
    probe, total = _Probe(config, dataset, torch.device("cpu")), 0.0
    for epochs in probe.each_stage():
        batches = probe.batch_rows()
        rows = batches[0][:_COUNTED_QUESTIONS]
        with flop_counter() as counter:
            probe.take_steps([rows, rows])  # A method may have two steps that alternate.
        flops = counter.get_total_flops() / 2 / len(rows) * len(batches[0])
        total += card.step_seconds(flops) * len(batches) * epochs
    with flop_counter() as counter:
        probe.predict(rows)
    return total + card.step_seconds(counter.get_total_flops() / len(rows) * probe.scored)


def flop_counter() -> "FlopCounterMode":
    """Return torch's counter of matrix products, which by itself misses those made in place."""
    from torch.utils.flop_counter import FlopCounterMode

    def in_place(_: object, left: Any, right: Any, **rest: Any) -> int:
        return 2 * left[0] * left[1] * right[1]

    return FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: in_place})


def in_units(size: float) -> str:
    return f"{size / 1e9:.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"
