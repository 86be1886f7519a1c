import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import h5py
import pytest

from raygge import progress
from raygge.data import staging
from raygge.data.staging import DataSource, stage
from raygge.data.transfers import Download
from raygge.errors import InputError
from raygge.progress import from_workers
from raygge.storage import Location
from tests.data.samples import import_data, write_json


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("RAYGGE_CACHE", str(tmp_path / "cache"))
    staging._opened.cache_clear()
    return tmp_path / "cache"


def test_the_drivers_node_reads_the_store_in_place(tiny):
    assert stage(DataSource(tiny.fingerprint, str(tiny.path), "head"), "head").path == tiny.path


def test_trials_that_ask_at_once_share_one_copy(tiny, cache, monkeypatch):
    copies, download = [], Download.finish
    monkeypatch.setattr(Download, "finish", lambda *a: (copies.append(a), download(*a)))
    source = DataSource(tiny.fingerprint, str(tiny.path), "head")
    with ThreadPoolExecutor(4) as pool:
        staged = list(pool.map(lambda n: stage(source, f"worker {n}"), range(4)))
    assert len(copies) == 1
    assert {dataset.path for dataset in staged} == set(cache.rglob("*.h5"))
    assert staged[0].is_intact()


def test_a_corrupt_copy_is_passed_over_and_never_cached(tiny, tmp_path, cache):
    corrupt = tmp_path / "corrupt.h5"
    shutil.copy(tiny.path, corrupt)
    with h5py.File(corrupt, "r+") as file:
        file["images/features"][5, 5] += 1

    with pytest.raises(OSError, match="does not match the fingerprint"):
        stage(DataSource(tiny.fingerprint, str(corrupt), "head"), "worker")
    assert not list(cache.rglob("*.h5"))
    source = DataSource(tiny.fingerprint, str(tiny.path), "head", (Location(str(corrupt)),))
    assert stage(source, "worker").is_intact()


def test_a_path_keeps_the_options_of_its_bucket():
    bucket = Location.parse("s3://bucket/a?region=eu-west-1", "--storage")
    assert str(bucket / "my sweep") == "s3://bucket/a/my%20sweep?region=eu-west-1"


@pytest.mark.parametrize("uri", ["s3://key:hunter2@bucket/a", "s3://key:hunter2/x@bucket"])
def test_credentials_in_a_uri_are_refused_without_being_repeated(uri):
    with pytest.raises(InputError, match="must not hold credentials") as raised:
        Location.parse(uri, "--storage")
    assert "hunter2" not in str(raised.value)


def test_a_worker_gets_the_test_sets_that_the_driver_began_with(tiny, tmp_path, cache):
    data = shutil.copytree(tiny.path.parent, tmp_path / "data")
    ids = write_json(tmp_path / "ids.json", [q.id for q in tiny.questions("test")[:7]])
    source = DataSource.of(import_data(data, test_set=f"first={ids}"), "head")
    import_data(data, test_set=f"later={ids}")
    for node in ("head", "worker"):
        assert stage(source, node).sizes == tiny.sizes | {"test/first": 7}
    assert len(list(cache.rglob("*.h5"))) == 2


def test_a_workers_progress_is_picked_out_of_rays_output(tiny, capsys, caplog, monkeypatch):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", -1)
    stage(DataSource.of(tiny, "head"), "worker")
    written = capsys.readouterr().err.splitlines()
    with caplog.at_level("INFO", "raygge"), from_workers():
        for line in [*written, "another line"]:
            print(f"\x1b[36m(train pid=7)\x1b[0m {line}\x1b[32m [repeated 2x]", file=sys.stderr)
    said = caplog.messages
    assert said == [line.partition("] ")[2] for line in written]
    assert said[0].startswith(f"{socket.gethostname()}: Fetching the dataset")
    assert f"{said[0]}: 100%" in said
    assert "another line" in capsys.readouterr().err
