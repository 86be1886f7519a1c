"""A sweep that waits for the test at a gate, and the check that a fault left no trace."""

import sys
from pathlib import Path

import torch

from raygge import plugins
from raygge.results.folder import ResultsFolder
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.loop import fit
from tests.commands import RAYGGE, Background, assert_recorded_once, saved_epochs, small
from tests.support import ROOT

GATE_EPOCH = 2
SPACE = """
base:
  method: {name: "gated.py:Gated"}
  train: {epochs: 4, batch_size: 100}
params:
  train.learning_rate: {log: [3e-3, 2e-2]}
search: {sampler: random}
"""
_GATED = """
import contextlib, pathlib, time
from raygge.methods import method_class

GATE = pathlib.Path({gate!r})


class Gated(method_class({method!r})):
    def train_step(self, batch, step):
        while (step.epoch, step.batch_index) == ({epoch}, 0) and GATE.exists():
            with contextlib.suppress(FileNotFoundError):
                GATE.with_name("ticket").unlink()
                break
            time.sleep(0.05)
        return super().train_step(batch, step)
"""


class Gate:
    """While it is closed, each run of `gated.py:Gated` waits after saving two epochs."""

    def __init__(self, folder, method="gge"):
        self._file = folder / "gate"
        self.method = f"{folder / 'gated.py'}:Gated"
        source = _GATED.format(gate=str(self._file), method=method, epoch=GATE_EPOCH)
        (folder / "gated.py").write_text(source)
        self._file.touch()

    def open(self):
        self._file.unlink()

    def let_one_through(self):
        self._file.with_name("ticket").touch()


def arguments(dataset, folder, *more, space=SPACE, out="runs"):
    (folder / "space.yaml").write_text(space)
    flags = ["--space", folder / "space.yaml", *small(dataset, folder / out), "--name", "sweep"]
    return ["tune", *flags, "--seeds", 0, *more]


def start(command, folder, first=None, **options):
    """Run a command in the background, after the Python statements `first`."""
    program = RAYGGE
    if first:
        lines = [f"import sys; sys.path.insert(0, {str(ROOT)!r})", first]
        program = [sys.executable, "-c", "\n".join([*lines, "from raygge.cli import main; main()"])]
    return Background([*program, *command, "--json"], folder, **options)


def start_without_ray(command, folder):
    """For a fault that only the driver meets. It trains one run at a time."""
    first = "from tests.commands import training_here; (here := training_here()).__enter__()"
    return start(command, folder, first)


def wait_at_the_gate(driver, storage, trials=2):
    """Return once that many runs have saved all that they can while the gate is closed."""

    def ready():
        return [*saved_epochs(storage).values()].count(GATE_EPOCH) >= trials

    driver.wait_for(ready, f"{trials} runs to reach the gate")


def stored_trials(directory):
    with ResultsFolder(Path(directory)) as folder:
        return folder.trials()


def assert_as_if_unbroken(result, dataset, trials, uri=None):
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * trials
    assert_recorded_once(result, uri)
    for trial in stored_trials(result["directory"]):
        with plugins.provided(ResultsFolder(Path(result["directory"])).experiment().code):
            unbroken = fit(RunConfig.from_settings(trial.settings), dataset)
        assert [e["metrics"] for e in trial.history] == [e["metrics"] for e in unbroken.history]
        if trial.number == result["best"]["number"]:
            weights = Checkpoint.load(Path(result["checkpoint"])).weights
            torch.testing.assert_close(weights, unbroken.weights, rtol=0, atol=0)


def first_epoch_ended(result):
    """When the winner's own checkpoint says that its first epoch ended, in seconds."""
    return Checkpoint.load(Path(result["checkpoint"])).history[0]["ended"] / 1000


def assert_nowhere(secret, folder, *texts):
    assert not [text for text in texts if secret in text]
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    assert not [path for path in files if secret.encode() in path.read_bytes()]
