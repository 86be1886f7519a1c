"""Reads a store. Each part loads on first use, so a search never loads the test split."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from raygge.data import store
from raygge.data.encoding import SparseRows, Split, Vocabulary, positions
from raygge.data.images import Images
from raygge.data.records import Question
from raygge.data.splits import ROLES, in_order
from raygge.errors import InputError
from raygge.files import check_format


class Dataset:
    """An imported dataset. It keeps no HDF5 handle open between reads."""

    def __init__(self, directory: Path, test_sets: Mapping[str, "Dataset"] | None = None) -> None:
        """Open the store in `directory`. By default its further `test_sets` are those beside it."""
        self.path = (directory if directory.is_file() else directory / store.FILE_NAME).absolute()
        if not self.path.is_file():
            raise InputError(
                f"there is no dataset in {directory}. Make one with `raygge data import`."
            )
        with self._open() as file:
            version = np.asarray(file.attrs.get("format_version")).item()
            check_format(self.path, version, store.FORMAT_VERSION)
            self.fingerprint: str = file.attrs["fingerprint"]
            self.source: dict[str, Any] = json.loads(file.attrs["source"])
            sizes = {name: len(split["tokens"]) for name, split in file["splits"].items()}
            self.has_hints = any("hints" in split for split in file["splits"].values())
            self.has_nouns = "splits/train/nouns" in file
            self.vocabulary = Vocabulary(**_json(file["vocabulary"]))
            self.question_types: list[str] = _json(file["names/question_types"])
            self.answer_types: list[str] = _json(file["names/answer_types"])
        if test_sets is None:
            paths = sorted(self.path.parent.glob(f"{store.TEST_SETS}/*/{store.FILE_NAME}"))
            test_sets = {path.parent.name: Dataset(path, {}) for path in paths}
        # One that was made for a dataset since replaced no longer counts.
        self.test_sets: dict[str, Dataset] = {
            name: other
            for name, other in test_sets.items()
            if other.source.get("extends") == self.fingerprint
        }
        for name, other in self.test_sets.items():
            sizes[f"test/{name}"] = other.sizes["test"]
            self.answer_types = list(dict.fromkeys(self.answer_types + other.answer_types))
        self.sizes: dict[str, int] = {split: sizes[split] for split in in_order(sizes)}
        self._splits: dict[str, Split] = {}

    @cached_property
    def image_ids(self) -> list[str]:
        with self._open() as file:
            return list(_json(file["names/images"]))

    @cached_property
    def images(self) -> Images | None:
        """None for a text-only set."""
        with self._open() as file:
            if "images" not in file:
                return None
            group = file["images"]
            boxes = self._map(group["boxes"]) if "boxes" in group else None
            return Images(group["offsets"][:], self._map(group["features"]), boxes)

    @cached_property
    def embeddings(self) -> np.ndarray | None:
        with self._open() as file:
            return file["embeddings"][:] if "embeddings" in file else None

    def split(self, name: str) -> Split:
        if name not in self._splits:
            self._splits[name] = self._load(name)
        return self._splits[name]

    def images_of(self, split: str) -> Images | None:
        """Return the images that `split` counts in: the dataset's, then any of a test set's own."""
        other = self._test_set(split)
        if not (self.images and other and other.images):
            return self.images
        # A test set lists the dataset's images last, with no regions.
        own = dataclasses.replace(other.images, offsets=np.unique(other.images.offsets))
        return self.images.followed_by(own)

    def image_names(self, split: str) -> list[str]:
        """Return the id of each question's image."""
        names = self._image_ids_of(split)
        return [names[image] for image in self.split(split).images]

    def hints(self, split: str) -> np.ndarray | None:
        """(N, K), all zero for a question that has none."""
        with self._open() as file:
            group = file.get(f"splits/{split}/hints") if split in ROLES else None
            if group is None:
                return None
            hints = np.zeros((self.sizes[split], group["values"].shape[1]), np.float32)
            hints[group["rows"][:]] = group["values"][:]
            return hints

    def nouns(self, split: str) -> np.ndarray | None:
        """(N, T), true at the nouns among the padded tokens."""
        with self._open() as file:
            return file["splits"][split]["nouns"][:] if self.has_nouns and split in ROLES else None

    def questions(self, split: str) -> list[Question]:
        """The records as they were imported."""
        if other := self._test_set(split):
            return other.questions("test")
        arrays = self.split(split)
        with self._open() as file:
            records = {name: _json(v) for name, v in file["splits"][split]["records"].items()}
        return [
            Question(
                id=records["id"][row],
                image=self.image_ids[arrays.images[row]],
                text=records["text"][row],
                question_type=self.question_types[arrays.question_types[row]],
                answer_type=self.answer_types[arrays.answer_types[row]],
                answers=tuple(records["answers"][row]),
                best_answer=records["best_answer"][row],
            )
            for row in range(len(arrays))
        ]

    def is_intact(self) -> bool:
        """Whether the content still matches the fingerprint. This reads the whole file."""
        with self._open() as file:
            return store.fingerprint(file) == self.fingerprint

    def _test_set(self, split: str) -> "Dataset | None":
        return self.test_sets.get(split.partition("/")[2])

    def _image_ids_of(self, split: str) -> list[str]:
        other = self._test_set(split)
        return list(dict.fromkeys(self.image_ids + other.image_ids)) if other else self.image_ids

    def _load(self, split: str) -> Split:
        if not (other := self._test_set(split)):
            with self._open() as file:
                group = file["splits"][split]
                return Split(**{f.name: _array(group[f.name]) for f in dataclasses.fields(Split)})
        found = other.split("test")
        lists = {
            "images": (other.image_ids, self._image_ids_of(split)),
            "question_types": (other.question_types, self.question_types),
            "answer_types": (other.answer_types, self.answer_types),
        }
        renumbered: dict[str, Any] = {
            field: np.fromiter(map(positions(ours).get, theirs), np.int32)[getattr(found, field)]
            for field, (theirs, ours) in lists.items()
        }
        return dataclasses.replace(found, **renumbered)

    @contextlib.contextmanager
    def _open(self) -> Iterator[h5py.File]:
        try:
            # A finished store never changes, and HDF5's locks fail on some network file systems.
            with h5py.File(self.path, "r", locking=False) as file:
                yield file
        except (OSError, KeyError) as error:
            raise InputError(
                f"{self.path} is damaged or is not a raygge dataset ({error}). Import it again."
            ) from None

    def _map(self, array: h5py.Dataset) -> np.ndarray:
        return np.asarray(
            np.memmap(self.path, array.dtype, "r", array.id.get_offset(), array.shape)
        )


def _json(array: h5py.Dataset) -> Any:
    return json.loads(array[:].tobytes())


def _array(item: h5py.Dataset | h5py.Group) -> Any:
    if isinstance(item, h5py.Group):
        return SparseRows(**{name: part[:] for name, part in item.items()})
    return item[:]
