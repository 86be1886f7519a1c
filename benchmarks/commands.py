"""Whole commands: their start-up, a sweep's overhead, and a sweep beside stock Ray Tune."""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

from benchmarks.samples import RUNS
from raygge.cluster.resources import this_machine
from raygge.data.builtin import generate
from raygge.data.dataset import Dataset
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.training.config_file import read_config
from tests.commands import RAYGGE, Background

ROOT = Path(__file__).absolute().parent.parent
_TRIALS = 12


class Cost(NamedTuple):
    result: Any
    wall: float
    cpu: float
    """Of the command and every process that it started."""
    memory: int


def cost_of(command: list[Any], folder: Path) -> Cost:
    spent, peak, started = {}, 0, time.monotonic()
    with Background(
        command, folder, cwd=ROOT, env=os.environ | {"PYTHONPATH": str(ROOT)}
    ) as driver:
        for turn in itertools.count():
            if driver.process.poll() is not None:
                break
            memory = 0
            for process in [driver.process, *driver.descendants()]:
                with contextlib.suppress(psutil.Error):
                    spent[process.pid] = sum(process.cpu_times()[:2])
                    memory += 0 if turn % 4 else process.memory_full_info().pss
            peak = max(peak, memory)
            with contextlib.suppress(psutil.TimeoutExpired):
                driver.process.wait(0.5)
        return Cost(driver.result(), time.monotonic() - started, sum(spent.values()), peak)


def sweep(folder: Path, space: str | dict[str, Any], *flags: Any) -> Cost:
    folder.mkdir(parents=True)
    if isinstance(space, dict):
        (folder / "space.yaml").write_text(yaml.safe_dump(space))
        space = str(folder / "space.yaml")
    where = ["--out", folder, "--address", "local", "--json"]
    return cost_of([*RAYGGE, "tune", "--space", space, *where, *flags], folder)


def runs_of(result: dict[str, Any]) -> list[Run]:
    with ResultsFolder(Path(result["directory"])) as folder:
        return folder.runs()


def _span(run: Run) -> tuple[float, float]:
    first, last = run.history[0], run.history[-1]
    return first["ended"] / 1000 - first["seconds"], last["ended"] / 1000


def start_up(folder: Path) -> dict[str, float]:
    def median(status: int, *arguments: str) -> float:
        times = []
        for _ in range(5):
            started = time.perf_counter()
            done = subprocess.run([*RAYGGE, *arguments], capture_output=True, cwd=folder)
            times.append(time.perf_counter() - started)
            assert done.returncode == status, done.stderr
        return statistics.median(times)

    mistake = ["tune", "--space", "hqd_em", "--set", "train.epohcs=1"]
    return {"help_seconds": median(0, "tune", "--help"), "error_seconds": median(2, *mistake)}


def overhead(folder: Path) -> dict[str, Any]:
    """The time between trials on one worker, and the default sweep's use of the cores."""
    generate(folder / "brief", {"train": 1000, "val": 200, "test": 200})
    space = {
        "base": {"method.name": "hqd_em", "train.epochs": 1},
        "params": {"train.learning_rate": {"log": [1e-3, 1e-2]}},
    }
    flags = ["--data", folder / "brief", "--preset", "small", "--seeds", 0, "--concurrency", 1]
    spans = [_span(run) for run in runs_of(sweep(folder / "gaps", space, *flags).result)]
    gaps = [after[0] - before[1] for before, after in itertools.pairwise(spans)]

    default, cores = sweep(folder / "default", "hqd_em"), this_machine().cpus
    runs = runs_of(default.result)
    busy, (starts, ends) = sum(run.seconds for run in runs), zip(*map(_span, runs), strict=True)
    return {
        "seconds_between_trials": {"mean": statistics.fmean(gaps), "most": max(gaps)},
        "default_sweep": {
            "seconds": default.wall,
            "cpu_seconds": default.cpu,
            "peak_gb": default.memory / 1e9,
            "training_seconds": busy,
            "training_share_of_command": busy / cores / default.wall,
            "training_share_once_started": busy / cores / (max(ends) - min(starts)),
        },
    }


def whole_sweep(folder: Path) -> dict[str, Any]:
    """HQD-EM on the built-in recipe, at the `small` preset's sizes."""
    generate(folder / "half", {"train": 10_000, "val": 1500, "test": 100})
    answers = len(Dataset(folder / "half").vocabulary.answers)
    like_plain = RUNS["hqd_em"] | {
        "method.target_update": "two_step",
        "method.standardize_generated": False,
        "method.margin_min_count": 0,
        "method.margin_entropy_limit": None,
        "method.ce_weight": 128 / answers,
        "train.optimizer": "adamax",
        "train.lr_schedule": "constant",
        "train.epochs": 4,
    }
    params = {
        "train.learning_rate": {"log": [1e-3, 3e-2]},
        "method.distill_weight": {"log": [1, 9]},
    }
    flags = ["--data", folder / "half", "--preset", "small", "--seeds", 0, "--trials", _TRIALS]
    costs = {}
    for pruner in ("none", "median"):
        search = {"sampler": "random", "pruner": pruner, "startup_trials": 3}
        space = {"base": like_plain, "params": params, "search": search}
        costs[pruner] = sweep(folder / pruner, space, *flags, "--objective", "val/accuracy")
    ours, pruned = costs["none"], costs["median"]

    (stock := folder / "stock").mkdir()
    trials = [trial["params"] for trial in ours.result["trials"]]
    assert trials == [trial["params"] for trial in pruned.result["trials"]]
    plan = {"settings": read_config(Path(ours.result["config"])), "trials": trials}
    (stock / "plan.json").write_text(json.dumps(plan))
    plain = cost_of([sys.executable, "-m", "benchmarks.plain.sweep", folder / "half", stock], stock)
    assert len(plain.result) == _TRIALS
    named = {"plain": plain, "raygge": ours, "pruned": pruned}
    return {
        "cpu_seconds": {name: cost.cpu for name, cost in named.items()},
        "seconds": {name: cost.wall for name, cost in named.items()},
        "times_less_cpu": plain.cpu / ours.cpu,
        "further_from_pruning": ours.cpu / pruned.cpu,
        "same_winner_with_pruning": ours.result["best"]["number"]
        == pruned.result["best"]["number"],
    }
