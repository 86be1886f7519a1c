"""The check that needs a second process."""

import datetime
import os
import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch.multiprocessing.spawn import spawn

from raygge import plugins
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.results import layout
from raygge.testing.checks import require
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.loop import fit

_TOLERANCE = 1e-6


def check_two_workers(*runs: Settings) -> None:
    """Two workers end with one worker's weights and metrics, to 1e-6 in float64 without dropout.

    One pair of processes trains all the given runs. A script that calls this needs the usual
    `if __name__ == "__main__"` guard.
    """
    dataset, configs = toy_dataset(), [_without_dropout(settings) for settings in runs]
    with tempfile.TemporaryDirectory() as folder:
        jobs = [(config.settings(), config.sources()) for config in configs]
        spawn(_work, (jobs, dataset.path, Path(folder)), 2)
        pairs = [Checkpoint.load(Path(folder, str(n), layout.MODEL)) for n in range(len(configs))]
    for settings, config, pair in zip(runs, configs, pairs, strict=True):
        alone = fit(config, dataset)
        one, two = _numbers(alone), _numbers(pair)
        require(one.keys() == two.keys(), f"{settings}: two workers report other metrics than one.")
        gaps = {name: float((one[name] - two[name]).abs().max()) for name in one}
        worst = max(gaps, key=gaps.__getitem__)
        require(
            gaps[worst] <= _TOLERANCE,
            f"{settings}: two workers differ from one by {gaps[worst]:.2g} in {worst}. Take batch "
            "statistics from `step.gather`, and random numbers from `step`.",
        )


def _numbers(result: Checkpoint) -> dict[str, torch.Tensor]:
    values = result.weights | (result.metrics or {})
    return {name: torch.as_tensor(value, dtype=torch.float64) for name, value in values.items()}


def _without_dropout(settings: Settings) -> RunConfig:
    # An odd batch size gives the workers unequal shares.
    full = toy_config(settings, epochs=2, batch_size=67).settings()
    off = {path: 0 for path in full if path.endswith("dropout")}
    return RunConfig.from_settings(full | off | {"train.precision": "float64"})


def _work(
    rank: int, jobs: list[tuple[Settings, plugins.Sources]], data: Path, folder: Path
) -> None:
    # Left alone, gloo would listen on the address of the host's name.
    for _, name in socket.if_nameindex():
        if name in ("lo", "lo0"):
            os.environ["GLOO_SOCKET_IFNAME"] = name
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(str(folder / "store"), 2),
        rank=rank,
        world_size=2,
        timeout=datetime.timedelta(minutes=5),
    )
    for number, (settings, code) in enumerate(jobs):
        with plugins.provided(code):
            fit(RunConfig.from_settings(settings), Dataset(data), folder / str(number))
    dist.destroy_process_group()
