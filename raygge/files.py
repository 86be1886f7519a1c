"""Reading text, writing files that are whole or absent, and checks that all stored files share."""

import contextlib
import errno
import hashlib
import json
import os
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from raygge.errors import InputError


def decode(content: bytes, source: object) -> str:
    """Return the text of UTF-8, UTF-16 or UTF-32. An error names `source` and the line."""
    try:
        return content.decode(json.detect_encoding(content))
    except UnicodeDecodeError as error:
        line = error.object[: error.start].decode(error.encoding).count("\n") + 1
        raise not_text(f"{source}, line {line}", error) from None


def not_text(place: object, error: UnicodeDecodeError) -> InputError:
    """Return the error for bytes that cannot be decoded."""
    encoding = error.encoding.upper().removesuffix("-LE").removesuffix("-BE")
    return InputError(f"{place}: this is not {encoding} ({error.reason}). Save it as UTF-8.")


def read_text(path: Path) -> str:
    try:
        return decode(path.read_bytes(), path)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}.") from None


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which `put_in_place` moves to `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # The name is cut so that any name which the file system allows leaves room for the rest.
    partial = path.with_name(f".{path.name[:50]}.{uuid.uuid4().hex[:8]}.partial")
    try:
        yield partial
        put_in_place(partial, path)
    finally:
        partial.unlink(missing_ok=True)


def put_in_place(finished: Path, path: Path) -> None:
    """Rename `finished` to `path`, keeping the permissions of a file that it replaces.

    A link at `path` is itself replaced, and the file that it points to is never touched.
    """
    with finished.open("r+b") as file:
        os.fsync(file.fileno())
    if path.is_file():
        with contextlib.suppress(OSError):  # some mounts have no permissions to set
            finished.chmod(path.stat().st_mode & 0o777)
    elif path.exists():
        raise FileExistsError(errno.EEXIST, "It is not an ordinary file", str(path))
    finished.replace(path)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False) + "\n")


def check_not_read(flag: str, output: Path, inputs: Iterable[Path], kind: str = "file") -> None:
    """Refuse an `output` that is one of `inputs`, under any name or link."""
    if not os.path.exists(output):
        return
    for path in inputs:
        if os.path.exists(path) and path.samefile(output):
            raise InputError(
                f"this command would replace the {kind} that it reads, {path}. Choose another "
                f"{flag}."
            )


def named_output(flag: str, output: Path, inputs: Iterable[Path]) -> Path:
    """Return the file to write for a path that the user gave, which may be a link to it."""
    check_not_read(flag, output, inputs)
    if os.path.exists(output) and not output.is_file():
        raise InputError(f"{flag} {output} is not an ordinary file. Choose another {flag}.")
    return Path(os.path.realpath(output))


def digest(value: Any, length: int = 8) -> str:
    """Return a short hash of a JSON value, which ignores the order of keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def check_format(source: object, found: object, supported: int) -> None:
    """Refuse a stored file that a later release wrote."""
    if isinstance(found, str) and found.strip().isdecimal():
        found = int(found)
    if not isinstance(found, int) or found < 1:
        raise InputError(f"{source} has no valid format version (found {found!r}).")
    if found > supported:
        raise InputError(
            f"{source} has format version {found}, and this raygge reads up to {supported}. "
            "Upgrade raygge."
        )


def cache_directory() -> Path:
    """Return where this machine keeps the built-in dataset and its copies of remote ones."""
    if chosen := os.environ.get("RAYGGE_CACHE"):
        return Path(chosen).expanduser().absolute()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "raygge"
