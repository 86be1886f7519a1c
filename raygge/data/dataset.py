"""Reads a store. Each part loads on first use, so a search never loads the test split."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from raygge.data import store
from raygge.data.records import Question, SparseRows, Split, WrittenIds, priors_differ
from raygge.data.splits import in_order
from raygge.data.store import StoreFile, reading
from raygge.data.vocabulary import Labeller, Vocabulary, numbered
from raygge.errors import DatasetError


@dataclass(frozen=True)
class Images:
    """The regions of all images, mapped from disk: processes on a node share one copy."""

    offsets: np.ndarray  # (images + 1,)
    features: np.ndarray  # (all regions, D)
    boxes: np.ndarray | None  # (all regions, 4)
    classes: np.ndarray | None  # (all regions,) positions in `class_names`
    class_names: list[str]

    @cached_property
    def regions(self) -> int:
        """The most regions that one image has."""
        return int(np.diff(self.offsets).max())

    @cached_property
    def ragged(self) -> bool:
        return int(np.diff(self.offsets).min()) != self.regions

    def followed_by(self, other: "Images") -> "Images":
        """Return the images of both for a loader, with no copy of either's features."""

        def stacked(first: np.ndarray | None, second: np.ndarray | None) -> Any:
            return None if first is None or second is None else _Stacked(first, second)

        classes = None
        if self.classes is not None and other.classes is not None:
            classes = np.append(self.classes, len(self.class_names) + other.classes)
        return Images(
            np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]]),
            stacked(self.features, other.features),
            stacked(self.boxes, other.boxes),
            classes,
            self.class_names + other.class_names,
        )


class _Stacked:
    """Two arrays, from which rows are taken as if the second followed the first."""

    def __init__(self, first: np.ndarray, second: np.ndarray) -> None:
        self._first, self._second = first, second
        self.shape, self.dtype = (len(first) + len(second), first.shape[1]), first.dtype

    def take(self, rows: np.ndarray, out: np.ndarray | None = None, **_: object) -> np.ndarray:
        found = self._first.take(rows, axis=0, out=out, mode="clip")
        later = rows >= len(self._first)
        found[later] = self._second[rows[later] - len(self._first)]
        return found


