"""One training step, raygge's beside the plain one. Neither Ray nor MLflow need be installed."""

import itertools
import statistics
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch.utils.data import default_collate
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.plain import steps as plain
from benchmarks.plain.loader import PerItem
from benchmarks.samples import RUNS
from raygge.backbones.base import compile_backbones
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import Loader, epoch_batches
from raygge.data.resident import keep_on_card
from raygge.methods.inverse_supervision import learn
from raygge.training.config import RunConfig
from raygge.training.presets import resolve
from raygge.training.step import Stepper

Step = Callable[[], object]
CPU = torch.device("cpu")
VQA_CP_STEPS = 856


def config_of(name: str, dataset: Dataset, size: int, changes: Settings | None = None) -> RunConfig:
    data = DataInfo.of(dataset)
    settings = RUNS[name] | {"train.batch_size": size}
    if name == "hqd_em":  # what the authors' broadcast amounts to
        settings |= {"method.ce_weight": size / data.num_answers, "method.margin_min_count": 0}
        settings |= {"method.margin_entropy_limit": None}
    return resolve(settings | (changes or {}), ["paper"], data)


class Ours:
    def __init__(self, config: RunConfig, dataset: Dataset, device: torch.device = CPU) -> None:
        self.method = config.build(DataInfo.of(dataset)).to(device)
        if config.train.compile:
            compile_backbones(self.method)
        self.stepper = Stepper(self.method, config.train, config.seed, device)
        self.stepper.start_epoch(0)
        self.loader = Loader(dataset, "train", device, config.train.dtype)
        self._count = itertools.count()

    def learn(self, batch: Any, size: int) -> None:
        self.stepper.start_batch(next(self._count), 10**6, size)
        learn(self.method, batch, self.stepper)

    def on(self, rows: np.ndarray) -> Step:
        batch = self.loader.batch(rows)
        return lambda: self.learn(batch, len(rows))


def plain_step(config: RunConfig, dataset: Dataset, device: torch.device = CPU) -> Step:
    model = plain.build(config.settings(), DataInfo.of(dataset)).to(device)
    items, count = PerItem(dataset, "train", config.method.name == "hqd_em"), itertools.count()
    batch = default_collate([items[row] for row in range(config.train.batch_size)])
    batch = {key: value.to(device) for key, value in batch.items()}
    return lambda: model.step(batch, next(count))


def megaflops(step: Step, name: str, size: int) -> float:
    """Matrix products for each question. HQD-EM has two alternating steps."""

    def in_place(_: object, left: Any, right: Any, **rest: Any) -> int:
        return 2 * left[0] * left[1] * right[1]

    steps = 2 if name == "hqd_em" else 1
    counter = FlopCounterMode(display=False, custom_mapping={torch.ops.aten.addmm_: in_place})
    with counter:
        for _ in range(steps):
            step()
    return counter.get_total_flops() / steps / size / 1e6


def flops(dataset: Dataset) -> dict[str, Any]:
    found = {}
    for name in RUNS:
        ours = Ours(config_of(name, dataset, 512), dataset).on(np.arange(512))
        # The plain count is the same for each question at any batch size, to 0.1%.
        theirs = plain_step(config_of(name, dataset, 16), dataset)
        found[name] = {"plain": megaflops(theirs, name, 16), "raygge": megaflops(ours, name, 512)}
    return found


def seconds(steps: dict[str, Step], repeats: int, rounds: int) -> dict[str, float]:
    """The median time of a step, taken in turns. The first round only warms up."""

    def timed(step: Step) -> float:
        started = time.perf_counter()
        for _ in range(repeats):
            step()
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / repeats

    times = [{name: timed(step) for name, step in steps.items()} for _ in range(1 + rounds)]
    return {name: statistics.median(each[name] for each in times[1:]) for name in steps}


def step_times(dataset: Dataset, device: torch.device, rounds: int = 3) -> dict[str, Any]:
    """On a CPU, with one thread, as in a sweep that fills the cores."""
    cuda, found = device.type == "cuda", {}
    for name in RUNS:
        size = 128 if name in ("genb", "hqd_em") and not cuda else 512
        config, rows = config_of(name, dataset, size), np.arange(size)
        steps = {"plain": plain_step(config, dataset, device)}
        steps["raygge"] = Ours(config, dataset, device).on(rows)
        if name in ("gge_tog", "hqd_em"):
            images = dataset.split("train").images
            grouped = epoch_batches(len(images), size, 0, 0, images)[0]
            steps["by_image"] = Ours(config, dataset, device).on(grouped)
            # Most CPUs only emulate bfloat16, at minutes for a step.
            switches = {"bfloat16": {"train.precision": "bfloat16"}} if cuda else {}
            switches |= {"joint": {"method.target_update": "joint"}} if name == "hqd_em" else {}
            switches |= {"compile": {"train.compile": True}} if name == "gge_tog" else {}
            for switch, changes in switches.items():
                steps[switch] = Ours(config_of(name, dataset, size, changes), dataset, device).on(
                    rows
                )
        times = seconds(steps, 20 if cuda else 2 if name == "hqd_em" else 1, rounds)
        ratios = {key: times["plain"] / value for key, value in times.items() if key != "plain"}
        found[name] = {"batch": size, "seconds": times, "times_faster": ratios}
    return found


def epoch_times(
    dataset: Dataset, device: torch.device, steps: int = VQA_CP_STEPS
) -> dict[str, Any]:
    """Seconds for an epoch as long as VQA-CP v2's, in bfloat16 and with the loader."""
    keep_on_card(dataset, device, 1)
    rng, found = np.random.default_rng(0), {}
    for name, compiled in itertools.product(("gge_tog", "hqd_em"), (False, True)):
        changes = {"train.precision": "bfloat16", "train.compile": compiled}
        ours = Ours(config_of(name, dataset, 512, changes), dataset, device)

        def epoch(ours: Ours = ours) -> None:
            for batch in ours.loader.batches(rng.choice(dataset.sizes["train"], (steps, 512))):
                ours.learn(batch, 512)

        found |= seconds({name + "_compiled" * compiled: epoch}, 1, 1)
    return found
