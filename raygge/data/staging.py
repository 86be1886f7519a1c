"""Reads a store where it lies, and brings it to a node once, to a cache that is checked."""

import contextlib
import functools
import io
import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from filelock import FileLock, Timeout
from rich.filesize import decimal

from raygge.data import transfers
from raygge.data.builtin import builtin_dataset
from raygge.data.dataset import Dataset
from raygge.data.store import FILE_NAME, TEST_SETS, Stamp, StoreFile, reading, replaced
from raygge.errors import DatasetError, DatasetReplacedError, InputError, is_disk_full
from raygge.files import cache_directory, put_in_place
from raygge.progress import step, to_driver
from raygge.storage import Location

logger = logging.getLogger(__name__)

_UNCHECKED = "unchecked"
_PATIENCE_SECONDS = 10
_PAGE_BYTES = 256 << 10
_KEPT_PAGES = 128
_SAMPLE_ROWS = 1024


def cache_path(fingerprint: str) -> Path:
    """Return where this node keeps its copy of a store."""
    return cache_directory() / "datasets" / fingerprint / FILE_NAME


class RemoteStore(StoreFile):
    """A store whose questions and sizes are exact, but **whose features are a repeated sample**.

    That is enough to plan runs, and to try or time a step. Whatever trains or scores takes a whole
    copy from `stage`. `path` is where that copy would be.
    """

    origin: Location

    def __init__(self, origin: Location) -> None:
        self.origin = origin
        self._paged: _PagedFile | None = None
        self._places = [origin]
        super().__init__(Path())
        if not str(self.fingerprint).isalnum():
            raise DatasetError(f"the fingerprint of {origin} is damaged. Import it again.")
        self.path = cache_path(self.fingerprint)

    @property
    def place(self) -> Location:
        return self.origin

    @property
    def source(self) -> transfers.FoundFile:
        """The file as it was last seen."""
        assert self._paged
        return self._paged.source

    def prefer_copy(self) -> None:
        """Read this node's checked copy from now on, for as long as it is there."""
        self._places, self._paged = [Location(str(self.path)), self.origin], None

    def array(self, name: str) -> "_Sample":
        return _Sample(self, name)

    def _check_content(self) -> None:
        """Leave the pass over the whole file to each node that copies it."""

    def _look(self) -> Stamp:
        # Pages that were all fetched before the last look belong together, whatever came later.
        if self._paged is None or self._paged.has_fetched:
            try:
                found = next(filter(None, map(transfers.find, self._places)), None)
            except OSError as error:
                raise self._out_of_reach(error) from None
            if found is None:
                raise self._out_of_reach("it is not visible from here, or its disk is away")
            if self._paged is None or found.version != self.source.version:
                self._paged = _PagedFile(found)
            self._paged.has_fetched = False
        return Stamp(0, self.source.size, int(self.source.version, 16), 0)

    @contextlib.contextmanager
    def _open(self) -> Iterator[h5py.File]:
        paged = self._paged
        assert paged
        paged.failure = None
        try:
            with reading(self.origin), h5py.File(paged, "r") as file:
                yield file
        finally:
            if paged.failure:  # h5py may have turned it into any other error
                raise self._out_of_reach(paged.failure) from None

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


class _PagedFile(io.RawIOBase):
    """The file object that h5py reads. It keeps whole pages, as HDF5 makes many small reads."""

    def __init__(self, source: transfers.FoundFile) -> None:
        self.source = source
        self.has_fetched = False
        self.failure: OSError | None = None
        self._position = 0
        self._page = functools.lru_cache(_KEPT_PAGES)(
            lambda number: self._fetch(number * _PAGE_BYTES, _PAGE_BYTES)
        )

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self.source.size)[whence]
        return self._position

    def readinto(self, buffer: Any) -> int:
        start, length = self._position, len(buffer)
        if length > _PAGE_BYTES:
            content = self._fetch(start, length)
        else:
            first, within = divmod(start, _PAGE_BYTES)
            numbers = range(first, math.ceil((start + length) / _PAGE_BYTES))
            content = b"".join(map(self._page, numbers))[within : within + length]
        memoryview(buffer).cast("B")[: len(content)] = content
        self._position += len(content)
        return len(content)

    def _fetch(self, start: int, length: int) -> bytes:
        self.has_fetched = True
        length = min(length, self.source.size - start)
        try:
            return self.source.read(start, length) if length > 0 else b""
        except OSError as error:
            self.failure = error
            raise


