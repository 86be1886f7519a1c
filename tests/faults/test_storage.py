"""Heads, disks and trackers that fail."""

import contextlib
import json
import os
import shutil
import subprocess
import time
import zipfile

import pytest

from raygge.storage import Location
from raygge.tracking.address import TrackerAddress
from raygge.tracking.server import serve
from tests.commands import free_port, mlflow_client, raygge_here, require, result_here
from tests.faults.sweeps import (
    arguments,
    assert_as_if_unbroken,
    assert_nowhere,
    start,
    start_without_ray,
    stored_trials,
    wait_at_the_gate,
)

pytestmark = pytest.mark.slow


def snapshot_trials(sweep, scratch):
    # If the driver replaces the object during this download, its size and bytes disagree. A
    # restore holds the lease, so it has no such race.
    with contextlib.suppress(OSError, zipfile.BadZipFile):
        (sweep / "snapshot.zip").download(scratch / "snapshot.zip")
        zipfile.ZipFile(scratch / "snapshot.zip").extractall(scratch)
        return stored_trials(scratch)
    return []


def test_a_new_head_carries_on_from_a_bucket(tiny, tmp_path, bucket, gate):
    storage = Location(bucket)
    (storage / "data" / tiny.path.name).upload(tiny.path)

    def command(out):
        given = arguments(tiny, tmp_path, "--trials", 5, "--storage", bucket, out=out)
        given[given.index("--data") + 1] = storage / "data"
        return given

    def finished():
        time.sleep(0.5)
        trials = snapshot_trials(storage / "sweep", tmp_path / "peek")
        return [trial for trial in trials if trial.state == "complete"]

    gate.let_one_through()
    with start(command("old head"), tmp_path) as driver:
        before = driver.wait_for(finished, "a finished trial in the snapshot")
    old = mlflow_client(f"sqlite:///{tmp_path}/peek/mlflow.db")
    old_ids = {run.info.run_id for run in old.search_runs(["1"])}
    shutil.rmtree(tmp_path / "old head")
    gate.open()

    done = raygge_here(*command("new head"), "--json")

    result = json.loads(done.stdout)
    assert_as_if_unbroken(result, tiny, trials=5)
    after = stored_trials(result["directory"])
    assert all(trial in after for trial in before)  # to the millisecond, so not trained again
    assert len(old_ids) > 1
    assert old_ids <= {result["run_id"], *(trial["run_id"] for trial in result["trials"])}
    client = mlflow_client(result["tracking_uri"])
    assert [found.path for found in client.list_artifacts(result["trials"][0]["run_id"])] == [
        "config.yaml"
    ]
    assert not (tmp_path / "old head").exists()
    assert len((storage / "sweep" / "checkpoints").names()) == 1
    assert_nowhere("s3-secret-hunter2", tmp_path, done.stdout, done.stderr)


def test_a_driver_on_another_head_is_refused_through_the_storage(tiny, tmp_path, gate):
    flags = ["--trials", 500, "--concurrency", 1, "--storage", tmp_path / "shared"]
    with start_without_ray(arguments(tiny, tmp_path, *flags, out="first"), tmp_path) as driver:
        driver.wait_for((tmp_path / "shared/sweep/driver.json").exists, "the first driver's lease")
        second = raygge_here(*arguments(tiny, tmp_path, *flags, out="second"), status=2)
        assert f"in use by process {driver.process.pid} on" in second.stderr
        assert driver.process.poll() is None


def test_training_goes_on_while_the_mlflow_server_is_down(tiny, tmp_path, isolated, gate):
    (backend := tmp_path / "server").mkdir()
    store, port = TrackerAddress.choose(None, backend), free_port()
    uri = f"http://ada:hunter2@127.0.0.1:{port}"
    command = arguments(tiny, tmp_path, "--trials", 4, "--tracking-uri", uri)
    with contextlib.ExitStack() as stack:
        with serve(store, port):
            driver = stack.enter_context(start_without_ray(command, tmp_path))
            wait_at_the_gate(driver, tmp_path / "runs", trials=1)
        gate.open()
        driver.wait_for(lambda: driver.stderr.count(": complete") == 4, "the trials to end")
        with serve(store, port):
            result = driver.result()
            assert result["tracking_uri"] == f"http://127.0.0.1:{port}"
            assert_as_if_unbroken(result, tiny, trials=4)
    assert "filled in later" in driver.stderr
    assert_nowhere("hunter2", tmp_path)


def test_a_sweep_rides_out_an_outage_of_its_storage(tiny, tmp_path, gate):
    shared, disk = tmp_path / "shared", tmp_path / "real disk"
    disk.mkdir()

    def point_at(target):
        (link := tmp_path / "link").symlink_to(target)
        link.replace(shared)

    point_at(disk)
    command = arguments(tiny, tmp_path, "--trials", 3, "--storage", shared)
    with start_without_ray(command, tmp_path) as driver:
        wait_at_the_gate(driver, shared, trials=1)
        point_at(os.devnull)  # Nothing can be read or made under it.
        gate.open()
        driver.wait_for(lambda: "will retry" in driver.stderr, "a run to meet it")
        point_at(disk)
        result = driver.result()
    assert_as_if_unbroken(result, tiny, trials=3)
    assert len(snapshot_trials(Location(str(shared / "sweep")), tmp_path / "peek")) == 3


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    mounted = subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=40m", "tmpfs", disk], capture_output=True
    )
    require(mounted.returncode == 0, "needs root, to mount a small disk")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_stops_the_sweep_and_spares_its_finished_trials(
    tiny, tmp_path, small_disk, gate
):
    command = arguments(tiny, tmp_path, "--trials", 4, "--concurrency", 1, out="disk")
    gate.let_one_through()
    with start_without_ray(command, tmp_path) as driver:
        driver.wait_for(lambda: "trial-0: complete" in driver.stderr, "a finished trial")
        wait_at_the_gate(driver, small_disk, trials=1)
        with (small_disk / "filler").open("wb", buffering=0) as filler:
            while driver.process.poll() is None:  # the sweep frees space as it goes
                try:
                    filler.write(bytes(1 << 20))
                except OSError:
                    gate.let_one_through()
                    time.sleep(0.01)
    assert driver.process.returncode == 1, driver.stderr
    assert "Traceback" not in driver.stderr
    assert "the disk is full" in driver.stderr.splitlines()[-1]
    (small_disk / "filler").unlink()
    gate.open()
    first = stored_trials(small_disk / "sweep")[0]
    assert first.state == "complete"

    result = result_here(*command)

    assert stored_trials(result["directory"])[0] == first
    assert_as_if_unbroken(result, tiny, trials=4)
