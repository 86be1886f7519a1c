"""The checks that run in one process."""

import contextlib
import json
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from raygge.config import Settings, differences
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.methods import Method, method_class
from raygge.results.run import Epoch
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.config import RunConfig
from raygge.training.loop import fit, train_epoch
from raygge.training.step import Stepper

_CPU = torch.device("cpu")


def require(condition: object, message: str) -> None:
    # Not `assert`, which `python -O` removes.
    if not condition:
        raise AssertionError(message)


def check_config(settings: Settings) -> None:
    """The settings come back unchanged from JSON, in which workers and checkpoints get them."""
    config = toy_config(settings, epochs=2, batch_size=50)
    again = RunConfig.from_settings(json.loads(json.dumps(config.settings())))
    changes = "; ".join(differences(config.settings(), again.settings()))
    require(again == config, f"the config changed on its way through JSON. {changes}")


def check_learns(settings: Settings) -> None:
    """Validation accuracy clearly passes chance, and passes a blind model's if images are used."""
    config = toy_config(settings, epochs=8, batch_size=25)
    accuracy = (fit(config, toy_dataset()).metrics or {})["val/accuracy"]
    # Guessing scores 25, and the question alone about 60.
    least = 75 if method_class(config.method.name).needs_images else 45
    require(accuracy >= least, f"val/accuracy is {accuracy:.1f} on the toy data, under {least}.")


def check_updates(settings: Settings) -> None:
    """Weights move only in `step.update`, only in the groups it names, and every group moves."""
    config, dataset = toy_config(settings, epochs=1, batch_size=100), toy_dataset()
    method = config.build(DataInfo.of(dataset))
    stepper = _Watcher(method, config)
    grouped = set().union(*stepper.members.values())
    loose = [
        n for n, weight in method.named_parameters() if weight.requires_grad and n not in grouped
    ]
    require(not loose, f"these weights are in no group, so they never train: {loose}.")

    loader = Loader(dataset, "train", _CPU, config.train.dtype)
    for epoch in range(config.epochs):
        train_epoch(method, stepper, loader, config, epoch)
        stepper.look(allowed=set())
    idle = [group for group, names in stepper.members.items() if not names & stepper.moved]
    require(not idle, f"no update moved these groups: {idle}.")


class _Watcher(Stepper):
    def __init__(self, method: Method, config: RunConfig) -> None:
        super().__init__(method, config.train, config.seed, _CPU)
        self._named = dict(method.named_parameters())
        names = {id(weight): name for name, weight in self._named.items()}
        self.members = {
            key: {names.get(id(weight), "") for weight in group.module.parameters()}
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
        for name, weight in self._named.items():
            require(weight.grad is None, f"{name} has a stray gradient. Do not call backward().")
            if not torch.equal(weight, self._last[name]):
                require(name in allowed, f"{name} moved outside an update of its group.")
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
    require(
        not changed,
        f"a resumed run ends with another {changed[:1]}. Keep all state in weights and buffers, "
        "and draw random numbers from `step` or torch.",
    )
