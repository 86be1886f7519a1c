"""Writes a dataset as a fingerprinted HDF5 file, and reads it. docs/formats.md has the layout.

A store may be replaced, rewritten or out of reach at any moment. So each read lies between two
looks at the file's stamp. When the stamp is new, the content is checked against the fingerprint
before anything more is read: a touch costs one pass over the file, and other data never gets in.
"""

import contextlib
import dataclasses
import hashlib
import json
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import h5py
import numpy as np

from raygge.data.records import ImageStream, Question, Split, WrittenIds, priors_differ
from raygge.data.vocabulary import Vocabulary, encode, numbered
from raygge.errors import DatasetError, DatasetReplacedError
from raygge.files import atomic, check_format
from raygge.storage import Location

FORMAT_VERSION = 3
FILE_NAME = "dataset.h5"
TEST_SETS = "test_sets"
"""The folder beside a store in which each further test set has a store of its own."""
ARRAYS = ("tokens", "lengths", "prefix_lengths", "images", "question_types", "answer_types")
SPARSE_ARRAYS = ("labels", "votes")
"""These two list the fields of a `Split` that are stored under their own names."""
_BLOCK_BYTES = 32 << 20
_ATTEMPTS = 3
_HEADER = ("format_version", "fingerprint")

T = TypeVar("T")


def write_store(
    directory: Path,
    splits: Mapping[str, Sequence[Question]],
    vocabulary: Vocabulary,
    *,
    source: Mapping[str, Any] | None = None,
    **parts: Any,
) -> None:
    """Write `directory/dataset.h5`, whole or not at all. `write_unsealed` lists the `parts`."""
    with atomic(directory / FILE_NAME) as partial:
        write_unsealed(partial, splits, vocabulary, **parts)
        seal(partial, source or {})


def write_unsealed(
    path: Path,
    splits: Mapping[str, Sequence[Question]],
    vocabulary: Vocabulary,
    images: ImageStream | None = None,
    embeddings: np.ndarray | None = None,
    hints: Mapping[str, np.ndarray] | None = None,
    nouns: Mapping[str, np.ndarray] | None = None,
) -> None:
    """Write a store's content. No reader accepts the file until `seal` has given it a version.

    Args:
        splits: The questions of `train`, `val` and `test`, and of `dev` if there is one.
        images: Features of every image that a question names. None makes a text-only set.
        embeddings: Word vectors (words, size).
        hints: By question id, the relevance of each region.
        nouns: By split, a mask (N, T) over the padded tokens.
    """
    everything = [question for questions in splits.values() for question in questions]
    names = {
        "images": images.ids if images else list(dict.fromkeys(q.image for q in everything)),
        "question_types": sorted({question.question_type for question in everything}),
        "answer_types": sorted({question.answer_type for question in everything}),
    }
    # HDF5 aligns nothing by default, and NumPy copies a misaligned array before indexing it.
    with h5py.File(path, "w", locking=False, alignment_interval=64) as file:
        stored = dataclasses.asdict(vocabulary)
        # Attributes are not in the fingerprint, and this one only explains the labels, which are.
        file.attrs["marked_answers"] = json.dumps(stored.pop("marked"))
        _write_json(file, "vocabulary", stored)
        for name, values in names.items():
            _write_json(file, f"names/{name}", values)
        if embeddings is not None:
            file["embeddings"] = embeddings.astype(np.float32)
        encoded = {name: encode(own, vocabulary, **names) for name, own in splits.items()}
        if "train" in encoded:
            file.attrs["priors_differ"] = priors_differ(encoded["train"], encoded["test"])
        for name, questions in splits.items():
            group = file.create_group(f"splits/{name}")
            _write_split(group, questions, encoded[name])
            if hints and images:
                _write_hints(group, questions, hints, max(images.counts))
            if nouns:
                group["nouns"] = nouns[name].astype(bool)
        if images:
            _write_images(file.create_group("images"), images)


def seal(path: Path, source: Mapping[str, Any], written: WrittenIds | None = None) -> None:
    """Add the fingerprint and the version. `source` and `written` are not in the fingerprint."""
    # The long read is done without write access, so a kill during it cannot hurt the file.
    with h5py.File(path, "r", locking=False) as file:
        digest = fingerprint(file)
    with h5py.File(path, "r+", locking=False) as file:
        file.attrs["source"] = json.dumps(source)
        file.attrs["fingerprint"] = digest
        if written:
            file.attrs["written"] = json.dumps(vars(written), separators=(",", ":"))
        file.attrs["format_version"] = FORMAT_VERSION


