"""This checkout's sweeps beside those of the first release, in turns. It needs git's history."""

import io
import statistics
import subprocess
import tarfile
from pathlib import Path
from typing import Any

from benchmarks.commands import ROOT, Cost, sweep
from raygge.data.builtin import generate
from raygge.yaml_files import read_yaml

FIRST_RELEASE = "588447c"


def _checkouts(folder: Path) -> dict[str, Path]:
    archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=ROOT)
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder / "code", filter="data")
    return {"first_release": folder / "code", "now": ROOT}


def _compared(costs: dict[str, list[Cost]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for title, field in {"seconds": "wall", "cpu_seconds": "cpu", "peak_bytes": "memory"}.items():
        each = {n: statistics.median(getattr(c, field) for c in own) for n, own in costs.items()}
        found[title] = each | {"share": each["now"] / each["first_release"]}
    return found


def fixed_cost(folder: Path, turns: int = 5) -> dict[str, Any]:
    """A sweep that gives two workers two steps each, into a new folder and a new MLflow store."""
    generate(folder / "data", {"train": 200, "val": 100, "test": 100})
    flags = ["--data", folder / "data", "--preset", "small", "--trials", 2, "--seeds", 0]
    flags += ["--concurrency", 2, "--set", "train.epochs=1", "--set", "train.batch_size=100"]
    checkouts = _checkouts(folder)
    costs: dict[str, list[Cost]] = {name: [] for name in checkouts}
    for turn in range(1 + turns):
        for name, code in checkouts.items():
            costs[name].append(sweep(folder / f"{name}-{turn}", "hqd_em", *flags, code=code))
    return _compared({name: own[1:] for name, own in costs.items()})  # The first only warms up.


def random_trials(folder: Path) -> dict[str, Any]:
    """32 random trials of each checkout's own HQD-EM space, on the built-in data."""
    costs = {}
    for name, code in _checkouts(folder).items():
        space = read_yaml(code / "search_spaces" / "hqd_em.yaml")
        space["search"]["sampler"] = "random"
        costs[name] = [sweep(folder / name, space, "--trials", 32, "--seeds", 0, code=code)]
    epochs = {n: sum(t["epochs"] for t in own[0].result["trials"]) for n, own in costs.items()}
    assert epochs["now"] == epochs["first_release"], epochs
    return _compared(costs)
