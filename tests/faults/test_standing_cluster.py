"""A cluster that outlives its drivers, with two logical GPUs: scheduling, and Ray Train."""

import json
import os
import secrets
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest
import torch

from raygge.data.info import DataInfo
from raygge.training.checkpoint import Checkpoint
from raygge.training.diagnostics import diagnose
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.commands import (
    RAYGGE,
    Background,
    assert_recorded_once,
    free_port,
    raygge,
    result_of,
    saved_epochs,
    small,
    titled,
    wait_for,
)
from tests.faults.pretend_gpus import pretend_gpus
from tests.faults.sweeps import Gate, arguments, assert_nowhere, start, wait_at_the_gate

pytestmark = pytest.mark.slow
RAY = Path(sys.executable).with_name("ray")


@pytest.fixture(scope="module")
def head(isolated):
    # Not pytest's own folder, whose path is too long for a socket.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_TMPDIR", folder)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_worker_niceness", "0")
        pretend_gpus(Path(folder), patch).touch()
        command = [RAY, "start", "--head", "--block", f"--port={free_port()}"]
        command += ["--num-cpus=4", "--num-gpus=2", "--object-store-memory=100000000"]
        with Background(command, folder) as head:
            head.wait_for(Path(folder, "ray/ray_current_cluster").exists, "the head")
            yield head


def gpus_in_use():
    code = "import ray; ray.init(); print(2 - ray.available_resources().get('GPU', 0))"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    return float(done.stdout)


def test_doctor_finds_the_cluster_and_its_gpus(head, tiny, tmp_path):
    report = result_of("doctor", *small(tiny, tmp_path / "runs"))
    checks = {check["name"]: check for check in report["checks"]}
    assert report["ok"]
    assert checks["resources"]["detail"] == "2 at once, with 1 worker on 1 CPU and 1 GPU"
    assert {"ray", "nodes", "versions", "storage", "data", "disk", "tracker"} <= checks.keys()
    assert not {"gpus", "autoscaler", "worker"} & checks.keys()
    assert list(tmp_path.iterdir()) == []


def test_a_running_node_that_cannot_use_its_gpus_is_refused(head, tiny, tmp_path, gate):
    unmended = os.environ | {"PRETEND_GPUS": str(tmp_path / "absent"), "CUDA_VISIBLE_DEVICES": "-1"}
    done = raygge(*arguments(tiny, tmp_path), status=2, env=unmended)
    assert "cannot use the GPU of" in done.stderr
    assert not (tmp_path / "runs/sweep").exists()


def test_unattended_work_goes_on_without_its_one_unusable_gpu(head, tiny, tmp_path, gate):
    (switch := Path(os.environ["PRETEND_GPUS"])).write_text("90")
    command = arguments(tiny, tmp_path, "--trials", 3, "--gpus-per-worker", 1)
    try:
        with start(command, tmp_path, env=os.environ | {"RAYGGE_UNATTENDED": "1"}) as driver:
            driver.wait_for(lambda: "goes on without one GPU" in driver.stderr, "the bad GPU")
            gate.open()
            result = driver.result()
    finally:
        switch.write_text("")
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 3


def test_more_workers_than_gpus_are_refused_at_once(head, tiny, tmp_path, gate):
    done = raygge(*arguments(tiny, tmp_path, "--workers", 3), status=2)
    assert "needs 3 GPUs" in done.stderr
    assert not (tmp_path / "runs/sweep").exists()


def test_a_driver_without_the_token_is_refused(head, tiny, tmp_path, gate):
    done = raygge(*arguments(tiny, tmp_path), status=2, env=os.environ | {"RAY_AUTH_TOKEN": "no"})
    assert "cannot join the Ray cluster" in done.stderr


def test_fractions_pack_trials_and_a_killed_driver_frees_its_gpus(head, tiny, tmp_path, gate):
    flags = ["--gpus-per-worker", 0.5, "--concurrency", 3]
    with start(arguments(tiny, tmp_path, *flags), tmp_path) as driver:
        driver.wait_for(lambda: len(saved_epochs(tmp_path / "runs")) == 3, "three trials at once")
        assert gpus_in_use() == 1.5
        driver.process.kill()
    wait_for(lambda: gpus_in_use() == 0, "the GPUs to be freed")
    wait_for(lambda: not titled(head.descendants(), "ray::ImplicitFunc"), "the workers to end")
    assert_nowhere(os.environ["RAY_AUTH_TOKEN"], tmp_path)


def test_two_workers_match_one_even_when_one_is_killed(head, tiny, tmp_path):
    gate = Gate(tmp_path, "hqd_em")
    settings = {
        "train.epochs": 3,
        "train.batch_size": 151,  # the workers' shares differ
        "train.precision": "float64",
        "backbone.attention_dropout": 0,
        "backbone.classifier_dropout": 0,
    }
    command = ["train", "--method", gate.method, *small(tiny, tmp_path / "runs"), "--json"]
    command += ["--workers", 2, "--gpus-per-worker", 0]
    command += [f"--set={path}={value}" for path, value in settings.items()]
    with Background([*RAYGGE, *command], tmp_path) as driver:
        wait_at_the_gate(driver, tmp_path / "runs", trials=1)
        killed_at = time.time()
        titled(head.descendants(), "ray::RayTrainWorker")[-1].kill()
        gate.open()
        result = driver.result()
    assert "lost a worker" in driver.stderr

    config = resolve({"method.name": gate.method} | settings, ["small"], DataInfo.of(tiny))
    alone, shared = fit(config, tiny, test="at_end"), Checkpoint.load(Path(result["checkpoint"]))
    assert shared.history[0]["ended"] / 1000 < killed_at
    torch.testing.assert_close(shared.weights, alone.weights, rtol=0, atol=1e-6)
    checks = diagnose(
        alone.rebuilt(config, torch.device("cpu")), alone.data.prior, tiny, 64
    ).metrics
    assert result["metrics"] == pytest.approx(alone.metrics | checks, abs=1e-6)


def test_a_pruned_or_diverged_trial_frees_its_workers_for_the_next(head, tiny, tmp_path):
    # Each trial needs both GPUs, so none could start if the one before it kept them.
    space = """
base: {method: {name: baseline}, train: {epochs: 6}}
params: {train.learning_rate: {choice: [1e-2, 1e-9, 1e30]}}
search: {sampler: grid, pruner: median, startup_trials: 1, grace_epochs: 3}
"""
    flags = ["--workers", 2, "--objective", "val/robust"]
    result = result_of(*arguments(tiny, tmp_path, *flags, space=space))
    assert [trial["state"] for trial in result["trials"]] == ["complete", "pruned", "failed"]
    assert "diverged" in result["trials"][2]["error"]
    assert_recorded_once(result)
    wait_for(lambda: gpus_in_use() == 0, "the GPUs to be freed")
    assert json.loads(Path(result["directory"], "result.json").read_text()) == result
