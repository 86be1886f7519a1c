"""A replayed step trains as an ordinary one does: on a stand-in, and under `-m cuda` on a card."""

import gc
import json
import random
import weakref

import numpy as np
import pytest
import torch

from raygge.errors import CaptureError, DivergedError
from raygge.methods import METHODS
from raygge.methods.baseline import Baseline
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training import cuda_graph
from raygge.training.loop import fit
from tests.commands import raygge, small
from tests.training import graph_stand_in
from tests.training.test_devices import CPU, CUDA, name_of, needs_gpu
from tests.training.test_loop import Stop, stop_after

REPLAYED = 90 / 200  # Of seven batches, three come before the capture and the last is short.
RELEASED = {"method.name": "hqd_em", "method.hqd_sampling": "padded_batch"}
NEVER = [{"method.name": "css"}, RELEASED, {"method.name": "gge", "train.accumulate": 2}]
ALLOWED = [{"method.name": name} for name in METHODS if name != "css"]
ALLOWED += [
    {"method.name": "hqd_em", "backbone.name": "ban", "backbone.counter": True},
    {"method.name": "lmh", "method.inverse_supervision": True, "train.optimizer": "adamax"},
]


@pytest.fixture(params=[CPU, pytest.param(CUDA, marks=[pytest.mark.cuda, needs_gpu])], ids=str)
def device(request, monkeypatch):
    if request.param == CPU:
        graph_stand_in.install(monkeypatch)
    return request.param


def train(settings, device, epochs=1, **options):
    fixed = {"train.cuda_graph": True, "train.precision": "float64", "backbone.hidden_size": 8}
    config = toy_config(fixed | settings, epochs=epochs, batch_size=30)
    return fit(config, toy_dataset(), device=device, **options)


def captured(final):
    return final.history[-1]["metrics"].get("train/captured", 0)


def assert_as_without_a_graph(ours, monkeypatch, settings, device, epochs=1):
    monkeypatch.setattr(cuda_graph, "_ORDINARY_STEPS", -1)
    theirs = train(settings, device, epochs)
    assert captured(theirs) == 0
    # A card adds in an order of its own, and Adam magnifies a gradient that is only rounding.
    tolerance = 1e-12 if device == CPU else 1e-5
    torch.testing.assert_close(ours.weights, theirs.weights, rtol=0, atol=tolerance)
    wanted = theirs.history[-1]["metrics"] | {"train/captured": captured(ours)}
    assert ours.history[-1]["metrics"] == pytest.approx(wanted, abs=tolerance)


@pytest.mark.parametrize("settings", ALLOWED, ids=name_of)
def test_a_replayed_step_is_the_methods_own(monkeypatch, settings, device):
    if settings["method.name"] in ("hint", "scr"):
        settings = settings | {"method.baseline_epochs": 1}
    final = train(settings, device)
    assert captured(final) == pytest.approx(REPLAYED)
    assert_as_without_a_graph(final, monkeypatch, settings, device)


@pytest.mark.parametrize("settings", NEVER, ids=name_of)
def test_a_step_that_differs_between_batches_is_not_captured(settings, device):
    assert captured(train(settings, device)) == 0


def test_a_captured_run_resumes_and_follows_each_epochs_settings(monkeypatch, tmp_path, device):
    settings = {"method.name": "hqd_em", "train.optimizer": "adamax"}  # Its beta falls by epoch.
    with pytest.raises(Stop):
        train(settings, device, 2, directory=tmp_path, report=stop_after(1))
    final = train(settings, device, 2, directory=tmp_path)
    assert_as_without_a_graph(final, monkeypatch, settings, device, 2)


def test_no_graph_outlives_its_epoch(monkeypatch, device):
    """The collector could otherwise destroy it during a later capture, which would then fail."""
    made = []

    def capture(replayer, batch, own=cuda_graph._Replayer._capture):
        own(replayer, batch)
        made.append(weakref.ref(replayer))

    monkeypatch.setattr(cuda_graph._Replayer, "_capture", capture)
    gc.disable()
    try:
        train({"method.name": "lmh", "method.inverse_supervision": True}, device, epochs=2)
    finally:
        left = [replayer() for replayer in made]
        gc.enable()
    assert left == [None, None]


def _count(method, batch, step):
    method.steps = getattr(method, "steps", 0) + 1


def _rebind(method, batch, step):
    method.register_buffer("seen", batch.labels.sum() + getattr(method, "seen", 0), False)


@pytest.mark.parametrize(
    "habit",
    [
        _count,
        _rebind,
        lambda method, batch, step: random.random(),
        lambda method, batch, step: np.random.rand(),
        lambda method, batch, step: bool(torch.rand(()) < 0.5),
        lambda method, batch, step: step.progress,
        lambda method, batch, step: [*batch.inputs.texts],
        lambda method, batch, step: batch.labels.sum().item(),
    ],
)
def test_a_users_habit_that_a_graph_would_lose_is_noticed(monkeypatch, habit, device):
    def loss(method, output, batch, step, own=Baseline.loss):
        habit(method, batch, step)
        return own(method, output, batch, step)

    monkeypatch.setattr(Baseline, "loss", loss)
    assert captured(train({"method.name": "baseline"}, device)) == 0


def test_a_gradient_that_is_not_finite_in_a_replay_stops_the_run(monkeypatch, tmp_path, device):
    steps = torch.zeros((), device=device)

    def loss(method, output, batch, step):
        # The root's gradient is infinite in the fifth step alone, and its value is always finite.
        return (0 * output.logits.sum() + (steps.add_(1) - 5).abs()).sqrt()

    monkeypatch.setattr(Baseline, "loss", loss)
    with pytest.raises(DivergedError, match="the gradient of model"):
        train({"method.name": "baseline"}, device, directory=tmp_path)
    assert not [*tmp_path.iterdir()]


def test_a_capture_that_fails_says_so_and_the_run_goes_on_without(monkeypatch, tmp_path, device):
    def capture(replayer, batch):
        raise RuntimeError("operation failed due to a previous error during capture")

    monkeypatch.setattr(cuda_graph._Replayer, "_capture", capture)
    with pytest.raises(CaptureError, match=r"train\.cuda_graph=false"):
        train({"method.name": "gge"}, device, directory=tmp_path)
    assert train({"method.name": "gge"}, device, directory=tmp_path, may_capture=False).metrics


UNCAPTURABLE = """
from raygge.errors import CaptureError
from raygge.methods.baseline import Baseline
from raygge.training import cuda_graph, step


def learning(method, stepper, own=cuda_graph.learning):
    if stepper.is_capturable:
        raise CaptureError("a step could not be captured")
    return own(method, stepper)


step._has_graphs = lambda device: True
cuda_graph.learning = learning


class Uncapturable(Baseline):
    pass
"""


@pytest.mark.slow
def test_after_a_failed_capture_a_sweep_goes_on_with_ordinary_steps(tiny, tmp_path):
    (tmp_path / "own.py").write_text(UNCAPTURABLE)
    base = "{method.name: 'own.py:Uncapturable', train.cuda_graph: true, train.epochs: 1}"
    (space := tmp_path / "space.yaml").write_text(f"base: {base}")
    flags = ["--trials", 1, "--seeds", 0, "--concurrency", 1, "--json"]
    done = raygge("tune", "--space", space, *small(tiny, tmp_path), *flags)
    assert done.stderr.count("runs now take ordinary steps") == 1
    assert json.loads(done.stdout)["best"]["values"]
