"""Which cluster is joined, and which folder and cores a private one gets."""

import os
import socket
import stat
import tempfile
from pathlib import Path

import pytest
import ray

from raygge.cli import run
from raygge.cluster.connection import connect, find_cluster
from tests.commands import small


@pytest.fixture
def folder_at_start(monkeypatch):
    """Ray is not started. This returns the folder that it would have had, and that one's mode."""
    seen = []

    def init(*arguments, **options):
        folder = Path(os.environ["RAY_TMPDIR"])
        (folder / "ray").mkdir()
        seen.append((folder, stat.S_IMODE(folder.stat().st_mode)))

    monkeypatch.setattr(ray, "init", init)
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    return seen.pop


def test_an_embedded_cluster_gets_a_short_private_folder(monkeypatch, tmp_path, folder_at_start):
    (long := tmp_path / ("long" * 20)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    monkeypatch.delenv("RAY_TMPDIR")
    with connect(None):
        folder, mode = folder_at_start()
    longest = folder / "ray/session_2026-12-26_19-34-56_195601_4194304/sockets/plasma_store"
    assert len(str(longest)) <= 103
    assert mode == 0o700
    assert not folder.exists()
    assert "RAY_TMPDIR" not in os.environ


def test_a_folder_that_the_user_chose_is_used_and_kept(monkeypatch, tmp_path, folder_at_start):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    with connect(None):
        assert folder_at_start()[0] == tmp_path
    assert (tmp_path / "ray").exists()


@pytest.mark.parametrize(("quota", "expected"), [(64, 3), (2, 2)])
def test_a_private_cluster_has_only_the_cores_that_it_may_use(monkeypatch, quota, expected):
    given = {}
    monkeypatch.setattr(ray, "init", lambda address, **options: given.update(options))
    monkeypatch.setattr(ray, "shutdown", lambda: None)
    monkeypatch.setattr("ray._private.utils.get_num_cpus", lambda: quota)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {1, 4, 5}, raising=False)
    with connect(None):
        assert given["num_cpus"] == expected


def test_another_users_cluster_is_joined_only_on_request(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray").mkdir()
    with socket.create_server(("127.0.0.1", 0)) as head:
        address = f"127.0.0.1:{head.getsockname()[1]}"
        (tmp_path / "ray/ray_current_cluster").write_text(address)
        assert find_cluster(None) == address
        monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
        assert find_cluster(None) is None
        assert find_cluster("auto") == address


def test_on_a_head_nothing_trains_without_the_cluster(monkeypatch, tmp_path, tiny, capsys):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: aws}")
    for command in (["train", "--method=gge"], ["tune", "--space=gge"]):
        assert run([*command, *small(tiny, tmp_path / "runs")]) == 2
        assert "its Ray is not running" in capsys.readouterr().err
    assert find_cluster("local") is None
