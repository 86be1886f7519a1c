"""Workers and drivers that die, on an embedded Ray."""

import json
import os
import signal
import time
from collections import Counter
from pathlib import Path

import pytest
import torch

from raygge import api, plugins
from raygge.cli import run
from raygge.results.folder import ResultsFolder
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.loop import fit
from tests.commands import (
    assert_recorded_once,
    mlflow_client,
    raygge,
    result_here,
    result_of,
    titled,
)
from tests.faults.sweeps import (
    SPACE,
    arguments,
    assert_as_if_unbroken,
    first_epoch_ended,
    start,
    start_without_ray,
    wait_at_the_gate,
)

pytestmark = pytest.mark.slow
ERRING = """
import sys, torch
from raygge.methods import method_class

FAULTS = {
    "memory": lambda: torch.empty(2**50),
    "file": lambda: open("absent/file"),
    "exit": lambda: sys.exit(3),
}


class Erring(method_class("baseline")):
    class Config(method_class("baseline").Config):
        fault: str = "none"

    def loss(self, output, batch, step):
        if step.epoch == 1 and self.config.fault in FAULTS:
            FAULTS[self.config.fault]()
        return super().loss(output, batch, step)
"""


def test_killed_workers_go_on_from_their_last_epoch(tiny, tmp_path, gate):
    with start(arguments(tiny, tmp_path, "--trials", 2), tmp_path) as driver:
        wait_at_the_gate(driver, tmp_path / "runs")
        killed_at = time.time()
        for worker in titled(driver.descendants(), "ray::ImplicitFunc"):
            worker.kill()
        gate.open()
        result = driver.result()
    assert driver.stderr.count("lost a worker") == 2
    assert first_epoch_ended(result) < killed_at
    assert_as_if_unbroken(result, tiny, trials=2)


def test_a_killed_driver_with_a_truncated_checkpoint_resumes_and_extends(tiny, tmp_path, gate):
    command = arguments(tiny, tmp_path)
    with start([*command, "--trials", 3], tmp_path) as driver:
        wait_at_the_gate(driver, tmp_path / "runs")
        assert len(driver.descendants()) > 4
        driver.process.kill()
        driver.wait_until_ray_is_gone()
    newest = max((tmp_path / "runs").glob("sweep/checkpoints/trial-0-*/epoch-*"))
    newest.write_bytes(newest.read_bytes()[:1000])
    gate.open()

    result = result_here(*command, "--trials", 4)

    assert_as_if_unbroken(result, tiny, trials=4)
    assert len(list((tmp_path / "runs").glob("sweep/checkpoints/*/*"))) == 1


@pytest.mark.parametrize(
    ("begin", "running", "stop"),
    [
        (start, 2, lambda driver: os.killpg(driver.pid, signal.SIGINT)),  # as a terminal does
        (start_without_ray, 1, lambda driver: driver.terminate()),  # as Slurm does
    ],
    ids=["Ctrl-C", "SIGTERM"],
)
def test_a_signal_ends_in_order_and_a_second_driver_is_refused_until_then(
    tiny, tmp_path, gate, begin, running, stop, capsys, without_ray
):
    command = [*map(str, arguments(tiny, tmp_path, "--trials", 2))]
    with begin(command, tmp_path) as driver:
        wait_at_the_gate(driver, tmp_path / "runs", running)
        assert run(command) == 2
        assert f"in use by process {driver.process.pid} on" in capsys.readouterr().err
        driver.descendants()
        stop(driver.process)
        assert driver.process.wait(300) == 130
        driver.wait_until_ray_is_gone()
    assert "Traceback" not in driver.stderr
    assert "To resume, run the same command again:\n  raygge tune --space" in driver.stderr
    client = mlflow_client(f"sqlite:///{tmp_path}/runs/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("sweep").experiment_id])
    assert "RUNNING" not in {found.info.status for found in runs}
    assert {found.data.tags["raygge.state"] for found in runs} == {"interrupted"}
    assert list(api.load_trials(tmp_path / "runs")["state"]) == ["paused"] * running

    gate.open()
    assert run([*command, "--json"]) == 0
    assert_as_if_unbroken(json.loads(capsys.readouterr().out), tiny, trials=2)


def test_paused_trials_give_up_their_workers_and_end_with_the_weights_of_unbroken_runs(
    tiny, tmp_path, gate
):
    gate.open()
    space = SPACE.replace("sampler: random", "sampler: random, pruner: asha")
    result = result_of(*arguments(tiny, tmp_path, "--trials", 4, space=space))
    assert Counter(trial["state"] for trial in result["trials"])["pruned"] >= 2
    assert result["best"]["epochs"] == 4
    assert_recorded_once(result)
    saved = Checkpoint.load(Path(result["checkpoint"]))
    with plugins.provided(ResultsFolder(Path(result["directory"])).experiment().code):
        unbroken = fit(RunConfig.from_settings(saved.settings), tiny)
    torch.testing.assert_close(saved.weights, unbroken.weights, rtol=0, atol=0)


def test_a_trials_own_error_fails_it_once_under_its_true_cause(tiny, tmp_path):
    (tmp_path / "erring.py").write_text(ERRING)
    space = """
base: {method: {name: "erring.py:Erring"}, train: {epochs: 2}}
params: {method.fault: {choice: [none, memory, file, exit, harmless]}}
search: {sampler: grid}
"""
    done = raygge(*arguments(tiny, tmp_path, "--concurrency", 1, "--json", space=space))
    trials = json.loads(done.stdout)["trials"]
    assert [trial["state"] for trial in trials] == ["complete", *["failed"] * 3, "complete"]
    assert "ran out of memory" in trials[1]["error"]
    assert trials[2]["error"].startswith("FileNotFoundError")
    assert trials[3]["error"].startswith("SystemExit: 3")
    assert "erring.py" in trials[3]["error"]
    assert "lost a worker" not in done.stderr
    assert "will retry" not in done.stderr
