"""Work that outlives its terminal, or loses it."""

import contextlib
import fcntl
import os
import pty
import signal
import subprocess
import termios

import psutil
import pytest

from raygge import api
from raygge.cli import run
from raygge.commands import detaching
from tests.commands import RAYGGE, is_alive, raygge_here, result_here, saved_epochs, small, wait_for
from tests.faults.sweeps import GATE_EPOCH, Gate


@pytest.fixture
def gated(tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    gate = Gate(tmp_path, "baseline")
    flags = [*small(tiny, "runs"), "--name", "long", "--set", "train.epochs=3"]
    return gate, ["train", "--method", gate.method, *flags]


@contextlib.contextmanager
def ended_afterwards(pid):
    process = psutil.Process(pid)
    try:
        yield process
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def is_at_the_gate(folder):
    return [*saved_epochs(folder).values()] == [GATE_EPOCH]


def test_detached_work_is_followed_stopped_through_its_storage_and_resumed(gated, tmp_path):
    gate, command = gated
    started = result_here(*command, "--storage", "shared", "--detach")
    assert started["directory"] == str(tmp_path / "runs/long")
    with ended_afterwards(started["pid"]) as driver:
        assert os.getsid(started["pid"]) == started["pid"]
        assert api.status()["state"] == "running"
        assert "raygge stop" in raygge_here(*command, "--storage", "shared", status=2).stderr
        wait_for(lambda: "epoch 1/3" in raygge_here("logs").stdout, "the first epoch")
        stopped = api.stop("shared/long")
        assert (stopped["state"], stopped["reason"]) == ("stopped", "it was interrupted.")
        assert "epoch 1/3" in raygge_here("logs", "shared/long").stdout
        wait_for(lambda: not is_alive(driver), "the driver's last line")

    with ended_afterwards(api.resume("runs/long", detach=True, quiet=True)["pid"]) as driver:
        parts = detaching.logs("runs/long", follow=True)
        said = next(parts)
        gate.open()
        said += "".join(parts)
        assert not is_alive(driver)
    assert api.logs(follow=True)["lines"] == said.splitlines()
    assert said.index("epoch 1/3") < said.index("Interrupted") < said.index("epoch 3/3")
    assert (api.status()["state"], api.status()["reason"]) == ("finished", None)
    assert api.stop()["was_running"] is False
    assert api.delete("runs/long")["kept"] == []


def test_hardware_that_the_detached_driver_refuses_is_refused_by_the_command(
    gated, tmp_path, capsys
):
    _, command = gated
    assert run([*command, "--detach", "--address", "ray://head:10001"]) == 2
    assert "Error: the Ray address 'ray://head:10001' is not" in capsys.readouterr().err
    assert not (tmp_path / "runs/long").exists()


def test_a_closed_terminal_ends_the_work_as_ctrl_c_does(gated, tmp_path):
    def take_the_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # The tests may run under nohup.
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)

    window, terminal = pty.openpty()
    os.set_blocking(window, False)
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], terminal)
    driver = subprocess.Popen(
        [*RAYGGE, *gated[1]], **streams, start_new_session=True, preexec_fn=take_the_terminal
    )
    os.close(terminal)

    def waits():
        assert driver.poll() is None
        with contextlib.suppress(BlockingIOError):
            os.read(window, 1 << 16)
        return is_at_the_gate(tmp_path / "runs") and api.status()["running"][0]["epoch"] == 2

    with ended_afterwards(driver.pid):
        wait_for(waits, "the gate")
        os.close(window)
        assert driver.wait(120) == 130
    found = api.status()
    assert (found["state"], found["reason"]) == ("stopped", "its terminal was closed.")
    assert "Only work that began with --detach" in raygge_here("logs", status=2).stderr
