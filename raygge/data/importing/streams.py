"""A file opens in the same way whether it is plain, gzipped or in a zip."""

import contextlib
import gzip
import io
import os
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, cast

from raygge.errors import InputError
from raygge.files import decode, not_text, open_text

SIZE_LIMIT = 3 * 10**9
"""The most bytes that a file may unpack to if it is read whole. VQA's largest has 0.4 billion."""
_ANY_PACKING, _TIGHTEST_PACKING = 10**8, 500
_LONGEST_LINE = 10**8


@dataclass(frozen=True)
class File:
    path: Path
    member: str | None = None
    """If `path` is a zip, this is the name of the file inside it."""

    def __str__(self) -> str:
        return str(self.path / self.member if self.member else self.path)

    @property
    def name(self) -> str:
        return Path(self.member or self.path).name

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with contextlib.ExitStack() as stack:
                stream: IO[bytes] = stack.enter_context(self.path.open("rb", buffering=1 << 20))
                if self.member:
                    stream = stack.enter_context(self._unzip(stream, self.member))
                if _peek(stream, 2) == b"\x1f\x8b":
                    stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise InputError(f"{self} is damaged or cut short ({error}). Copy it again.") from None
        except OSError as error:
            raise InputError(f"cannot read {self}: {error.strerror}.") from None

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def read(self) -> bytes:
        """Return the whole content. One that is too large is refused before any of it is held."""
        with self.open() as stream:
            if isinstance(stream, gzip.GzipFile):
                # The size at the end of a gzip file is only that of its last part, modulo 4 GiB.
                while stream.read(1 << 20):
                    self._check_packing(stream.tell(), cast(IO[bytes], stream.fileobj).tell())
                stream.seek(0)
            else:
                self._check_packing(self.size() or 0, self.path.stat().st_size)
            return stream.read()

    def read_text(self) -> str:
        try:
            return decode(self.read(), self)
        except MemoryError:
            raise InputError(f"{self} does not fit in memory. Split it into parts.") from None

    @contextlib.contextmanager
    def lines(self) -> Iterator[Iterator[bytes]]:
        """Yield the lines as UTF-8, with their ends. A large file is never held whole."""
        with self.open() as stream:
            head, text = self.head(1 << 16), open_text(stream)
            # Such a file is already in the wanted form, and features run to tens of gigabytes.
            if text.encoding == "utf-8" and (b"\n" in head or b"\r" not in head):
                yield self._bounded(stream.readline)
                return
            try:
                yield self._bounded(lambda size: text.readline(size).encode())
            except UnicodeDecodeError as error:
                raise not_text(self, error) from None

    def size(self) -> int | None:
        """Return how many bytes reading will give, or None if only reading can tell."""
        if self.member:
            with zipfile.ZipFile(self.path) as archive:
                return archive.getinfo(self.member).file_size
        with self.path.open("rb") as stream:
            return None if stream.read(2) == b"\x1f\x8b" else self.path.stat().st_size

    def _check_packing(self, size: int, packed: int) -> None:
        """Unpacking up to the limit takes seconds, so a file that is all padding ends sooner."""
        check_size(self, size)
        if size > max(_ANY_PACKING, _TIGHTEST_PACKING * packed):
            raise InputError(
                f"{self} unpacks to over {_TIGHTEST_PACKING} times its size, which no real data "
                f"does. If it is the right file and has under {SIZE_LIMIT / 1e9:g} GB, unpack it."
            )

    def _bounded(self, read_line: Callable[[int], bytes]) -> Iterator[bytes]:
        while line := read_line(_LONGEST_LINE):
            if len(line) >= _LONGEST_LINE:
                raise InputError(
                    f"{self} has a line of over {_LONGEST_LINE / 1e6:g} MB, which is no row of "
                    "features or of word vectors. Check that it is the right file."
                )
            yield line

    def _unzip(self, stream: IO[bytes], member: str) -> IO[bytes]:
        try:
            with zipfile.ZipFile(stream) as archive:
                # A member's own readline works through a long line 512 bytes at a time.
                return io.BufferedReader(cast(io.RawIOBase, archive.open(member)), 1 << 20)
        except (RuntimeError, NotImplementedError) as error:
            raise InputError(f"cannot unpack {self} ({error}). Unzip it first.") from None


def check_size(file: File, size: int) -> None:
    if size > SIZE_LIMIT:
        raise InputError(
            f"{file} unpacks to more than {SIZE_LIMIT / 1e9:g} GB, which is the limit for one "
            "file. If it really holds so many questions, split it into several."
        )


def files_at(path: Path) -> list[File]:
    """Return the file itself, the files of a zip, or the one that `archive.zip/member` names."""
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    file = File(archive or path)
    if file.head(4) != b"PK\x03\x04":
        names = []
    else:
        with file.open() as stream:
            names = zipfile.ZipFile(stream).namelist()
    if archive:
        member = path.relative_to(archive).as_posix()
        if member not in names:
            raise InputError(f"cannot read {path}: {archive} holds no such file.")
        return [File(archive, member)]
    if "[Content_Types].xml" in names or "mimetype" in names:
        raise InputError(f"{path} is a spreadsheet or a document. Save it as CSV.")
    members = [name for name in sorted(names) if not name.endswith("/") and not _is_hidden(name)]
    return [File(path, member) for member in members] or [file]


def files_under(folder: Path) -> list[Path]:
    """Return the files at any depth, through linked folders too."""
    found, visited = [], set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if os.path.realpath(parent) in visited:
            folders.clear()
            continue
        visited.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        found += [Path(parent, name) for name in sorted(names) if not _is_hidden(name)]
    return found


def _is_hidden(relative_path: str) -> bool:
    """Return whether this is something that a file manager left behind."""
    return any(part.startswith((".", "__MACOSX")) for part in relative_path.split("/"))


def _peek(stream: IO[bytes], size: int) -> bytes:
    return cast(io.BufferedReader, stream).peek(size)[:size]
