"""Uploads to a real S3-compatible server that are cut short, and deletions there."""

import errno
import gc
import io
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from raygge.data.staging import open_data
from raygge.storage import Location
from tests.data.samples import import_data, write_json
from tests.support import ROOT

pytestmark = pytest.mark.slow

MB = 1 << 20


@pytest.fixture
def folder(bucket, tmp_path):
    return Location(bucket) / tmp_path.name


@pytest.fixture
def ctrl_c():
    """A shell starts its background jobs with SIGINT ignored."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, earlier)


def sparse(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def python(script, *arguments):
    command = [sys.executable, "-c", script, *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)


def fail():
    raise OSError(errno.EIO, "Input/output error")


@pytest.mark.parametrize(("earlier", "after"), [(None, 0), (b"good", 40 * MB)])
@pytest.mark.parametrize("fault", ["read error", "Ctrl-C", "file cut"])
def test_an_upload_that_is_cut_short_changes_nothing(
    folder, tmp_path, monkeypatch, ctrl_c, fault, after, earlier
):
    source, target = sparse(tmp_path / "source", 80 * MB), folder / "model"
    strike, error = {
        "read error": (fail, OSError),
        "Ctrl-C": (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt),
        "file cut": (lambda: os.truncate(source, 70 * MB), OSError),
    }[fault]

    class Faulty(io.FileIO):
        def read(self, size):
            if self.tell() >= after:
                strike()
            return super().read(size)

    if earlier:
        target.write(earlier)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "open", lambda path, mode: Faulty(path))
        with pytest.raises(error):
            target.upload(source)
    gc.collect()
    assert target.size() == (earlier and len(earlier))
    assert target.read() == earlier
    assert folder.names() == (["model"] if earlier else [])
    target.upload(source)
    assert target.size() == source.stat().st_size


INTERRUPTED = """
import os, signal, sys, time
from pathlib import Path
from raygge import storage

class Interrupted:
    def __init__(self, system):
        self.system = system

    def open_output_stream(self, *arguments, **options):
        stream = self.system.open_output_stream(*arguments, **options)
        os.kill(os.getpid(), signal.SIGINT)
        time.sleep(0.1)
        return stream

signal.signal(signal.SIGINT, signal.default_int_handler)
real = storage._file_system
storage._file_system = lambda bucket: Interrupted(real(bucket))
target = storage.Location(sys.argv[1])
target.upload(Path(sys.executable)) if sys.argv[2] == "upload" else target.write(b"new")
"""


@pytest.mark.parametrize("method", ["upload", "write"])
def test_ctrl_c_as_the_stream_opens_commits_nothing_even_at_exit(folder, method):
    (folder / "model").write(b"good")
    ended = python(INTERRUPTED, folder / "model", method)
    assert ended.returncode == -signal.SIGINT
    assert ended.stderr.endswith("KeyboardInterrupt\n")
    assert (folder / "model").read() == b"good"


MEASURED = """
import sys, psutil, threading, time
from pathlib import Path
from raygge.storage import Location

target, process = Location(sys.argv[1]), psutil.Process()
target.write(b"warm")
before = peak = process.memory_info().rss
(upload := threading.Thread(target=target.upload, args=[Path(sys.argv[2])])).start()
while upload.is_alive():
    peak = max(peak, process.memory_info().rss)
    time.sleep(0.01)
print(peak - before)
"""


def test_memory_does_not_grow_with_the_file(folder, tmp_path):
    source = sparse(tmp_path / "source", 800 * MB)
    growth = int(python(MEASURED, folder / "large", source).stdout)
    assert (folder / "large").size() == 800 * MB
    (folder / "large").delete()
    assert growth < 250 * MB


@pytest.mark.parametrize("size", [0, 5, 33 * MB + 1])
def test_what_is_sent_arrives_unchanged(folder, tmp_path, size):
    (tmp_path / "source").write_bytes(content := os.urandom(size))
    (folder / "uploaded.gz").upload(tmp_path / "source")
    (folder / "written.gz").write(content)
    assert folder.names() == ["uploaded.gz", "written.gz"]
    assert all((folder / name).read() == content for name in folder.names())


def test_deleting_takes_one_file_or_one_empty_folder(folder):
    run = folder / "run"
    for name in ("ours", "theirs"):
        (run / name).write(b"x")
    run.delete()
    for _ in range(2):
        (run / "ours").delete()
    (run / "theirs").delete_if_empty()
    run.delete_if_empty()
    assert run.names() == ["theirs"]
    (run / "theirs").delete()
    for _ in range(2):
        run.delete_if_empty()
    assert folder.names() == []


def test_a_buckets_dataset_has_only_the_test_sets_made_for_it(folder, tiny, tmp_path):
    Location(str(tmp_path / "dataset.h5")).upload(tiny.path)
    ids = write_json(tmp_path / "ids.json", [tiny.questions("test")[0].id])
    own = import_data(tmp_path, test_set=f"own={ids}").test_sets["own"]
    (folder / "dataset.h5").upload(tiny.path)
    for name, path in {"own": own.path, "other": tiny.path}.items():
        (folder / "test_sets" / name / "dataset.h5").upload(path)
    assert list(open_data(str(folder)).test_sets) == ["own"]