class TransferError(DatasetError, OSError):
    """No sound copy of a dataset could be brought to this node."""


@dataclass(frozen=True)
class DataSource:
    """What a worker needs to find a dataset on its own node, or to bring it there."""

    fingerprint: str
    path: str
    """The store on the driver's node, where it is read in place. It is empty if there is none."""
    driver_node: str = ""
    copies: tuple[Location, ...] = ()
    """Where else other nodes may find it."""
    builtin: bool = False
    test_sets: tuple[tuple[str, "DataSource"], ...] = ()
    """The stores of its further test sets, by name."""
    stamp: Stamp | None = None
    """The state in which the driver knew the file at `path` to be sound."""

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        driver_node: str = "",
        copies: Callable[[Dataset], tuple[Location, ...]] = lambda store: (),
    ) -> "DataSource":
        sets = tuple((n, cls.of(own, driver_node, copies)) for n, own in dataset.test_sets.items())
        file = dataset.file
        places = (file.origin, *copies(dataset)) if file.origin else copies(dataset)
        path = "" if isinstance(file, RemoteStore) else str(file.path)
        return cls(dataset.fingerprint, path, driver_node, places, test_sets=sets, stamp=file.stamp)

    def candidates(self) -> list[Location]:
        """Return the places from which another node may copy the store, best first."""
        return [*self.copies, Location(self.path)] if self.path else [*self.copies]


def open_data(given: str | None) -> Dataset:
    """Return the dataset that `--data` names, whole and on this machine."""
    return fetched(preview_data(given))


def preview_data(given: str | None) -> Dataset:
    """Return the dataset that `--data` names, and leave its features in the bucket if it has one.

    They are then only a sample, as `RemoteStore` explains. `fetched` and `stage` give them all.
    """
    if given is None:
        return builtin_dataset()
    location = Location.parse(given, "--data")
    if location.path:
        return Dataset(location.path)
    main, folder = _cached_or(RemoteStore(location / FILE_NAME)), location / TEST_SETS
    try:
        places = {name: folder / name / FILE_NAME for name in folder.names()}
        sets = {name: RemoteStore(at) for name, at in places.items() if at.size() is not None}
    except OSError as error:
        raise DatasetError(f"cannot read a dataset at {location}: {error}") from None
    # The remote file is asked, since a cached copy may have been made for another dataset.
    return Dataset(main, {name: _cached_or(own) for name, own in sets.items() if own.extends(main)})


def fetched(dataset: Dataset) -> Dataset:
    """Return `dataset` with every store on this machine."""
    if not any(isinstance(d.file, RemoteStore) for d in (dataset, *dataset.test_sets.values())):
        return dataset
    sets = {name: _whole(own.file) for name, own in dataset.test_sets.items()}
    return Dataset(_whole(dataset.file), sets)


def share_store(store: StoreFile, copy: Location) -> None:
    """Put a store at `copy` for other nodes, unless it is there already."""
    size = store.stamp.size
    if transfers.is_uploaded(copy, size):
        return
    store = _whole(store)

    def send() -> transfers.Index:
        with step(f"Copying the dataset ({decimal(size)}) to {copy}", size) as advance:
            return transfers.upload_parts(store.path, copy, advance)

    store.steadily(send).publish(copy)  # Other data must never take this fingerprint's place.


def partial_bytes(fingerprint: str) -> int:
    """Return how much of this node's disk an unfinished copy of a store holds."""
    with contextlib.suppress(OSError):
        return (cache_path(fingerprint).with_name(_UNCHECKED) / FILE_NAME).stat().st_blocks * 512
    return 0


