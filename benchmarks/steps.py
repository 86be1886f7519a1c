"""One training step, raygge's beside the plain one. Neither Ray nor MLflow need be installed."""

import itertools
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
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
from raygge.training.loop import Training, learn_batches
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
    training = Training(config_of("hqd_em", dataset, 8), dataset, folder, None, "never", CPU)
    training.stepper.start_epoch(0)
    learn_batches(training.method, training.stepper, training.loader, [np.arange(8)])
    held, written = [], []
    for _ in range(3):
        training.end_epoch({}, 0)
        started = time.perf_counter()
        write = training.copy_checkpoint()
        held.append(time.perf_counter() - started)
        write()
        written.append(time.perf_counter() - started - held[-1])
    return {
        "megabytes": max(path.stat().st_size for path in folder.iterdir()) / 1e6,
        "seconds_held_up": statistics.median(held),
        "seconds_in_the_thread": statistics.median(written),
    }


def epoch_times(
    dataset: Dataset, device: torch.device, steps: int = VQA_CP_STEPS, size: int = 512
) -> dict[str, Any]:
    """Seconds for an epoch as long as VQA-CP v2's, in bfloat16 and with the loader."""
    parts = [*np.random.default_rng(0).choice(dataset.sizes["train"], (steps, size))]
    fixed, found = {"train.precision": "bfloat16"}, {}

    def measure(title: str, config: RunConfig, share: int = 1) -> None:
        ours = Ours(config, dataset, device)

        def epoch(batches: int) -> float:
            started = time.perf_counter()
            ours.stepper.start_epoch(0)
            learn_batches(ours.method, ours.stepper, ours.loader, parts[:batches])
            captured = ours.stepper.finish_epoch().get("train/captured")
            assert bool(captured) == ours.stepper.is_capturable
            return (time.perf_counter() - started) * share

        try:
            epoch(8)
            found[title] = epoch(steps // share)
        except Exception as error:  # Time on a card is scarce, so the other figures go on.
            found[title] = f"failed: {error!r}"
        print(f"{title}: {found[title]}", file=sys.stderr)

    def paper(name: str, changes: Settings) -> RunConfig:
        return resolve({"method.name": name} | fixed | changes, ["paper"], DataInfo.of(dataset))

    measure("gge_from_host_memory", paper("gge", {}))
    keep_on_card(dataset, device, 1)
    measure("hqd_em_on_ban", released_on_ban(dataset, fixed), share=8)  # from an eighth of it
    # A capture that fails can leave CUDA unfit for more, so those come last.
    for switch, name in itertools.product(("", "compile", "cuda_graph"), ("gge", "hqd_em")):
        changes = {f"train.{switch}": True} if switch else {}
        measure(f"{name}_{switch or 'eager'}", paper(name, changes))
    return found