def fingerprint(file: h5py.File, blank: Collection[str] = ()) -> str:
    """Return a hash of every array's name, type, shape and, unless it is `blank`, content."""
    names: list[str] = []
    file.visit(names.append)
    total = hashlib.sha256()
    for name in sorted(names):
        array = file[name]
        if isinstance(array, h5py.Dataset):
            total.update(f"{name} {array.dtype.str} {array.shape}".encode())
            step = max(1, _BLOCK_BYTES * len(array) // max(array.nbytes, 1))
            for start in range(0, 0 if name in blank else len(array), step):
                total.update(array[start : start + step].tobytes())
    return total.hexdigest()[:16]


def _write_json(group: h5py.Group, name: str, value: Any) -> None:
    # HDF5's own strings cannot hold every character, and are slow by the hundred thousand.
    content = np.frombuffer(json.dumps(value, separators=(",", ":")).encode(), np.uint8)
    group.create_dataset(name, data=content, compression="gzip", compression_opts=1)


def _write_split(group: h5py.Group, questions: Sequence[Question], split: Split) -> None:
    for name in ARRAYS:
        group[name] = getattr(split, name)
    for name in SPARSE_ARRAYS:
        for part, array in vars(getattr(split, name)).items():
            group[f"{name}/{part}"] = array
    for name in ("id", "text", "answers", "best_answer"):
        _write_json(group, f"records/{name}", [getattr(question, name) for question in questions])
    if any(question.scores for question in questions):
        _write_json(group, "records/scores", [question.scores for question in questions])
    if split.kept:
        _write_json(group, "records/kept", {name: own.tolist() for name, own in split.kept.items()})


def _write_hints(
    group: h5py.Group, questions: Sequence[Question], hints: Mapping[str, np.ndarray], regions: int
) -> None:
    rows = [row for row, question in enumerate(questions) if question.id in hints]
    values = np.zeros((len(rows), regions), np.float32)
    for position, row in enumerate(rows):
        hint = hints[questions[row].id]
        values[position, : len(hint)] = hint
    group["hints/rows"] = np.array(rows, np.int64)
    group["hints/values"] = values


def _write_images(group: h5py.Group, images: ImageStream) -> None:
    offsets = np.concatenate([[0], np.cumsum(images.counts)]).astype(np.int64)
    total = int(offsets[-1])
    group["offsets"] = offsets
    if images.classes:
        names = sorted(set(images.classes))
        _write_json(group.file, "names/classes", names)
        group["classes"] = numbered(images.classes, names)
    features = _reserve(group, "features", (total, images.feature_size), images.dtype)
    boxes = _reserve(group, "boxes", (total, 4), "float32") if images.has_boxes else None
    if images.blocks is None:
        return
    start = 0
    for block, block_boxes in images.blocks:
        features[start : start + len(block)] = block.astype(images.dtype, copy=False)
        if boxes is not None:
            boxes[start : start + len(block)] = block_boxes
        start += len(block)
    if start != total:
        raise ValueError(f"the image stream promised {total} regions and gave {start}")


def _reserve(group: h5py.Group, name: str, shape: tuple[int, int], dtype: str) -> h5py.Dataset:
    """Allocate an array at once, neither chunked nor compressed, so that readers can map it."""
    creation = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    creation.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    creation.set_fill_time(h5py.h5d.FILL_TIME_NEVER)
    return group.create_dataset(name, shape, dtype, dcpl=creation)


class Stamp(NamedTuple):
    """The parts of a file's status that change when it is written to or replaced."""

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
        check_format(self.place, version, FORMAT_VERSION)
        with reading(self.place):
            self.fingerprint = attributes["fingerprint"]

    @property
    def place(self) -> Path | Location:
        """The place that is read, as messages name it."""
        return self.path

    def array(self, name: str) -> Any:
        """Return an array that is too large to load."""
        return MappedArray(self, name)

    def read_source(self) -> dict[str, Any]:
        return dict(json.loads(self.read(lambda file: file.attrs["source"])))

    def extends(self, main: "StoreFile") -> bool:
        """Return whether this is a test set of `main`, and not of a dataset since replaced."""
        return self.read_source().get("extends") == main.fingerprint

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
            return fingerprint(file) == self.fingerprint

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
        number = getattr(error, "errno", None) or (quoted and int(quoted[1]))
        if number:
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
