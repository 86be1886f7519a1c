"""What is read from the autoscaler's process and log, and what a waiting user is told."""

import contextlib
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from ray.autoscaler.v2 import schema, sdk

from raygge.cluster import autoscaler
from raygge.cluster.autoscaler import Autoscaler, Wait

CRASH = """Traceback (most recent call last):
  File "monitor.py", line 1, in run
    launch()
KeyError: 'image'
"""


def record(message, level="INFO", age=0):
    stamp = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(time.time() - age))
    return f"{stamp},123\t{level} node_provider.py:478 -- {message}\n"


@contextlib.contextmanager
def monitor(logs, *flags):
    """A process with the command line of Ray's autoscaler."""
    command = [sys.executable, "-c", "print(flush=True); input()", "v2/monitor.py"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, f"--logs-dir={logs}", *flags], **pipes) as process:
        process.stdout.readline()
        try:
            yield
        finally:
            process.kill()


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (record("Launched 1 nodes of type gpu.") + record("Dropping a field", "WARNING"), None),
        (record("Failed to launch 1 nodes: no quota", age=4000), None),
        (
            record("Failed to launch 1 nodes: no quota.") + record("Adding 1 node(s)"),
            "Failed to launch 1 nodes: no quota",
        ),
        (
            "half a line\n" + record("Ray installation failed on instance i-1: 'image'"),
            "Ray installation failed on instance i-1: 'image'",
        ),
        (record(f"Error in monitor loop\n{CRASH}", "ERROR"), "KeyError: 'image'"),
    ],
)
def test_the_newest_recent_failure_is_found(tmp_path, log, expected):
    (tmp_path / "monitor.log").write_text(log)
    with monitor(tmp_path, "--autoscaling-config=cluster.yaml"):
        found = autoscaler.inspect(tmp_path, seconds=600)
    assert (found.failure, found.outage) == (expected, None)


def test_one_that_only_watches_or_has_crashed_is_an_outage(tmp_path):
    with monitor(tmp_path):
        assert "without --autoscaling-config" in autoscaler.inspect(tmp_path, 600).outage
    (tmp_path / "monitor.err").write_text(CRASH)
    with monitor(tmp_path / "another cluster", "--autoscaling-config=cluster.yaml"):
        outage = autoscaler.inspect(tmp_path, 600).outage
    assert "is not running" in outage
    assert "KeyError: 'image'" in outage


@pytest.fixture
def cluster(monkeypatch, said):
    """Work waits on it, with a sound autoscaler. `told_in` lets time pass, and returns the news."""
    cluster = SimpleNamespace(status=schema.ClusterStatus(), now=0)
    cluster.status.resource_demands.placement_group_demand.append("a trial")
    cluster.autoscaler = Autoscaler(Path("logs"), is_running=True, has_config=True, failure=None)
    monkeypatch.setattr("ray.get_runtime_context", lambda: SimpleNamespace(gcs_address="here"))
    monkeypatch.setattr(sdk, "get_cluster_status", lambda address: cluster.status)
    monkeypatch.setattr(autoscaler, "ask", lambda seconds: cluster.autoscaler)
    wait = Wait(clock=lambda: cluster.now)

    def told_in(seconds):
        said.clear()
        for _ in range(seconds // 5):
            cluster.now += 5
            wait.poll()
        return list(said)

    cluster.told_in = told_in
    return cluster


@pytest.mark.parametrize(
    ("is_running", "has_config", "failure", "expected"),
    [
        (True, True, "no quota", "reports: no quota"),
        (False, False, None, "autoscaler is not running"),
        (True, False, None, "has no autoscaler"),
        (True, True, None, "none is starting"),
    ],
)
def test_a_wait_is_explained_within_a_minute_and_seldom_again(
    cluster, is_running, has_config, failure, expected
):
    cluster.autoscaler = Autoscaler(Path("logs"), is_running, has_config, failure)
    (line,) = cluster.told_in(60)
    assert expected in line
    assert cluster.told_in(500) == []
    assert cluster.told_in(100) == [line]


def test_a_new_reason_is_told_at_once_and_a_new_attempt_is_not(cluster):
    cluster.status.pending_nodes.append("a node")
    assert "is starting nodes" in cluster.told_in(60)[0]
    for instance, lines in (("i-0a1", 1), ("i-77b", 0)):
        cluster.autoscaler = Autoscaler(Path("logs"), True, True, f"set-up failed on {instance}")
        assert len(cluster.told_in(5)) == lines


def test_a_launch_that_only_the_status_knows_of_is_told(cluster):
    failed = SimpleNamespace(failed_ts_s=time.time() + 3600, details="no answer in 3 attempts")
    cluster.status.failed_launches.append(failed)
    assert "no answer in 3 attempts" in cluster.told_in(10)[0]


def test_a_short_wait_or_none_is_not_mentioned(cluster):
    assert cluster.told_in(20) == []
    cluster.status.resource_demands.placement_group_demand.clear()
    assert cluster.told_in(600) == []
