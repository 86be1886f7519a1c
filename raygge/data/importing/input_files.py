"""Opens a file in the same way whether it is plain, gzipped or in a zip, and parses JSON."""

import contextlib
import gzip
import io
import itertools
import json
import os
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

from raygge.data.importing.pickles import UnreadableError, load_pickle
from raygge.errors import InputError, some
from raygge.files import decode, not_text

SIZE_LIMIT = 3 * 10**9
"""The most bytes that a file may unpack to if it is read whole. VQA's largest has 0.4 billion."""
_ANY_PACKING, _TIGHTEST_PACKING = 10**8, 500
_LONGEST_LINE = 10**8
_JSON_START = re.compile(r'\s*(\{\s*["}\']|\[\s*([\[\]{"\d]|$))')
_NOT_SPACE = re.compile(r"[^\s\ufeff\x1a]")
# Protocol 2 and later, then how protocols 0 and 1 open a dictionary, a list or a class.
_PICKLE_STARTS = (b"\x80", b"(d", b"(l", b"}q", b"]q", b"ccollections\n", b"c__builtin__\n")


@dataclass(frozen=True)
class File:
    """An input file, which may be gzipped or inside a zip. Its faults raise `InputError`."""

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
                if cast(io.BufferedReader, stream).peek(2)[:2] == b"\x1f\x8b":
                    stream = cast(IO[bytes], stack.enter_context(gzip.open(stream)))
                yield stream
        except (EOFError, zlib.error, gzip.BadGzipFile, zipfile.BadZipFile) as error:
            raise InputError(f"{self} is damaged or cut short ({error}). Copy it again.") from None
        except OSError as error:
            raise InputError(f"cannot read {self}: {error.strerror}.") from None

    def head(self, size: int) -> bytes:
        with self.open() as stream:
            return stream.read(size)

    def text_head(self, length: int) -> str:
        """Return the first characters, by which a format is told. The file may be binary."""
        head = self.head(4 * length)
        return head.decode(json.detect_encoding(head), "replace")[:length]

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
            raise too_large(self) from None

    def lines(self) -> Iterator[bytes]:
        """Yield the lines as UTF-8, with their ends. A large file is never held whole."""
        head = self.head(1 << 16)
        encoding = json.detect_encoding(head)
        # Features run to tens of gigabytes, and reading them as text would take twice as long.
        is_ready = encoding == "utf-8" and (b"\n" in head or b"\r" not in head)
        with self.open() as stream:
            reader = stream if is_ready else io.TextIOWrapper(stream, encoding, newline="")
            try:
                while line := reader.readline(_LONGEST_LINE):
                    if len(line) >= _LONGEST_LINE:
                        raise InputError(
                            f"{self} has a line of over {_LONGEST_LINE / 1e6:g} MB, which is no "
                            "row of features or of word vectors. Check that it is the right file."
                        )
                    yield line if isinstance(line, bytes) else line.encode()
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
        """Refuse a file that unpacks to too much. One that is all padding is refused early."""
        check_size(self, size)
        if size > max(_ANY_PACKING, _TIGHTEST_PACKING * packed):
            raise InputError(
                f"{self} unpacks to over {_TIGHTEST_PACKING} times its size, which no real data "
                f"does. If it is the right file and has under {SIZE_LIMIT / 1e9:g} GB, unpack it."
            )

    def _unzip(self, stream: IO[bytes], member: str) -> IO[bytes]:
        try:
            with zipfile.ZipFile(stream) as archive:
                # A member's own readline works through a long line 512 bytes at a time.
                return io.BufferedReader(cast(io.RawIOBase, archive.open(member)), 1 << 20)
        except (RuntimeError, NotImplementedError) as error:
            raise InputError(f"cannot unpack {self} ({error}). Unzip it first.") from None


def check_size(file: File, size: int) -> None:
    if size > SIZE_LIMIT:
        raise too_large(file, "is too large")


def too_large(file: object, fault: str = "does not fit in memory") -> InputError:
    return InputError(
        f"{file} {fault}. It may unpack to {SIZE_LIMIT / 1e9:g} GB, which is the limit for one "
        "file. If it really holds so many questions, split it into several."
    )


def files_at(path: Path) -> list[File]:
    """Return the file itself, the files of a zip, or the one that `archive.zip/member` names."""
    archive = next((parent for parent in path.parents if parent.is_file()), None)
    file = File(archive or path)
    names = []
    if file.head(4) == b"PK\x03\x04":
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


def is_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def parse_json(text: str, source: object, build: Callable[[Any], Any] | None = None) -> list[Any]:
    """Return the one value of JSON, or the many of JSON Lines. A repeated key is an error."""

    def make_object(pairs: list[tuple[str, Any]]) -> Any:
        record = dict(pairs)
        if len(record) < len(pairs):
            keys = sorted(key for key, _ in pairs)
            repeated = dict.fromkeys(repr(a) for a, b in itertools.pairwise(keys) if a == b)
            raise ValueError(
                f"the key {some(repeated)} is repeated in the object that starts with "
                f"{pairs[0][0]!r}: {pairs[0][1]!r:.60}. Keep one."
            )
        return build(record) if build else record

    decoder = json.JSONDecoder(object_pairs_hook=make_object, strict=False)
    values, position = [], 0
    try:
        while start := _NOT_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, start.start())
            values.append(value)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{source}, line {error.lineno}, column {error.colno}: this is not JSON ({error.msg}). "
            "Correct it, or copy the file again if it was cut short."
        ) from None
    except RecursionError:
        raise InputError(f"{source} is nested too deeply to be a list of records.") from None
    except MemoryError:
        raise too_large(source) from None
    except ValueError as error:
        raise InputError(f"{source}: {error}") from None
    return values


def is_json_or_pickle(file: File) -> bool:
    return file.head(16).startswith(_PICKLE_STARTS) or is_json(file.text_head(256).lstrip("\ufeff"))


def read_values(file: File) -> list[Any]:
    """Return the one value of a pickle or a JSON file, or the many of JSON Lines."""
    content = file.read()
    if not content.strip():
        raise InputError(f"{file} is empty.")
    if is_json_or_pickle(file) and not content.startswith(_PICKLE_STARTS):
        return parse_json(decode(content, file), file)
    try:
        return [load_pickle(content)]
    except UnreadableError as error:
        raise InputError(f"cannot load {file}: {error}. Save its content as JSON.") from None
