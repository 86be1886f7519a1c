"""Whole commands: their cost, their start-up, and a sweep's overhead."""

import contextlib
import itertools
import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any, NamedTuple

import psutil
import yaml

from raygge.cluster.resources import this_machine
from raygge.data.builtin import generate
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from tests.commands import RAYGGE

ROOT = Path(__file__).absolute().parent.parent


class Cost(NamedTuple):
    result: Any
    wall: float
    cpu: float
    """Of the command and every process that it started."""
    memory: int


def cost_of(command: list[Any], folder: Path) -> Cost:
    """Run a command that prints JSON. It shares our process group, so Ctrl-C reaches it."""
    spent, peak, started = {}, 0, time.monotonic()
    output, errors = folder / "stdout", folder / "stderr"
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with output.open("w") as out, errors.open("w") as err:
        driver = psutil.Popen(
            [*map(str, command)], stdout=out, stderr=err, cwd=ROOT, env=environment
        )
    for turn in itertools.count():
        if driver.poll() is not None:
            break
        memory = 0
        for process in [driver, *driver.children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                spent[process.pid] = sum(process.cpu_times()[:2])
                memory += 0 if turn % 20 else process.memory_full_info().pss
        peak = max(peak, memory)
        time.sleep(0.5)
    assert driver.returncode == 0, errors.read_text()[-4000:]
    result = json.loads(output.read_text())
    return Cost(result, time.monotonic() - started, sum(spent.values()), peak)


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
