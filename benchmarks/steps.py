"""One training step, raygge's beside the plain one. Neither Ray nor MLflow need be installed."""

import itertools
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils.data import default_collate

from benchmarks.plain import steps as plain
from benchmarks.plain.loader import PerItem, loader
from benchmarks.samples import RUNS
from raygge.backbones import text
from raygge.backbones.base import compile_backbones
from raygge.cluster.estimate import flop_counter
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.loading import epoch_batches
from raygge.methods.inverse_supervision import learn
from raygge.training.checkpoint import Checkpoint, Saver
from raygge.training.config import RunConfig
from raygge.training.loop import Trainer
from raygge.training.presets import resolve

Step = Callable[[], object]
CPU = torch.device("cpu")
VQA_CP_QUESTIONS = 394_365
"""Train, after a tenth has become validation."""


def config_of(name: str, dataset: Dataset, size: int, changes: Settings | None = None) -> RunConfig:
    data = DataInfo.of(dataset)
    settings = RUNS[name] | {"train.batch_size": size}
    if name == "hqd_em":  # what the authors' broadcast amounts to
        settings |= {"method.ce_weight": size / data.num_answers, "method.margin_min_count": 0}
        settings |= {"method.margin_entropy_limit": None}
    return resolve(settings | (changes or {}), ["paper"], data)


class Ours(Trainer):
    def __init__(self, config: RunConfig, dataset: Dataset, device: torch.device = CPU) -> None:
        super().__init__(config, dataset, device)
        if config.train.compile:
            compile_backbones(self.method)
        self.stepper.start_epoch(0)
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
    steps, counter = 2 if name == "hqd_em" else 1, flop_counter()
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


def sweeps_config(dataset: Dataset, changes: Settings | None = None) -> RunConfig:
    """Return the first trial of the shipped `hqd_em` sweep, on a dataset of VQA-CP v2's size."""
    return resolve({"method.name": "hqd_em"} | (changes or {}), ["paper"], DataInfo.of(dataset))


def sweep_flops(dataset: Dataset) -> dict[str, float]:
    """The default sweep's step on each path, counted on a CPU."""
    config = sweeps_config(dataset)
    ours, size = Ours(config, dataset), config.train.batch_size

    def count(questions: int) -> float:
        return megaflops(ours.on(np.arange(questions)), "one step", questions)

    found = {"cpu": count(size)}
    with mock.patch.object(text, "is_on_cpu", return_value=False):
        found["gpu"] = count(size)
        with mock.patch.object(text, "packed_gru", with_all_padding):
            found["gpu_with_all_padding"] = count(16)  # Every question costs the same.
    return found


def with_all_padding(batches: Any, lengths: Any, *rest: Any) -> Any:
    return text.fused_gru(batches, *rest)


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
            switches = {"bfloat16": {"train.precision": "bfloat16"}} if cuda else {}
            switches |= {"joint": {"method.target_update": "joint"}} if name == "hqd_em" else {}
            switches |= (
                {"compile": {"train.compile": True}} if name == "gge_tog" and not cuda else {}
            )
            for switch, changes in switches.items():
                steps[switch] = Ours(config_of(name, dataset, size, changes), dataset, device).on(
                    rows
                )
        times = seconds(steps, 20 if cuda else 2 if name == "hqd_em" else 1, rounds)
        ratios = {key: times["plain"] / value for key, value in times.items() if key != "plain"}
        found[name] = {"batch": size, "seconds": times, "times_faster": ratios}
    return found


def released_on_ban(dataset: Dataset, changes: Settings) -> RunConfig:
    return resolve({"method.name": "hqd_em"} | changes, ["released"], DataInfo.of(dataset))


def switch_times(dataset: Dataset, rounds: int = 3) -> dict[str, Any]:
    """The switches for a CPU's matrix products. The plain step has no BAN to compare with."""
    switches: dict[str, Settings] = {"float32": {}, "onednn": {"train.onednn": True}}
    can = torch.cpu.get_capabilities()
    if can.get("avx512_bf16") or can.get("amx_bf16"):  # Emulating it can take minutes a step.
        switches["bfloat16"] = {"train.precision": "bfloat16"}
    runs = {
        "gge_tog": (256, 1, lambda changes: config_of("gge_tog", dataset, 256, changes)),
        "hqd_em_on_ban": (16, 2, lambda changes: released_on_ban(dataset, changes)),
    }
    found = {}
    for name, (size, repeats, config) in runs.items():
        steps = {n: Ours(config(own), dataset).on(np.arange(size)) for n, own in switches.items()}
        times = seconds(steps, repeats, rounds)
        ratios = {key: times["float32"] / value for key, value in times.items()}
        found[name] = {"batch": size, "seconds": times, "times_faster": ratios}
    return found


def saving_times(dataset: Dataset, folder: Path) -> dict[str, float]:
    """How long a checkpoint of HQD-EM holds training up, and how long the thread then takes."""
    ours = Ours(config_of("hqd_em", dataset, 8), dataset)
    ours.learn_batches([np.arange(8)])
    weights, optimizers = ours.method.state_dict(), ours.stepper.state_dict()
    state = Checkpoint(ours.config.settings(), ours.data, "", weights, [], optimizers)
    held, written = [], []
    with Saver(folder, lambda epochs: None, lambda history: None, in_background=True) as saver:
        for _ in range(3):
            started = time.perf_counter()
            saver.start(state)
            held.append(time.perf_counter() - started)
            saver.wait()
            written.append(time.perf_counter() - started - held[-1])
    return {
        "megabytes": max(path.stat().st_size for path in folder.iterdir()) / 1e6,
        "seconds_held_up": statistics.median(held),
        "seconds_in_the_thread": statistics.median(written),
    }


def epoch_seconds(config: RunConfig, dataset: Dataset, device: torch.device, steps: int) -> float:
    """An epoch as long as VQA-CP v2's, with the loader, from so many of its steps."""
    ours, size = Ours(config, dataset, device), config.train.batch_size
    parts = [*np.random.default_rng(0).choice(dataset.sizes["train"], (steps, size))]
    for batches in (parts[:8], parts):  # The first few only warm up.
        started = time.perf_counter()
        ours.stepper.start_epoch(0)
        ours.learn_batches(batches)
        captured = ours.stepper.finish_epoch().get("train/captured")  # This waits for the card.
    assert bool(captured) == ours.stepper.is_capturable or steps <= 3
    return (time.perf_counter() - started) * VQA_CP_QUESTIONS / (steps * size)


def plain_epoch_seconds(
    config: RunConfig, dataset: Dataset, device: torch.device, steps: int
) -> float:
    """The same for the plain step and its loader."""
    model = plain.build(config.settings(), DataInfo.of(dataset)).to(device)
    size = config.train.batch_size
    batches = loader(PerItem(dataset, "train", margins=True), size)
    endless = (batch for _ in itertools.count() for batch in batches)
    for count in (2, steps):
        started = time.perf_counter()
        for index in range(count):
            model.step({key: value.to(device) for key, value in next(endless).items()}, index)
        next(model.parameters()).sum().item()
    return (time.perf_counter() - started) * VQA_CP_QUESTIONS / (steps * size)
