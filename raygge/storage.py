"""A file or folder on a local disk, a shared mount or a bucket."""

import contextlib
import ctypes
import errno
import functools
import os
import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO
from urllib.parse import quote, unquote, urlsplit

from raygge.errors import InputError
from raygge.files import atomic

_BLOCK_BYTES = 8 << 20
_READ_ATTEMPTS = 10
_UPLOAD_BYTES = 30 << 20
"""How much of an upload is on its way at once. pyarrow sends this as three parts side by side."""


@dataclass(frozen=True)
class Location:
    """Every method raises `OSError` when the storage fails. Writes are whole or absent."""

    uri: str
    """An absolute path, or a URI that pyarrow knows, such as `s3://bucket/prefix`."""

    @classmethod
    def parse(cls, text: str, flag: str) -> "Location":
        if "://" not in text:
            return cls(str(Path(text).expanduser().absolute()))
        parts = urlsplit(text)
        if parts.scheme == "file":
            return cls(unquote(parts.path))
        if "@" in text.partition("?")[0]:
            # The location is sent to workers and written to logs.
            raise InputError(
                f"{flag} must not hold credentials. Give each node a role, or set "
                "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY there."
            )
        if parts.scheme not in ("s3", "gs") or not parts.netloc:
            raise InputError(
                f"{flag} {text!r}: give a folder, s3://BUCKET/PREFIX or gs://BUCKET/PREFIX."
            )
        return cls(text)

    def __str__(self) -> str:
        return self.uri

    def __truediv__(self, name: str) -> "Location":
        if self.path:
            return Location(str(self.path / name))
        parts = urlsplit(self.uri)
        return Location(parts._replace(path=f"{parts.path.rstrip('/')}/{quote(name)}").geturl())

    def followed_by(self, suffix: str) -> "Location":
        """Return the neighbour whose name is this one's followed by `suffix`."""
        if self.path:
            return Location(self.uri + suffix)
        parts = urlsplit(self.uri)
        return Location(parts._replace(path=parts.path.rstrip("/") + quote(suffix)).geturl())

    @property
    def path(self) -> Path | None:
        """The local path, or None for a bucket."""
        return Path(self.uri) if Path(self.uri).is_absolute() else None

    @property
    def name(self) -> str:
        """The last part of the path."""
        return self.path.name if self.path else self._resolve()[1].rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        if self.path:
            return Location(str(self.path.parent))
        parts = urlsplit(self.uri)
        return Location(parts._replace(path=parts.path.rstrip("/").rpartition("/")[0]).geturl())

    def size(self) -> int | None:
        """Return the bytes of a file, or None if there is no file."""
        system, path = self._resolve()
        size: int | None = system.get_file_info(path).size
        return size

    def names(self) -> list[str]:
        """Return what a folder holds, which is nothing if it is absent."""
        from pyarrow.fs import FileSelector

        system, path = self._resolve()
        found = system.get_file_info(FileSelector(path, allow_not_found=True))
        return sorted(info.base_name for info in found)

    def open(self) -> Any:
        """Return a seekable binary stream."""
        system, path = self._resolve()
        return system.open_input_file(path)

    def read(self, is_whole: Callable[[bytes], bool] = lambda content: False) -> bytes | None:
        """Return a file's content, or None if there is no file.

        A bucket is asked for the size and then for that many bytes, so an object that is replaced
        in between comes cut short. It is read again, unless `is_whole` accepts the content.
        """
        for _ in range(_READ_ATTEMPTS):
            try:
                with self.open() as stream:
                    version, content = _version(stream), bytes(stream.read())
                if self.path or is_whole(content):
                    return content
                with self.open() as stream:
                    if _version(stream) == version:
                        return content
            except FileNotFoundError:
                return None
        raise OSError(f"{self} was replaced each time that it was read")

    def write(self, content: bytes) -> None:
        starts = range(0, len(content), _UPLOAD_BYTES)
        self._put(content[start : start + _UPLOAD_BYTES] for start in starts)

    def upload(self, source: Path) -> None:
        with source.open("rb") as file:
            self._put(_blocks(file))

    def download(self, target: Path) -> None:
        with self.open() as stream, atomic(target) as partial, partial.open("wb") as file:
            shutil.copyfileobj(stream, file, _BLOCK_BYTES)

    def delete(self) -> None:
        """Remove one file, if it is there. A folder is left as it is."""
        system, path = self._resolve()
        with contextlib.suppress(FileNotFoundError):
            if system.get_file_info(path).is_file:
                system.delete_file(path)

    def delete_if_empty(self) -> None:
        """Remove a folder, or a bucket's marker for one, if it is there and holds nothing."""
        from pyarrow.fs import FileType

        if self.path:
            try:
                self.path.rmdir()
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ENOTDIR, errno.ENOTEMPTY, errno.EEXIST):
                    raise
            return
        system, path = self._resolve()
        is_folder = "/" in path and system.get_file_info(path).type == FileType.Directory
        if is_folder and not self.names():
            with contextlib.suppress(FileNotFoundError):
                system.delete_dir(path)

    def _put(self, blocks: Iterable[bytes]) -> None:
        if self.path:
            with atomic(self.path) as partial, partial.open("wb") as file:
                file.writelines(blocks)
            return
        with _whole_object(*self._resolve()) as stream:
            for block in blocks:
                try:
                    stream.write(block)
                finally:
                    stream.flush()  # pyarrow would queue parts in memory without limit

    def _resolve(self) -> tuple[Any, str]:
        if self.path:
            return _file_system(None), self.uri
        parts = urlsplit(self.uri)
        bucket = parts._replace(path="").geturl()
        return _file_system(bucket), parts.netloc + unquote(parts.path).rstrip("/")


def _version(stream: Any) -> list[object]:
    about = stream.metadata()
    return [stream.size(), about.get("ETag"), about.get("generation")]  # S3's, and Google's


def _blocks(file: BinaryIO) -> Iterator[bytes]:
    """Yield a file's content, and fail at its end if it was written to meanwhile."""
    before = os.fstat(file.fileno())
    while block := file.read(_UPLOAD_BYTES):
        yield block
    after = os.fstat(file.fileno())
    if (before.st_size, before.st_mtime_ns) != (after.st_size, after.st_mtime_ns):
        raise OSError(f"{file.name} changed while it was being copied")


@contextlib.contextmanager
def _whole_object(system: Any, path: str) -> Iterator[Any]:
    """Yield a stream to a bucket, whose object appears only if the block succeeds.

    A bucket shows an upload once it is completed. pyarrow cannot abort one, and completes it when
    the stream is closed or freed, even at exit. So the stream gets a reference that nothing owns,
    which is given up only after success. Renaming a temporary object instead would stop at 5 GB.
    """

    def open_for_good() -> Any:
        stream = system.open_output_stream(path, compression=None)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
        return stream

    # Ctrl-C strikes only the main thread, where it could come between those two steps.
    with ThreadPoolExecutor(1) as thread:
        stream = thread.submit(open_for_good).result()
    yield stream
    stream.close()
    ctypes.pythonapi.Py_DecRef(ctypes.py_object(stream))


@functools.cache
def _file_system(bucket: str | None) -> Any:
    from pyarrow import ArrowException, fs

    try:
        return fs.FileSystem.from_uri(bucket)[0] if bucket else fs.LocalFileSystem()
    except ArrowException as error:
        raise OSError(f"cannot open {bucket}: {error}") from None
