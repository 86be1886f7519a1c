"""Reads a store where it lies, in a bucket or in parts, and fetches only what is asked for."""

import contextlib
import functools
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from raygge import transfers
from raygge.data.store import FILE_NAME
from raygge.data.store_file import Stamp, StoreFile, reading
from raygge.errors import DatasetError
from raygge.files import cache_directory
from raygge.storage import Location

_PAGE_BYTES = 256 << 10
_KEPT_PAGES = 128
_SAMPLE_ROWS = 1024


def cache_path(fingerprint: str) -> Path:
    """Return where this node keeps its copy of a store."""
    return cache_directory() / "datasets" / fingerprint / FILE_NAME


class RemoteStore(StoreFile):
    """A store whose questions and sizes are exact, but **whose features are a repeated sample**.

    That is enough to plan runs, and to try or time a step. Whatever trains or scores takes a whole
    copy from `staging`. `path` is where that copy would be.
    """

    origin: Location

    def __init__(self, origin: Location) -> None:
        self.origin = origin
        self._pages: _Pages | None = None
        self._places = [origin]
        super().__init__(Path())
        if not str(self.fingerprint).isalnum():
            raise DatasetError(f"the fingerprint of {origin} is damaged. Import it again.")
        self.path = cache_path(self.fingerprint)

    @property
    def place(self) -> Location:
        return self.origin

    @property
    def source(self) -> transfers.Source:
        """The file as it was last seen."""
        assert self._pages
        return self._pages.source

    def prefer_copy(self) -> None:
        """Read this node's checked copy from now on, for as long as it is there."""
        self._places, self._pages = [Location(str(self.path)), self.origin], None

    def array(self, name: str) -> "_Sample":
        return _Sample(self, name)

    def _check_content(self) -> None:
        """Leave the pass over the whole file to each node that copies it."""

    def _look(self) -> Stamp:
        # Pages that were all fetched before the last look belong together, whatever came later.
        if self._pages is None or self._pages.has_fetched:
            try:
                found = next(filter(None, map(transfers.find, self._places)), None)
            except OSError as error:
                raise self._out_of_reach(error) from None
            if found is None:
                raise self._out_of_reach("it is not visible from here, or its disk is away")
            if self._pages is None or found.version != self.source.version:
                self._pages = _Pages(found)
            self._pages.has_fetched = False
        return Stamp(0, self.source.size, int(self.source.version, 16), 0)

    @contextlib.contextmanager
    def _open(self) -> Iterator[h5py.File]:
        assert self._pages
        stream = _Stream(self._pages)
        try:
            with reading(self.origin), h5py.File(stream, "r") as file:
                yield file
        finally:
            if stream.failure:  # h5py may have turned it into any other error
                raise self._out_of_reach(stream.failure) from None

    def _out_of_reach(self, cause: object) -> DatasetError:
        return DatasetError(f"cannot read a dataset at {self.origin}: {cause}")


class _Sample:
    """An array's true shape and type, with its first rows standing in for all the others."""

    def __init__(self, file: StoreFile, name: str) -> None:
        self._file, self._name = file, name
        self.shape, self.dtype = file.read(lambda found: (found[name].shape, found[name].dtype))
        self.nbytes = math.prod(self.shape) * self.dtype.itemsize

    def __len__(self) -> int:
        return int(self.shape[0])

    def __getitem__(self, rows: Any) -> np.ndarray:
        wanted = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return self.take(wanted, axis=0)

    def take(self, rows: np.ndarray, **options: Any) -> np.ndarray:
        return self._first.take(rows % len(self._first), **options)

    @functools.cached_property
    def _first(self) -> np.ndarray:
        return self._file.read(lambda file: file[self._name][:_SAMPLE_ROWS])


class _Pages:
    """Keeps the surroundings of small reads, of which HDF5 makes hundreds."""

    def __init__(self, source: transfers.Source) -> None:
        self.source, self.has_fetched = source, False
        self._page = functools.lru_cache(_KEPT_PAGES)(
            lambda number: self._fetch(number * _PAGE_BYTES, _PAGE_BYTES)
        )

    def read(self, start: int, length: int) -> bytes:
        if length > _PAGE_BYTES:
            return self._fetch(start, length)
        first, within = divmod(start, _PAGE_BYTES)
        numbers = range(first, math.ceil((start + length) / _PAGE_BYTES))
        return b"".join(map(self._page, numbers))[within : within + length]

    def _fetch(self, start: int, length: int) -> bytes:
        self.has_fetched = True
        length = min(length, self.source.size - start)
        return self.source.read(start, length) if length > 0 else b""


class _Stream(io.RawIOBase):
    """The file object that h5py reads. It keeps the error of a read that failed."""

    def __init__(self, pages: _Pages) -> None:
        self._pages, self._position = pages, 0
        self.failure: OSError | None = None

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._pages.source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        try:
            content = self._pages.read(self._position, len(buffer))
        except OSError as error:
            self.failure = error
            raise
        memoryview(buffer).cast("B")[: len(content)] = content
        self._position += len(content)
        return len(content)
