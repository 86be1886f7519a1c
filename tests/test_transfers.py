"""Transfers in blocks, between folders. `tests/faults/test_bucket_data.py` has a real bucket."""

import errno
import json
import os
import threading
import tracemalloc
from dataclasses import replace

import pytest

from raygge.data import transfers
from raygge.data.transfers import Download, find, is_uploaded, upload_parts
from raygge.errors import InputError
from raygge.storage import Location

BLOCK, STREAMS = 100, 4
SIZE = 20 * BLOCK + 7


@pytest.fixture(autouse=True)
def _small_blocks(monkeypatch):
    for name, value in {"BLOCK_BYTES": BLOCK, "STREAMS": STREAMS, "_PAUSES": (0, 0)}.items():
        monkeypatch.setattr(transfers, name, value)


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / "file").write_bytes(os.urandom(SIZE))
    return path


@pytest.fixture
def target(tmp_path):
    return Location(str(tmp_path / "storage" / "file"))


def ignore(amount):
    """Take progress, and show none."""


def download(file, before_read=ignore):
    found = find(Location(str(file)))

    def read(start, length):
        before_read(start)
        return found.read(start, length)

    return Download(replace(found, read=read), file.with_name("copy"), "file")


def cut_short(file, error=OSError):
    def lose_the_second_half(start):
        if start >= 10 * BLOCK:
            raise error("lost")

    with pytest.raises(error, match="lost"):
        download(file, lose_the_second_half).finish(ignore)


@pytest.mark.parametrize("size", [0, 1, BLOCK, SIZE])
def test_a_file_goes_there_and_back_with_each_byte_counted_once(file, target, size):
    os.truncate(file, size)
    sent, fetched = [], []
    index = upload_parts(file, target, sent.append)
    assert find(target) is None
    assert not is_uploaded(target, size)
    index.publish(target)
    assert is_uploaded(target, size)
    (copy := download(target.path)).finish(fetched.append)
    assert copy.file.read_bytes() == file.read_bytes()
    assert sum(sent) == sum(fetched) == size


def test_blocks_move_side_by_side_on_a_fixed_number_of_threads(file):
    os.truncate(file, 5 * STREAMS * BLOCK)
    together, threads = threading.Barrier(STREAMS, timeout=60), set()
    download(file, lambda _: (threads.add(threading.get_ident()), together.wait())).finish(ignore)
    assert len(threads) == STREAMS


def test_memory_does_not_grow_with_the_file(file, target, monkeypatch):
    monkeypatch.setattr(transfers, "BLOCK_BYTES", block := 1 << 18)
    file.write_bytes(os.urandom(100 * block))
    assert find(target) is None  # This loads pyarrow, which is not to be counted.
    tracemalloc.start()
    try:
        upload_parts(file, target, ignore).publish(target)
        download(target.path).finish(ignore)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 4 * STREAMS * block


def test_a_block_that_fails_twice_is_asked_for_again(file):
    failures = [OSError("reset")] * 2

    def fail(start):
        if start == BLOCK and failures:
            raise failures.pop()

    (copy := download(file, fail)).finish(ignore)
    assert copy.file.read_bytes() == file.read_bytes()
    assert not failures


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_download_goes_on_from_where_it_stopped(file, error):
    cut_short(file, error)
    asked = []
    (copy := download(file, asked.append)).finish(ignore)
    assert copy.file.read_bytes() == file.read_bytes()
    assert 11 <= len(asked) < 11 + STREAMS


def test_nothing_is_kept_of_a_file_that_was_replaced_between_two_attempts(file):
    cut_short(file)
    file.write_bytes(os.urandom(SIZE - 5 * BLOCK))
    (copy := download(file)).finish(ignore)
    assert copy.file.read_bytes() == file.read_bytes()


def test_a_file_that_changes_on_its_way_is_dropped_and_nothing_else(file):
    (theirs := file.with_name("copy") / "notes").parent.mkdir()
    theirs.touch()
    with pytest.raises(OSError, match="changed while it was being copied"):
        download(file, lambda start: os.utime(file, ns=(1, 1))).finish(ignore)
    assert list(theirs.parent.iterdir()) == [theirs]


def test_a_disk_without_room_is_refused_before_anything_moves(file, target, monkeypatch):
    monkeypatch.setattr(transfers, "free_bytes", lambda path: SIZE - 1)
    for move in (download(file).finish, lambda advance: upload_parts(file, target, advance)):
        with pytest.raises(OSError, match="to a larger disk") as raised:
            move(ignore)
        assert raised.value.errno == errno.ENOSPC
    assert list(file.parent.iterdir()) == [file]


def test_an_upload_sends_only_the_parts_that_are_missing(file, target, monkeypatch):
    (index := upload_parts(file, target, ignore)).publish(target)
    (target.followed_by(".parts") / index.parts[3]).delete()
    assert not is_uploaded(target, SIZE)
    written, write = [], Location.write
    monkeypatch.setattr(Location, "write", lambda *a: (written.append(a[0].name), write(*a)))
    assert upload_parts(file, target, ignore) == index
    assert written == [index.parts[3]]


def test_a_whole_file_from_an_earlier_release_counts_as_uploaded(file):
    assert is_uploaded(Location(str(file)), SIZE)
    assert not is_uploaded(Location(str(file)), SIZE + 1)


def write_parts(target, **changes):
    """Write version 1 of the format by hand. Later releases must still read it."""
    folder, parts = target.followed_by(".parts"), {"a" * 32: b"abc", "b" * 32: b"de"}
    for name, content in parts.items():
        (folder / name).write(content)
    index = {"format_version": 1, "size": 5, "part_bytes": 3, "parts": list(parts)}
    (folder / "index.json").write(json.dumps(index | changes).encode())


def test_the_first_format_of_parts_is_read_and_a_later_one_refused(target):
    write_parts(target)
    assert find(target).read(1, 10) == b"bcde"
    write_parts(target, format_version=2)
    with pytest.raises(InputError, match="Upgrade raygge"):
        is_uploaded(target, 5)


@pytest.mark.parametrize("damage", [{"size": 50}, {"part_bytes": 0}, {"parts": ["../x", "y"]}])
def test_a_damaged_index_is_not_followed_and_asks_for_a_new_upload(target, damage):
    write_parts(target, **damage)
    with pytest.raises(OSError, match="is damaged"):
        find(target)
    assert not is_uploaded(target, 5)
