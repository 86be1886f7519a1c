"""A head with no workers, and Ray's real autoscaler, which starts one-GPU nodes on this machine."""

import json
import os
import secrets
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.commands import (
    Background,
    assert_recorded_once,
    free_port,
    raygge,
    result_of,
    small,
    titled,
    wait_for,
)
from tests.faults.pretend_gpus import pretend_gpus
from tests.faults.sweeps import arguments, start, stored_trials
from tests.support import ROOT

pytestmark = pytest.mark.slow
SPACE = """
base: {method: {name: baseline}, train: {epochs: 2}}
params: {train.learning_rate: {log: [3e-3, 2e-2]}}
"""
HEAD_ID = "f" * 51 + "00000"  # the provider's own name for its head
MEMORY = 80_000_000


def cluster_file(port):
    worker = {"CPU": 1, "GPU": 1, "object_store_memory": MEMORY}
    return {
        "cluster_name": "fake",
        "max_workers": 2,
        "idle_timeout_minutes": 0.05,
        # Ray's wheel lacks the defaults that the type `fake_multinode` would load.
        "provider": {
            "type": "external",
            "module": "tests.faults.fake_cloud.Provider",
            "gcs_address": f"127.0.0.1:{port}",
            "launch_multiple": True,
            "disable_node_updaters": True,
            "disable_launch_config_check": True,
        },
        "head_node_type": "ray.head.default",
        "available_node_types": {
            "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
            "gpu": {
                "resources": worker,
                "node_config": {"InstanceType": "g5.xlarge"},
                "max_workers": 2,
            },
        },
        "auth": {},
        "file_mounts": {},
        "cluster_synced_files": [],
        **{f"{kind}setup_commands": [] for kind in ("", "head_", "worker_")},
        **{f"{kind}_start_ray_commands": [] for kind in ("head", "worker")},
    }


@pytest.fixture(scope="module")
def standing(isolated):
    """Ray's own `AutoscalingCluster` is not used, since it ends every Ray process by name."""
    with tempfile.TemporaryDirectory() as name, pytest.MonkeyPatch.context() as patch:
        home, port = Path(name), free_port()
        (file := home / "ray_bootstrap_config.yaml").write_text(json.dumps(cluster_file(port)))
        patch.setenv("RAY_TMPDIR", name)
        patch.setenv("RAY_AUTH_TOKEN", secrets.token_hex(32))
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_worker_niceness", "0")
        patch.setenv("HOME", name)
        patch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        gpus_work = pretend_gpus(home, patch)
        environment = os.environ | {
            "AUTOSCALER_UPDATE_INTERVAL_S": "1",
            "RAY_FAKE_CLUSTER": "1",
            "RAY_enable_autoscaler_v2": "1",
            "RAY_CLOUD_INSTANCE_ID": HEAD_ID,
            "RAY_OVERRIDE_NODE_ID_FOR_TESTING": HEAD_ID,
        }
        command = [Path(sys.executable).with_name("ray"), "start", "--head", "--block"]
        command += [f"--port={port}", "--num-cpus=0", "--num-gpus=0", "--include-dashboard=false"]
        command += [f"--object-store-memory={MEMORY}", f"--autoscaling-config={file}"]
        with Background(command, home, env=environment) as head:
            head.wait_for((home / "ray/ray_current_cluster").exists, "the head")
            head.wait_for((home / "nodes").exists, "the autoscaler")
            yield SimpleNamespace(
                head=head,
                gpus_work=gpus_work,
                no_quota=home / "no-quota",
                is_empty=lambda: (home / "nodes").read_text() == "1",
            )


@pytest.fixture
def cloud(standing):
    standing.gpus_work.unlink(missing_ok=True)
    standing.no_quota.unlink(missing_ok=True)
    wait_for(standing.is_empty, "the cluster to shrink to its head")
    return standing


def assert_stops_at_the_bad_gpu(driver, folder):
    assert driver.process.wait(600) == 1, driver.stderr
    assert "cannot use the GPU of" in driver.stderr
    assert "--gpus-per-worker 0" in driver.stderr
    assert "Traceback" not in driver.stderr
    begun = stored_trials(folder / "runs/sweep")
    assert begun
    assert not any(trial.has_ended or trial.history for trial in begun)
    return begun


def test_one_worker_a_trial_from_no_quota_and_a_bad_gpu_to_the_end(cloud, tiny, tmp_path):
    command = arguments(tiny, tmp_path, "--trials", 2, "--concurrency", 1, space=SPACE)
    cloud.no_quota.touch()
    with start(command, tmp_path) as driver:
        driver.wait_for(lambda: "Waiting for workers" in driver.stderr, "the reason for the wait")
        assert "(MaxSpotInstanceCountExceeded): The quota is 0" in driver.stderr
        cloud.no_quota.unlink()
        begun = assert_stops_at_the_bad_gpu(driver, tmp_path)

    cloud.gpus_work.touch()
    wait_for(cloud.is_empty, "the cluster to shrink to its head")
    result = result_of(*command)
    assert [trial["state"] for trial in result["trials"]] == ["complete"] * 2
    assert stored_trials(result["directory"])[0].settings == begun[0].settings
    assert_recorded_once(result)


def test_two_workers_a_trial_get_their_nodes_and_stop_at_a_bad_gpu(cloud, tiny, tmp_path):
    command = arguments(tiny, tmp_path, "--trials", 1, "--workers", 2, space=SPACE)
    with start(command, tmp_path) as driver:
        assert_stops_at_the_bad_gpu(driver, tmp_path)
    assert "Warning: runs of 2 workers will span nodes" in driver.stderr


def test_a_dry_run_estimates_for_the_cards_that_would_come(cloud, tiny, tmp_path):
    plan = result_of(*arguments(tiny, tmp_path, "--trials", 4, "--dry-run", space=SPACE))
    estimate = plan["estimate"]
    assert (estimate["measured_on"], estimate["counted_for"]) == (None, "A10G")
    assert estimate["seconds"] == 2 * estimate["seconds_per_run"]
    assert estimate["usd"] == pytest.approx(4 * estimate["seconds_per_run"] / 3600 * 1.006)
    assert cloud.is_empty()


def doctor(tiny, folder, *flags, status):
    done = raygge("doctor", *small(tiny, folder / "runs"), *flags, "--json", status=status)
    assert list(folder.iterdir()) == []
    return {check["name"]: check for check in json.loads(done.stdout)["checks"]}


def test_doctor_starts_a_worker_or_says_why_none_came(cloud, tiny, tmp_path):
    cloud.no_quota.touch()
    worker = doctor(tiny, tmp_path, "--start-worker", status=1)["worker"]
    assert worker["status"] == "failed"
    assert "The quota is 0" in worker["detail"]

    cloud.no_quota.unlink()
    cloud.gpus_work.touch()
    checks = doctor(tiny, tmp_path, "--start-worker", status=0)
    assert checks["worker"]["status"] == "ok"
    assert f"wrote to {tmp_path}" in checks["worker"]["detail"]
    assert checks["autoscaler"]["status"] == "warning"  # of the launch that failed


def test_doctor_fails_once_the_autoscaler_has_died(cloud, tiny, tmp_path):
    """This comes last, since nothing starts the autoscaler again."""
    (monitor,) = titled(cloud.head.descendants(), "autoscaler/v2/monitor.py")
    monitor.terminate()
    checks = doctor(tiny, tmp_path, status=1)
    assert checks["autoscaler"]["status"] == "failed"
    assert "is not running" in checks["autoscaler"]["detail"]
    assert "worker" not in checks
