"""Reads a store that may be replaced, rewritten or out of reach at any moment.

Each read lies between two looks at the file's stamp. When the stamp is new, the content is checked
against the fingerprint before anything more is read, so a touch costs one pass over the file and
other data never gets through.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from raygge.data import store
from raygge.errors import DatasetError, DatasetReplacedError
from raygge.files import check_format
from raygge.storage import Location

T = TypeVar("T")

_ATTEMPTS = 3
_HEADER = ("format_version", "fingerprint")


class Stamp(NamedTuple):
    """What changes whenever a file is written to, or another takes its name."""

    inode: int
    size: int
    modified: int
    changed: int


class StoreFile:
    """The file of one store. It keeps no handle, so it outlasts a disk that is mounted again."""

    origin: Location | None = None
    """The store's place in a bucket, if it came from one."""

    def __init__(self, path: Path, fingerprint: str = "", stamp: Stamp | None = None) -> None:
        """Open `path`. A `fingerprint` is what it must hold, and did hold at `stamp`."""
        self.path, self.fingerprint = path, fingerprint
        self.stamp = stamp or self._look()
        attributes = self.read(lambda file: {n: file.attrs[n] for n in _HEADER if n in file.attrs})
        version = np.asarray(attributes.get("format_version")).item()
        check_format(self.place, version, store.FORMAT_VERSION)
        with reading(self.place):
            self.fingerprint = attributes["fingerprint"]

    @property
    def place(self) -> Path | Location:
        """Where reads go."""
        return self.path

    def array(self, name: str) -> Any:
        """Return an array that is too large to load."""
        return MappedArray(self, name)

    def read(self, fetch: Callable[[h5py.File], T]) -> T:
        """Return what `fetch` takes from the file, which is blamed for any error in `fetch`."""

        def attempt() -> T:
            with self._open() as file:
                self._check_header(file)
                return fetch(file)

        return self.steadily(attempt)

    def steadily(self, read: Callable[[], T]) -> T:
        """Return the result of a `read` during which the file held this store and stood still."""
        for _ in range(_ATTEMPTS):
            before = self.check()
            try:
                result = read()
            except DatasetError:
                if self._look() == before:
                    raise
            else:
                if self._look() == before:
                    return result
        raise DatasetError(f"{self.place} keeps changing. Wait for whatever is writing to it.")

    def check(self) -> Stamp:
        """Make sure that the file still holds this store, and return its stamp."""
        stamp = self._look()
        if stamp != self.stamp and self.fingerprint:
            with self._open() as file:
                self._check_header(file)
            self._check_content()
        self.stamp = stamp
        return stamp

    def is_intact(self) -> bool:
        """Return whether the content matches the fingerprint. This reads the whole file."""
        with self._open() as file:
            return store.fingerprint(file) == self.fingerprint

    def _check_header(self, file: h5py.File) -> None:
        if self.fingerprint and (found := file.attrs["fingerprint"]) != self.fingerprint:
            raise replaced(self.place, self.fingerprint, found)

    def _check_content(self) -> None:
        # A copy in place may have reached the features, and not yet the header.
        if not self.is_intact():
            raise _damaged(self.place, "its content no longer matches its fingerprint")

    def _look(self) -> Stamp:
        with reading(self.path):
            found = self.path.stat()
        return Stamp(found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns)

    @contextlib.contextmanager
    def _open(self) -> Iterator[h5py.File]:
        # HDF5's locks fail on some network file systems.
        with reading(self.path), h5py.File(self.path, "r", locking=False) as file:
            yield file


class MappedArray:
    """An array of a store, mapped from disk. Indexing it or taking rows gives a checked copy.

    A bare map would show the new bytes of a file that is written over, and would kill the process
    that reads it once the file is shorter.
    """

    def __init__(self, file: StoreFile, name: str) -> None:
        self._file, self._name = file, name
        self._stamp: Stamp | None = None
        self._array = np.empty(0)
        self.shape, self.dtype = self._read(lambda array: (array.shape, array.dtype))

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, key: Any) -> np.ndarray:
        return self._read(lambda array: np.require(array[key], requirements="O"))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return self._read(lambda array: np.array(array, dtype))

    def __getattr__(self, name: str) -> Any:
        """Pass on the map's other public attributes, such as `nbytes`."""
        if name.startswith("_"):
            raise AttributeError(name)
        return self._read(lambda array: getattr(array, name))

    def take(self, rows: np.ndarray, **options: Any) -> np.ndarray:
        return self._read(lambda array: array.take(rows, **options))

    def _read(self, take: Callable[[np.ndarray], T]) -> T:
        def attempt() -> T:
            # The same data in a new file may lie at another offset.
            if (stamp := self._file.stamp) != self._stamp:
                self._array, self._stamp = self._file.read(self._map), stamp
            return take(self._array)

        return self._file.steadily(attempt)

    def _map(self, file: h5py.File) -> np.ndarray:
        array = file[self._name]
        return np.asarray(
            np.memmap(self._file.path, array.dtype, "r", array.id.get_offset(), array.shape)
        )


@contextlib.contextmanager
def reading(place: object) -> Iterator[None]:
    """Turn the errors of reading a store into ones that blame either its disk or its content."""
    try:
        yield
    except (OSError, KeyError, RuntimeError) as error:
        # h5py often gives the system's error number only within the text of another error.
        quoted = re.search(r"errno = (\d+)", str(error))
        if number := getattr(error, "errno", None) or (quoted and int(quoted[1])):
            raise DatasetError(
                f"cannot read {place}: {os.strerror(number)}. Check that its disk is mounted and "
                "that the file is still there and readable, then try again."
            ) from None
        raise _damaged(place, error) from None


def replaced(place: object, expected: str, found: str) -> DatasetReplacedError:
    """Return the error for a store that has given way to one with the fingerprint `found`."""
    return DatasetReplacedError(
        f"{place} was replaced while it was in use: its fingerprint was {expected}, and is now "
        f"{found}. Put the earlier data back to carry on, or start again on the new data under "
        "another name."
    )


def _damaged(place: object, cause: object) -> DatasetError:
    return DatasetError(
        f"{place} is damaged or is not a raygge dataset ({cause}). Import it again."
    )
