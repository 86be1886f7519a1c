"""Brings a dataset to a node once: to a local cache, checked by its fingerprint."""

import functools
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
from filelock import FileLock

from raygge.data.builtin import builtin_dataset
from raygge.data.dataset import Dataset
from raygge.data.store import FILE_NAME, TEST_SETS
from raygge.errors import InputError
from raygge.files import cache_directory
from raygge.storage import Location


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

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        driver_node: str = "",
        copies: Callable[[Dataset], tuple[Location, ...]] = lambda store: (),
    ) -> "DataSource":
        sets = tuple((n, cls.of(own, driver_node, copies)) for n, own in dataset.test_sets.items())
        return cls(
            dataset.fingerprint, str(dataset.path), driver_node, copies(dataset), False, sets
        )

    def candidates(self) -> list[Location]:
        return [*self.copies, Location(self.path)]


def open_data(given: str | None) -> tuple[Dataset, Location | None]:
    """The dataset that `--data` names, and its place in a bucket if it came from one."""
    if given is None:
        return builtin_dataset(), None
    location = Location.parse(given, "--data")
    if location.path:
        return Dataset(location.path), None
    remote = location / FILE_NAME
    try:
        folder = location / TEST_SETS
        files = {name: folder / name / FILE_NAME for name in folder.names()}
        sets = {name: _fetched(file) for name, file in files.items() if file.size() is not None}
        return Dataset(_fetched(remote).path, sets), remote
    except (OSError, KeyError) as error:
        raise InputError(f"cannot read a dataset at {location}: {error}") from None


def _fetched(remote: Location) -> Dataset:
    # HDF5 seeks, so this fetches only the header.
    with remote.open() as stream, h5py.File(stream, "r") as file:
        fingerprint = str(file.attrs["fingerprint"])
    if not fingerprint.isalnum():
        raise OSError("its fingerprint is damaged")
    return _cached(fingerprint, [remote])


@functools.lru_cache(maxsize=1)
def stage(source: DataSource, node: str) -> Dataset:
    """The dataset on this node. A reused worker keeps it open for its next trial."""
    sets = {name: _stored(own, node) for name, own in source.test_sets}
    return Dataset(_stored(source, node).path, sets)


def _stored(source: DataSource, node: str) -> Dataset:
    if node == source.driver_node:
        dataset = Dataset(Path(source.path), {})
    elif source.builtin and (generated := builtin_dataset()).fingerprint == source.fingerprint:
        dataset = generated
    else:
        dataset = _cached(source.fingerprint, source.candidates())
    if dataset.fingerprint != source.fingerprint:
        raise OSError(f"{dataset.path} was replaced while it was in use")
    return dataset


def _cached(fingerprint: str, candidates: list[Location]) -> Dataset:
    root = cache_directory() / "datasets"
    target = root / fingerprint / FILE_NAME
    target.parent.mkdir(parents=True, exist_ok=True)
    # The first trial to ask copies it while the others wait.
    with FileLock(target.with_name("lock")):
        problems = []
        for candidate in [] if target.exists() else candidates:
            if (problem := _copy(candidate, target, fingerprint)) is None:
                break
            problems.append(f"{candidate} {problem}")
        if not target.exists():
            raise OSError(f"the dataset did not reach this node: {'; '.join(problems)}")
    return Dataset(target)


def _copy(source: Location, target: Path, fingerprint: str) -> str | None:
    """What went wrong, if anything. The copy takes its name only once it is checked."""
    if source.size() is None:
        return "is not visible from here"
    unchecked = target.with_name("unchecked") / FILE_NAME
    shutil.rmtree(unchecked.parent, ignore_errors=True)  # what a killed copy left
    try:
        source.download(unchecked)
        copy = Dataset(unchecked)
        if copy.fingerprint != fingerprint or not copy.is_intact():
            return f"does not match the fingerprint {fingerprint}"
        unchecked.replace(target)
    except InputError:
        return "is damaged"
    finally:
        shutil.rmtree(unchecked.parent, ignore_errors=True)
    return None