class Dataset:
    """An imported dataset, which gives only the data that it was opened on.

    A read raises `DatasetReplacedError` if other data has taken its place, and `DatasetError` if
    the file is damaged or out of reach. A failed read can be tried again.
    """

    def __init__(
        self, directory: Path | StoreFile, test_sets: Mapping[str, StoreFile] | None = None
    ) -> None:
        """Open the store in `directory`. By default its further `test_sets` are those beside it."""
        self.file = directory if isinstance(directory, StoreFile) else _find(directory)
        self.path, self.fingerprint = self.file.path, self.file.fingerprint
        self.source: dict[str, Any] = self.file.read_source()
        marked = json.loads(self._attribute("marked_answers") or "null")
        self.vocabulary = Vocabulary(**self._json("vocabulary"), marked=marked)
        self.question_types: list[str] = self._json("names/question_types")
        self.answer_types: list[str] = self._json("names/answer_types")
        files = self._sets_beside() if test_sets is None else test_sets
        self.test_sets: dict[str, Dataset] = {name: Dataset(files[name], {}) for name in files}
        sizes = self.file.read(_split_sizes)
        for name, other in self.test_sets.items():
            sizes[f"test/{name}"] = other.sizes["test"]
            self.answer_types = list(dict.fromkeys(self.answer_types + other.answer_types))
        self.sizes: dict[str, int] = {split: sizes[split] for split in in_order(sizes)}
        self._splits: dict[str, Split] = {}

    @cached_property
    def image_ids(self) -> list[str]:
        return list(self._json("names/images"))

    @cached_property
    def images(self) -> Images | None:
        """The regions of the images, or None for a text-only set."""
        if not self._has("images"):
            return None
        features = self.file.array("images/features")
        boxes = self.file.array("images/boxes") if self._has("images/boxes") else None
        classes, names = None, []
        if self._has("images/classes"):
            classes, names = self._array("images/classes"), self._json("names/classes")
        return Images(self._array("images/offsets"), features, boxes, classes, names)

    @cached_property
    def embeddings(self) -> np.ndarray | None:
        return self._array("embeddings") if self._has("embeddings") else None

    @cached_property
    def is_shifted(self) -> bool:
        """Whether test's priors differ from train's by design, as in VQA-CP.

        `--shift` decides, or else the import's measurement. An older store is measured now.
        """
        if self.source.get("shift"):
            return bool(self.source["shift"] == "yes")
        if self.source.get("builtin") or "resplit_of" in self.source:
            return True
        measured = self._attribute("priors_differ")
        if measured is None:
            return priors_differ(self._stored("train"), self._stored("test"))
        return bool(measured)

    def split(self, name: str) -> Split:
        if name not in self._splits:
            self._splits[name] = self._load(name)
        return self._splits[name]

    def known_types(self) -> list[str | None]:
        """Return the name of each row of a model's tables, or None if train has no such type."""
        met = set(np.unique(self.split("train").question_types).tolist())
        return [name if row in met else None for row, name in enumerate(self.question_types)]

    def images_of(self, split: str) -> Images | None:
        """Return the images that `split` numbers: the dataset's, then a test set's own."""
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

    def questions(self, split: str) -> list[Question]:
        """Return the records as they were imported."""
        if other := self._test_set(split):
            return other.questions("test")
        arrays = self.split(split)
        ids, answers, best_answers, scores = (
            self._records(split, name) for name in ("id", "answers", "best_answer", "scores")
        )
        kept = arrays.kept.items()
        return [
            Question(
                id=ids[row],
                image=self.image_ids[arrays.images[row]],
                text=arrays.texts[row],
                question_type=self.question_types[arrays.question_types[row]],
                answer_type=self.answer_types[arrays.answer_types[row]],
                answers=tuple(answers[row]),
                best_answer=best_answers[row],
                scores=tuple(scores[row]) if scores else (),
                kept=tuple([(name, own[row]) for name, own in kept if own[row] is not None]),
            )
            for row in range(len(arrays))
        ]

    def answer_spellings(self) -> dict[str, str]:
        """Return how train most often writes each answer that the vocabulary spells otherwise."""
        given = Counter(self._records("train", "best_answer"))
        if self._has("splits/train/records/scores"):
            given.update(answer for own in self._records("train", "answers") for answer in own)
        labeller = Labeller(self.vocabulary)
        # The commonest comes last, and so it stands.
        found = {labeller.label(a): a for a, _ in reversed(given.most_common()) if a}
        return {label: a for label, a in found.items() if label != a and label in labeller.ids}

    def spelt_answers(self, others: Mapping[str, str] | None = None) -> list[str]:
        """Return the vocabulary's answers as train spells them, or failing that as `others` do."""
        spellings = {**(others or {}), **self.answer_spellings()}
        return [spellings.get(answer, answer) for answer in self.vocabulary.answers]

    def written(self, split: str) -> WrittenIds | None:
        """Return how the files wrote the ids of `split`, unless the store does not record it."""
        text = self._attribute("written")
        ours = WrittenIds(**json.loads(text)) if text else None
        other = self._test_set(split)
        theirs = other.written("test") if other else None
        if theirs is None:
            return ours
        return WrittenIds((ours.images if ours else {}) | theirs.images, theirs.text_ids)

    def region_classes(self, split: str = "train") -> np.ndarray | None:
        """Return the class name of each region of `images_of(split)`, if they were imported."""
        images = self.images_of(split)
        if images is None or images.classes is None:
            return None
        return np.array(images.class_names, object)[images.classes]

    def is_intact(self) -> bool:
        """Return whether the content still matches the fingerprint. This reads the whole file."""
        return self.file.is_intact()

    def paths(self) -> list[Path]:
        """Return the files of the store and of its further test sets."""
        return [self.path, *(own.path for own in self.test_sets.values())]

    def _sets_beside(self) -> dict[str, StoreFile]:
        folder = self.path.parent / store.TEST_SETS
        with reading(folder):
            paths = sorted(folder.glob(f"*/{store.FILE_NAME}"))
        files = {path.parent.name: StoreFile(path) for path in paths}
        return {name: file for name, file in files.items() if file.extends(self.file)}

    def _test_set(self, split: str) -> "Dataset | None":
        return self.test_sets.get(split.partition("/")[2])

    def _image_ids_of(self, split: str) -> list[str]:
        other = self._test_set(split)
        return list(dict.fromkeys(self.image_ids + other.image_ids)) if other else self.image_ids

    def _load(self, split: str) -> Split:
        """Return a split's arrays. Views override this, and `split` keeps the result."""
        other = self._test_set(split)
        if other is None:
            return self._stored(split)
        # A test set's store numbers its images and types by lists of its own.
        found = other.split("test")
        question_types = numbered(other.question_types, self.question_types)
        return dataclasses.replace(
            found,
            images=numbered(other.image_ids, self._image_ids_of(split))[found.images],
            question_types=question_types[found.question_types],
            answer_types=numbered(other.answer_types, self.answer_types)[found.answer_types],
        )

    def _stored(self, split: str) -> Split:
        if split not in self.sizes:
            raise KeyError(split)
        group = f"splits/{split}"
        parts = {name: self._array(f"{group}/{name}") for name in store.ARRAYS}
        for name in store.SPARSE_ARRAYS:
            parts[name] = SparseRows(**self._array(f"{group}/{name}"))
        if self._has(f"{group}/nouns"):
            parts["nouns"] = self._array(f"{group}/nouns")
        if self._has(f"{group}/hints"):
            hinted = self._array(f"{group}/hints")
            parts["hints"] = np.zeros((len(parts["tokens"]), hinted["values"].shape[1]), np.float32)
            parts["hints"][hinted["rows"]] = hinted["values"]
        kept = self._records(split, "kept") or {}
        return Split(
            texts=np.array(self._records(split, "text"), object),
            kept={name: np.array(texts, object) for name, texts in kept.items()},
            **parts,
        )

    def _records(self, split: str, name: str) -> Any:
        """Return one field of a split's records, or None for an optional one that it lacks."""
        path = f"splits/{split}/records/{name}"
        is_absent = name in ("scores", "kept") and not self._has(path)
        return None if is_absent else self._json(path)

    def _attribute(self, name: str) -> Any:
        return self.file.read(lambda file: file.attrs.get(name))

    def _has(self, name: str) -> bool:
        return self.file.read(lambda file: name in file)

    def _array(self, name: str) -> Any:
        """Return an array, or the arrays of a group by their names."""
        return self.file.read(lambda file: _content(file[name]))

    def _json(self, name: str) -> Any:
        return json.loads(self._array(name).tobytes())


def _find(given: Path) -> StoreFile:
    with reading(given):
        path = (given if given.is_file() else given / store.FILE_NAME).absolute()
        if not path.is_file():
            raise DatasetError(
                f"there is no dataset in {given}. Make one with `raygge data import`, or check "
                "that its disk is mounted."
            )
    return StoreFile(path)


def _split_sizes(file: h5py.File) -> dict[str, int]:
    return {name: len(file[f"splits/{name}/tokens"]) for name in file["splits"]}


def _content(item: h5py.Dataset | h5py.Group) -> Any:
    return {name: item[name][:] for name in item} if isinstance(item, h5py.Group) else item[:]
