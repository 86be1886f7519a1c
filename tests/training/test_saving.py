"""A large model's checkpoint is saved while its next epoch trains, and only then reported."""

import errno
import functools
import threading
import time

import pytest
import torch

from raygge.errors import DivergedError
from raygge.results import layout
from raygge.testing import checks
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training import checkpoint, devices
from raygge.training.checkpoint import Checkpoint
from raygge.training.loop import fit
from raygge.training.step import Stepper
from tests.training.test_loop import Stop, assert_equal, stop_after

PATIENCE = 120


@pytest.fixture
def config(monkeypatch):
    monkeypatch.setattr(devices, "_SMALL_MODEL", 0)
    return toy_config({"method.name": "gge"}, epochs=3, batch_size=50)


def before_each_batch(monkeypatch, act):
    def start_batch(stepper, index, *given, start=Stepper.start_batch):
        act(stepper.epoch, index)
        start(stepper, index, *given)

    monkeypatch.setattr(Stepper, "start_batch", start_batch)


def test_a_slow_save_holds_no_step_up_and_keeps_its_own_epoch(config, monkeypatch, tmp_path):
    with pytest.raises(Stop):
        fit(config, toy_dataset(), tmp_path / "quick", report=stop_after(1))
    moved_on, events = threading.Event(), []

    def write(*given, write=checkpoint._write):
        assert moved_on.wait(PATIENCE)
        write(*given)

    def report(history):
        events.append(("reported", len(history), threading.current_thread()))
        raise Stop

    monkeypatch.setattr(checkpoint, "_write", write)
    before_each_batch(monkeypatch, lambda *place: place == (1, 3) and moved_on.set())
    with pytest.raises(Stop):
        fit(config, toy_dataset(), tmp_path / "slow", report=report, publish=events.append)

    assert events == [1, ("reported", 1, threading.current_thread())]
    (file,) = (tmp_path / "slow").iterdir()
    slow, quick = Checkpoint.load(file), Checkpoint.load(tmp_path / "quick" / file.name)
    assert_equal(slow, quick)
    torch.testing.assert_close(slow.optimizers, quick.optimizers, rtol=0, atol=0)
    assert_equal(fit(config, toy_dataset(), tmp_path / "slow"), fit(config, toy_dataset()))


def test_every_epoch_is_reported_once_it_is_on_disk(config, tmp_path):
    heard = []

    def report(history):
        heard.append((len(history), (tmp_path / layout.epoch_file(len(history))).exists()))

    fit(config, toy_dataset(), tmp_path, report=report)
    assert heard == [(1, True), (2, True), (3, True)]
    assert [path.name for path in tmp_path.iterdir()] == [layout.MODEL]


def test_an_upload_that_fails_stops_the_run_and_is_not_reported(config, tmp_path):
    def publish(epochs):
        if epochs == 2:
            raise OSError(errno.ENOSPC, "No space left on device")

    heard = []
    with pytest.raises(OSError, match="No space"):
        fit(config, toy_dataset(), tmp_path, report=heard.append, publish=publish)
    assert [*map(len, heard)] == [1]


@pytest.mark.parametrize("error", [DivergedError, MemoryError])
def test_the_epoch_before_a_failure_is_still_reported(config, monkeypatch, tmp_path, error):
    def fail(epoch, index):
        if epoch == 1:
            raise error("in the second epoch")

    before_each_batch(monkeypatch, fail)
    heard = []
    with pytest.raises(error):
        fit(config, toy_dataset(), tmp_path, report=heard.append)
    assert [*map(len, heard)] == [1]


def report_together(rank, *given):
    """As under Ray Train, a report waits for every worker's. Only the first has files to send."""

    def report(history):
        torch.distributed.barrier()
        with (given[-1] / f"heard-{rank}").open("a") as file:
            file.write(str(len(history)))

    devices._SMALL_MODEL = 0
    checks.fit = functools.partial(
        fit, report=report, publish=lambda epochs: time.sleep(0.2 * (rank == 0))
    )
    checks._work(rank, *given)


@pytest.mark.slow
def test_two_workers_report_at_the_same_step(tmp_path):
    config = toy_config({"method.name": "baseline"}, epochs=3, batch_size=4)
    jobs = [(config.settings(), config.sources())]
    torch.multiprocessing.spawn(report_together, (jobs, toy_dataset().path, tmp_path), 2)
    assert [(tmp_path / f"heard-{rank}").read_text() for rank in (0, 1)] == ["123", "123"]
