"""Moves a large file in blocks: side by side, in bounded memory, and on from where it stopped.

pyarrow can neither resume nor abort a multipart upload. So an upload is a folder of whole objects,
each named after its content, and an index that is written last makes them a file.
"""

import contextlib
import errno
import hashlib
import json
import math
import re
import shutil
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass
from pathlib import Path

from rich.filesize import decimal

from raygge.errors import is_disk_full
from raygge.files import check_format, digest
from raygge.progress import Advance
from raygge.storage import Location

FORMAT_VERSION = 1
BLOCK_BYTES = 8 << 20
STREAMS = 16
"""How many blocks are on their way, and so in memory, at once."""
_PAUSES = (1, 4)
"""The seconds to wait before each further attempt at a block."""
_PART_NAME = re.compile(r"[0-9a-f]{32}")


@dataclass(frozen=True)
class FoundFile:
    """A file as it was found, whether it is stored whole or in parts."""

    location: Location
    size: int
    version: str
    """A value that changes whenever the file does."""
    read: Callable[[int, int], bytes]
    """Takes an offset and a length. Any thread may call it."""


@dataclass(frozen=True)
class Index:
    """The parts that make a file. All but the last have `part_bytes`."""

    size: int
    part_bytes: int
    parts: list[str]

    def publish(self, target: Location) -> None:
        """Make the parts appear as the file at `target`."""
        content = {"format_version": FORMAT_VERSION, **asdict(self)}
        (_parts_of(target) / "index.json").write(json.dumps(content).encode())


def find(location: Location) -> FoundFile | None:
    """Return the file at `location`, or None if there is none."""
    if index := _index_of(location):
        return _in_parts(location, index)
    try:
        found = location.path.stat() if location.path else None
        stream = location.open()
    except FileNotFoundError:
        return None
    if found:
        version = [str(found.st_mtime_ns), str(found.st_ctime_ns)]
    else:
        about = stream.metadata()
        version = [str(about.get(key)) for key in ("ETag", "generation")]  # S3's, and Google's
    size = stream.size()
    return FoundFile(
        location, size, digest([size, version], 32), lambda at, length: stream.read_at(length, at)
    )


class Download:
    """A copy of `source` that grows in `folder`. Only one may use that folder at a time.

    A journal holds the source's version and then a byte for each block, which is set once the block
    is written. After a power cut it may claim too much, so check the finished `file`.
    """

    def __init__(self, source: FoundFile, folder: Path, name: str) -> None:
        self._source, self._folder = source, folder
        self.file, self._journal = folder / name, folder / "journal"
        self._heading = digest([str(source.location), source.version, BLOCK_BYTES], 32).encode()
        journal = self._journal.read_bytes() if self._journal.exists() else b""
        if not (journal.startswith(self._heading) and self.file.exists()):
            self.discard()
            journal = b""
        done = {n for n, mark in enumerate(journal[len(self._heading) :]) if mark}
        self._missing = [n for n in range(math.ceil(source.size / BLOCK_BYTES)) if n not in done]
        self.missing_bytes = sum(map(self._length, self._missing))
        self.resumes = bool(done)

    def finish(self, advance: Advance) -> None:
        """Fetch what is missing. After an error or an interruption, what has arrived is kept."""
        source = self._source
        _require_room(self._folder, self.missing_bytes, "Free some, or set RAYGGE_CACHE")
        self._folder.mkdir(parents=True, exist_ok=True)
        if not self.resumes:
            self.file.touch()
            self._journal.write_bytes(self._heading)

        def fetch(number: int) -> int:
            start, length = number * BLOCK_BYTES, self._length(number)
            block = source.read(start, length)
            if len(block) != length:
                raise OSError(f"{source.location} was cut short while it was being copied")
            _write_at(self.file, start, block)
            _write_at(self._journal, len(self._heading) + number, b"\1")
            return length

        _side_by_side(fetch, self._missing, advance)
        now = find(source.location)
        if now and now.version != source.version:
            self.discard()
            raise OSError(f"{source.location} changed while it was being copied")

    def discard(self) -> None:
        """Remove what this download wrote, and its folder unless that holds anything else."""
        for path in (self._journal, self.file):
            path.unlink(missing_ok=True)
        with contextlib.suppress(OSError):
            self._folder.rmdir()

    def _length(self, number: int) -> int:
        return min(BLOCK_BYTES, self._source.size - number * BLOCK_BYTES)