def stage(source: DataSource, node: str) -> Dataset:
    """Return the dataset on this node. A reused worker keeps it open for its next trial."""
    dataset = _opened(source, node)
    with reading(dataset.path):
        is_there = all(path.exists() for path in dataset.paths())
    if not is_there:
        _opened.cache_clear()  # a copy that was cleared from the node's cache can be fetched again
        return _opened(source, node)
    for own in (dataset, *dataset.test_sets.values()):
        own.file.check()
    return dataset


@functools.lru_cache(maxsize=1)
def _opened(source: DataSource, node: str) -> Dataset:
    main = _stored(source, node)
    return Dataset(main, {name: _stored(own, node) for name, own in source.test_sets})


def _stored(source: DataSource, node: str) -> StoreFile:
    if node == source.driver_node and source.path:
        return StoreFile(Path(source.path), source.fingerprint, source.stamp)
    if source.builtin and (generated := builtin_dataset()).fingerprint == source.fingerprint:
        return generated.file
    with to_driver():
        return _cached(source.fingerprint, source.candidates())


def _cached_or(remote: RemoteStore) -> StoreFile:
    """Return this node's copy of a store if it has one, and else the store where it lies."""
    file = _in_cache(remote.fingerprint) or remote
    file.origin = remote.origin
    return file


def _whole(file: StoreFile) -> StoreFile:
    """Return `file` if it is on this node, and otherwise fetch a copy."""
    if not isinstance(file, RemoteStore):
        return file
    try:
        copy = _cached(file.fingerprint, [file.origin])
    except TransferError:
        raise
    except OSError as error:
        raise DatasetError(f"cannot fetch {file.origin}: {error.strerror or error}.") from None
    copy.origin = file.origin
    file.prefer_copy()
    return copy


def _in_cache(fingerprint: str) -> StoreFile | None:
    with contextlib.suppress(DatasetError):
        return StoreFile(cache_path(fingerprint), fingerprint)
    return None


def _cached(fingerprint: str, candidates: list[Location]) -> StoreFile:
    """Return this node's copy. The first process to ask fetches it, while the others wait."""
    path = cache_path(fingerprint).with_name("lock")
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        held = lock.acquire(_PATIENCE_SECONDS)
    except Timeout:
        with step("Waiting for another process that is fetching the dataset"):
            held = lock.acquire()
    with held:
        return _in_cache(fingerprint) or _fetch(candidates, fingerprint)


def _fetch(candidates: list[Location], fingerprint: str) -> StoreFile:
    """Copy the first sound candidate to the cache."""
    problems, replacement, may_recover = [], None, False
    for candidate in candidates:
        try:
            if transfers.find(candidate):
                return _copy(RemoteStore(candidate), fingerprint)
            problems.append(f"{candidate} is not visible from here, or its disk is away")
        except DatasetReplacedError as error:
            replacement = error
        except (InputError, OSError) as error:
            if is_disk_full(error):
                raise
            may_recover = True
            problems.append(f"{candidate}: {error}")
    if replacement and not may_recover:
        raise replacement
    raise TransferError(f"the dataset did not reach this node: {'; '.join(problems)}")


def _copy(store: RemoteStore, fingerprint: str) -> StoreFile:
    """Copy one store, or the rest of it. The copy takes its name only once it is checked."""
    if store.fingerprint != fingerprint:
        raise replaced(store.origin, fingerprint, store.fingerprint)
    download = transfers.Download(store.source, store.path.with_name(_UNCHECKED), FILE_NAME)
    what = "the rest of the dataset" if download.resumes else "the dataset"
    size = download.missing_bytes
    with step(f"Fetching {what} ({decimal(size)}) from {store.origin}", size) as advance:
        download.finish(advance)
    try:
        with step("Checking the copy against its fingerprint"):
            if not StoreFile(download.file, fingerprint).is_intact():
                raise DatasetError(f"its content does not match the fingerprint {fingerprint}")
    except InputError:
        download.discard()
        if download.resumes:  # What was kept may be to blame, as after a power cut.
            return _copy(store, fingerprint)
        raise
    put_in_place(download.file, store.path)
    download.discard()
    logger.info(f"The dataset is ready in {store.path.parent}.")
    return StoreFile(store.path, fingerprint)
