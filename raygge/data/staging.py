"""Brings a dataset to a node once: to a local cache, checked by its fingerprint."""

import contextlib
import errno
import functools
import json
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
from filelock import FileLock

from raygge.data.builtin import builtin_dataset
from raygge.data.dataset import Dataset
from raygge.data.store import FILE_NAME, TEST_SETS
from raygge.data.store_file import Stamp, StoreFile, reading, replaced
from raygge.errors import DatasetError, DatasetReplacedError, InputError
from raygge.files import cache_directory
from raygge.storage import Location


class TransferError(DatasetError, OSError):
    """No sound copy of a dataset could be brought to this node."""


@dataclass(frozen=True)
class DataSource:
    fingerprint: str
    path: str
    """The store on the driver's node, where it is read in place."""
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
        path, stamp = str(dataset.path), dataset.file.stamp
        return cls(dataset.fingerprint, path, driver_node, copies(dataset), False, sets, stamp)

    def candidates(self) -> list[Location]:
        return [*self.copies, Location(self.path)]


def open_data(given: str | None) -> tuple[Dataset, Location | None]:
    """Return the dataset that `--data` names, and its place in a bucket if it came from one."""
    if given is None:
        return builtin_dataset(), None
    location = Location.parse(given, "--data")
    if location.path:
        return Dataset(location.path), None
    remote = location / FILE_NAME
    try:
        fingerprint, _ = _header(remote)
        sets = {}
        for name in (location / TEST_SETS).names():
            if (file := location / TEST_SETS / name / FILE_NAME).size() is not None:
                own, extends = _header(file)
                if extends == fingerprint:
                    sets[name] = Dataset(_cached(own, [file]), {})
        return Dataset(_cached(fingerprint, [remote]), sets), remote
    except (OSError, KeyError) as error:
        raise DatasetError(f"cannot read a dataset at {location}: {error}") from None


def stage(source: DataSource, node: str) -> Dataset:
    """Return the dataset on this node. A reused worker keeps it open for its next trial."""
    dataset = _opened(source, node)
    with reading(dataset.path):
        is_there = all(path.exists() for path in dataset.paths())
    if not is_there:
        _opened.cache_clear()  # a copy that was cleared from the node's cache can be fetched again
        return _opened(source, node)
    dataset.check()
    return dataset


@functools.lru_cache(maxsize=1)
def _opened(source: DataSource, node: str) -> Dataset:
    main = _stored(source, node)
    return Dataset(main, {name: Dataset(_stored(own, node), {}) for name, own in source.test_sets})


stage.cache_clear = _opened.cache_clear  # type: ignore[attr-defined]


def _stored(source: DataSource, node: str) -> StoreFile:
    if node == source.driver_node:
        return StoreFile(Path(source.path), source.fingerprint, source.stamp)
    if source.builtin and (generated := builtin_dataset()).fingerprint == source.fingerprint:
        return generated.file
    return _cached(source.fingerprint, source.candidates())


def _header(location: Location) -> tuple[str, str | None]:
    """Return a store's fingerprint, and that of the dataset it extends, without fetching it all."""
    with location.open() as stream, h5py.File(stream, "r") as file:
        fingerprint, source = str(file.attrs["fingerprint"]), file.attrs["source"]
    if not fingerprint.isalnum():
        raise OSError("its fingerprint is damaged")
    return fingerprint, json.loads(source).get("extends")


def _cached(fingerprint: str, candidates: list[Location]) -> StoreFile:
    target = cache_directory() / "datasets" / fingerprint / FILE_NAME
    target.parent.mkdir(parents=True, exist_ok=True)
    # The first trial to ask copies it while the others wait.
    with FileLock(target.with_name("lock")):
        with contextlib.suppress(DatasetError):
            return StoreFile(target, fingerprint)
        _fetch(candidates, target, fingerprint)
        return StoreFile(target, fingerprint)


def _fetch(candidates: list[Location], target: Path, fingerprint: str) -> None:
    """Copy the first sound candidate to `target`."""
    problems, replacement, may_recover = [], None, False
    for candidate in candidates:
        try:
            if candidate.size() is not None:
                return _copy(candidate, target, fingerprint)
            problems.append(f"{candidate} is not visible from here, or its disk is away")
        except DatasetReplacedError as error:
            replacement = error
        except (InputError, OSError, KeyError) as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT):
                raise
            may_recover = True
            problems.append(f"{candidate}: {error}")
    if replacement and not may_recover:
        raise replacement
    raise TransferError(f"the dataset did not reach this node: {'; '.join(problems)}")


def _copy(source: Location, target: Path, fingerprint: str) -> None:
    """Copy one store. The copy takes its name only once it is checked."""
    found = StoreFile(source.path).fingerprint if source.path else _header(source)[0]
    if found != fingerprint:
        raise replaced(source, fingerprint, found)
    unchecked = target.with_name("unchecked") / FILE_NAME
    shutil.rmtree(unchecked.parent, ignore_errors=True)  # what a killed copy left
    try:
        source.download(unchecked)
        copy = StoreFile(unchecked)
        if copy.fingerprint != fingerprint or not copy.is_intact():
            raise DatasetError(f"its content does not match the fingerprint {fingerprint}")
        unchecked.replace(target)
    finally:
        shutil.rmtree(unchecked.parent, ignore_errors=True)