def is_uploaded(target: Location, size: int) -> bool:
    """Return whether `target` has every one of its parts, or else is one file of this size."""
    try:
        index = _index_of(target)
    except _DamagedIndexError:
        return False
    return set(index.parts) <= set(_parts_of(target).names()) if index else target.size() == size


def upload_parts(source: Path, target: Location, advance: Advance) -> Index:
    """Send the parts that `target` lacks. Publish the index only if `source` stood still."""
    folder, size = _parts_of(target), source.stat().st_size
    present = set(filter(_PART_NAME.fullmatch, folder.names()))
    if folder.path:
        need = size - len(present) * BLOCK_BYTES
        _require_room(folder.path, need, "Free some, or point --storage")
    parts = [""] * math.ceil(size / BLOCK_BYTES)

    def send(number: int) -> int:
        with source.open("rb") as file:
            file.seek(number * BLOCK_BYTES)
            block = file.read(BLOCK_BYTES)
        parts[number] = hashlib.sha256(block).hexdigest()[:32]
        if parts[number] not in present:
            (folder / parts[number]).write(block)
        return len(block)

    _side_by_side(send, range(len(parts)), advance)
    return Index(size, BLOCK_BYTES, parts)


def free_bytes(path: Path) -> int:
    """Return the free space on the disk where `path` is, or would be."""
    return shutil.disk_usage(next(p for p in (path, *path.parents) if p.exists())).free


class _DamagedIndexError(OSError):
    """An index cannot be understood. Uploading again replaces it."""


def _parts_of(location: Location) -> Location:
    return location.followed_by(".parts")


def _index_of(location: Location) -> Index | None:
    file = _parts_of(location) / "index.json"
    content = file.read()
    if content is None:
        return None
    damaged = _DamagedIndexError(f"{file} is damaged")
    try:
        fields = dict(json.loads(content))
        version = int(fields.pop("format_version"))
    except (ValueError, TypeError, KeyError):
        raise damaged from None
    check_format(file, version, FORMAT_VERSION)
    with contextlib.suppress(TypeError, ZeroDivisionError):
        index = Index(**fields)
        is_complete = len(index.parts) == math.ceil(index.size / index.part_bytes)
        if is_complete and all(map(_PART_NAME.fullmatch, index.parts)):
            return index
    raise damaged


def _in_parts(location: Location, index: Index) -> FoundFile:
    def read(start: int, length: int) -> bytes:
        pieces, end = [], min(start + length, index.size)
        while start < end:
            number, within = divmod(start, index.part_bytes)
            wanted = min(end - start, index.part_bytes - within)
            with (_parts_of(location) / index.parts[number]).open() as stream:
                pieces.append(stream.read_at(wanted, within))
            start += wanted
        return b"".join(pieces)

    return FoundFile(location, index.size, digest(asdict(index), 32), read)


def _side_by_side(move: Callable[[int], int], blocks: Iterable[int], advance: Advance) -> None:
    """Move each block. An error or Ctrl-C lets those under way finish, and starts no other."""
    stopped = threading.Event()

    def persist(number: int) -> int:
        pauses = list(_PAUSES)
        while not stopped.is_set():
            try:
                return move(number)
            except OSError as error:
                if not pauses or is_disk_full(error) or isinstance(error, FileNotFoundError):
                    stopped.set()
                    raise
                stopped.wait(pauses.pop(0))
        return 0

    with ThreadPoolExecutor(STREAMS) as threads:
        try:
            for future in as_completed([threads.submit(persist, number) for number in blocks]):
                advance(future.result())
        finally:
            stopped.set()


def _write_at(path: Path, offset: int, content: bytes) -> None:
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(content)


def _require_room(folder: Path, need: int, cure: str) -> None:
    if (free := free_bytes(folder)) < need:
        raise OSError(
            errno.ENOSPC,
            f"the copy needs {decimal(need)} in {folder}, where {decimal(free)} is free. "
            f"{cure} to a larger disk",
        )
