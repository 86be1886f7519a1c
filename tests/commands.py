"""Runs raygge as a user does, and reads back what it left."""

import contextlib
import functools
import io
import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest
import safetensors.torch
import torch

RAYGGE = [sys.executable, "-m", "raygge"]
TOOLS = Path(__file__).parent / "tools"
_PORTS = iter(random.SystemRandom().sample(range(24_000, 32_000), 1000))


def small(dataset, out):
    """The flags that most tests share."""
    return ["--data", str(dataset.path.parent), "--preset", "small", "--out", str(out)]


def raygge(*arguments, status=0, prefix=(), **options):
    done = subprocess.run(
        [*prefix, *RAYGGE, *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=900,
        **options,
    )
    assert done.returncode == status, done.stderr[-4000:]
    assert "Traceback" not in done.stderr, done.stderr[-4000:]
    return done


def result_of(*arguments, **options):
    return json.loads(raygge(*arguments, "--json", **options).stdout)


@contextlib.contextmanager
def training_here():
    """Make every command in this process train here, one run at a time, as `train` does.

    Starting Ray costs twenty seconds of CPU, so tests that are not about Ray go without it.
    """
    from raygge.tracking import store

    @functools.wraps(create := store._create)
    def copy_or_create(file, reason):
        return create(file, reason) if file.exists() else file.write_bytes(_empty_store(create))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("raygge.commands.launch.runs_in_process", lambda *arguments: True)
        patch.setattr(store, "_create", copy_or_create)
        yield


@functools.cache
def _empty_store(create):
    with tempfile.TemporaryDirectory() as folder:
        create(file := Path(folder, "mlflow.db"), "")
        return file.read_bytes()


def raygge_here(*arguments, status=0):
    """As `raygge`, but in this process and without Ray."""
    from raygge.cli import run

    out, err = io.StringIO(), io.StringIO()
    with training_here(), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        assert run([*map(str, arguments)]) == status, err.getvalue()
    return subprocess.CompletedProcess(arguments, status, out.getvalue(), err.getvalue())


def result_here(*arguments):
    return json.loads(raygge_here(*arguments, "--json").stdout)


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.05)
    return found


class Background:
    """A command in the background. Leaving the block ends it and whatever it started."""

    def __init__(self, command, folder, **options):
        self._logs = [Path(folder, f"{name}-{time.time_ns()}") for name in ("stdout", "stderr")]
        with self._logs[0].open("w") as out, self._logs[1].open("w") as err:
            self.process = psutil.Popen(
                list(map(str, command)), stdout=out, stderr=err, start_new_session=True, **options
            )
        self._seen = set()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        for process in [*self.descendants(), self.process]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    @property
    def stdout(self):
        return self._logs[0].read_text()

    @property
    def stderr(self):
        return self._logs[1].read_text()

    def descendants(self):
        """Those still alive, even if their parent has died since they were last listed."""
        with contextlib.suppress(psutil.NoSuchProcess):
            self._seen.update(self.process.children(recursive=True))
        return [process for process in self._seen if is_alive(process)]

    def wait_until_ray_is_gone(self):
        """Apart from its two idle agents, which try for a minute to report the death."""

        def gone():
            left = self.descendants()
            return left == titled(left, "Agent")

        wait_for(gone, "Ray's processes to end by themselves", seconds=90)

    def wait_for(self, condition, what):
        def checked():
            found = condition()
            assert found or self.process.poll() is None, f"ended before {what}:\n{self.stderr}"
            return found

        return wait_for(checked, what)

    def result(self):
        assert self.process.wait(900) == 0, self.stderr
        return json.loads(self.stdout)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def titled(processes, text):
    """The processes whose command line holds `text`. Ray titles a worker by its task."""
    found = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            if text in " ".join(process.cmdline()):
                found.append(process)
    return found


def free_port():
    """Below the range from which the system gives ports to connections, and never one twice."""
    for port in _PORTS:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is free")


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def require(available, reason):
    """Skip on a user's machine that lacks something. CI must have it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def saved_epochs(storage):
    """For each run that is training, the newest epoch that it has saved."""
    newest = {}
    with contextlib.suppress(FileNotFoundError):
        for path in sorted(Path(storage).glob("*/checkpoints/*/epoch-*.safetensors")):
            newest[path.parent.name] = int(path.stem.removeprefix("epoch-"))
    return newest


def assert_same_weights(first, second, tolerance=0):
    ours, theirs = (safetensors.torch.load_file(path) for path in (first, second))
    assert any(name.startswith("weights.") for name in ours)
    torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance)


def mlflow_client(uri):
    from raygge.tracking import store

    return store.MlflowClient(uri)


def assert_recorded_once(result, uri=None):
    """One MLflow run for each trial, with each step once, the right status, and none left open."""
    client = mlflow_client(uri or result["tracking_uri"])
    runs = client.search_runs([result["experiment_id"]], max_results=5000)
    assert "RUNNING" not in {run.info.status for run in runs}
    trials = [run for run in runs if run.data.tags.get("raygge.role") == "trial"]
    assert Counter(run.info.run_id for run in trials) == Counter(
        t["run_id"] for t in result["trials"]
    )
    assert [trial["number"] for trial in result["trials"]] == list(range(len(trials)))
    statuses = {"complete": "FINISHED", "pruned": "KILLED", "failed": "FAILED"}
    for trial in result["trials"]:
        run = client.get_run(trial["run_id"])
        assert run.info.status == statuses[trial["state"]]
        assert run.data.tags["mlflow.parentRunId"] == result["run_id"]
        steps = [m.step for m in client.get_metric_history(trial["run_id"], "val/accuracy")]
        assert sorted(steps) == list(range(1, trial["epochs"] + 1))
