"""The five checks of a method or a backbone, each of which trains on the toy dataset."""

import contextlib
import datetime
import json
import os
import socket
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import Tensor
from torch.multiprocessing.spawn import spawn

from raygge import plugins
from raygge.config import Settings, differences
from raygge.data.dataset import Dataset
from raygge.methods import Method, method_class
from raygge.results import layout
from raygge.results.run import Epoch
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.loop import Trainer, fit
from raygge.training.step import Stepper

_CPU = torch.device("cpu")
_TOLERANCE = 1e-6


def _require(condition: object, message: str) -> None:
    # Not `assert`, which `python -O` removes.
    if not condition:
        raise AssertionError(message)


def check_config(settings: Settings) -> None:
    """The settings come back unchanged from JSON, in which workers and checkpoints get them."""
    config = toy_config(settings, epochs=2, batch_size=50)
    again = RunConfig.from_settings(json.loads(json.dumps(config.settings())))
    changes = "; ".join(differences(config.settings(), again.settings()))
    _require(again == config, f"the config changed on its way through JSON. {changes}")


def check_learns(settings: Settings) -> None:
    """Validation accuracy clearly passes chance, and passes a blind model's if images are used."""
    config = toy_config(settings, epochs=8, batch_size=25)
    accuracy = (fit(config, toy_dataset()).metrics or {})["val/accuracy"]
    # Guessing scores 25, and the question alone about 60.
    least = 75 if method_class(config.method.name).needs_images else 45
    _require(accuracy >= least, f"val/accuracy is {accuracy:.1f} on the toy data, under {least}.")


def check_updates(settings: Settings) -> None:
    """Weights move only in `step.update`, only in the groups it names, and every group moves."""
    config, dataset = toy_config(settings, epochs=1, batch_size=100), toy_dataset()
    trainer = Trainer(config, dataset, _CPU)
    method = trainer.method
    trainer.stepper = stepper = _Watcher(method, config)
    grouped = set().union(*stepper.members.values())
    loose = [
        n for n, weight in method.named_parameters() if weight.requires_grad and n not in grouped
    ]
    _require(not loose, f"these weights are in no group, so they never train: {loose}.")

    for epoch in range(config.epochs):
        trainer.train_epoch(epoch)
        stepper.look(allowed=set())
    idle = [group for group, names in stepper.members.items() if not names & stepper.moved]
    _require(not idle, f"no update moved these groups: {idle}.")


class _Watcher(Stepper):
    """A stepper that checks which weights move, and when."""

    def __init__(self, method: Method, config: RunConfig) -> None:
        super().__init__(method, config.train, config.seed, _CPU)
        self._named = dict(method.named_parameters())
        names = {weight: name for name, weight in self._named.items()}
        self.members = {
            key: {names.get(weight, "") for weight in group.module.parameters()}
            for key, group in method.groups().items()
        }
        self.moved: set[str] = set()
        self._last = {name: weight.detach().clone() for name, weight in self._named.items()}

    def start_batch(self, index: int, batches: int, size: int) -> None:
        if not index:  # `plan_epoch` may set weights.
            self._last = {name: weight.detach().clone() for name, weight in self._named.items()}
        super().start_batch(index, batches, size)

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        self.look(allowed=set())
        super().update(loss, *groups, clip_apart=clip_apart)
        self.look(allowed=set().union(*(self.members[group] for group in groups)))

    def look(self, allowed: set[str]) -> None:
        """Fail if a weight that is not `allowed` has moved since the last look."""
        for name, weight in self._named.items():
            _require(weight.grad is None, f"{name} has a stray gradient. Do not call backward().")
            if not torch.equal(weight, self._last[name]):
                _require(name in allowed, f"{name} moved outside an update of its group.")
                self._last[name] = weight.detach().clone()
                self.moved.add(name)


class _StopError(Exception):
    pass


def check_resume(settings: Settings) -> None:
    """A run that is stopped after every epoch ends with the weights of an unbroken one."""
    config, dataset = toy_config(settings, epochs=2, batch_size=67), toy_dataset()
    with tempfile.TemporaryDirectory() as folder:
        for epochs in range(1, config.epochs + 1):

            def stop(history: list[Epoch], epochs: int = epochs) -> None:
                if len(history) == epochs:
                    raise _StopError

            with contextlib.suppress(_StopError):
                fit(config, dataset, Path(folder), report=stop)
        resumed = fit(config, dataset, Path(folder)).weights
    unbroken = fit(config, dataset).weights
    changed = [name for name in unbroken if not torch.equal(unbroken[name], resumed[name])]
    _require(
        not changed,
        f"a resumed run ends with another {changed[:1]}. Keep all state in weights and buffers, "
        "and draw random numbers from `step` or torch.",
    )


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
        _require(
            one.keys() == two.keys(), f"{settings}: two workers report other metrics than one."
        )
        gaps = {name: float((one[name] - two[name]).abs().max()) for name in one}
        worst = max(gaps, key=gaps.__getitem__)
        _require(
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
