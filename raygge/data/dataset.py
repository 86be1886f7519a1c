"""Reads a store. Each part loads on first use, so a search never loads the test split."""

import dataclasses
import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np

from raygge.data import store
from raygge.data.records import Question, SparseRows, Split, Written, priors_differ
from raygge.data.splits import ROLES, in_order
from raygge.data.store import StoreFile, reading
from raygge.data.vocabulary import Labeller, Vocabulary, positions
from raygge.errors import DatasetError


@dataclass(frozen=True)
class Images:
    """The regions of all images, mapped from disk: processes on a node share one copy."""

    offsets: np.ndarray  # (images + 1,)
    features: np.ndarray  # (all regions, D)
    boxes: np.ndarray | None  # (all regions, 4)

    @cached_property
    def regions(self) -> int:
        """The most that one image has."""
        return int(np.diff(self.offsets).max())

    @cached_property
    def ragged(self) -> bool:
        return int(np.diff(self.offsets).min()) != self.regions

    def followed_by(self, other: "Images") -> "Images":
        """Return the images of both for a loader, with no copy of either's features."""

        def stacked(first: np.ndarray | None, second: np.ndarray | None) -> Any:
            return None if first is None or second is None else _Stacked(first, second)

        return Images(
            np.concatenate([self.offsets, self.offsets[-1] + other.offsets[1:]]),
            stacked(self.features, other.features),
            stacked(self.boxes, other.boxes),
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


@dataclass(frozen=True)
class Columns:
    """The fields of a split that are text: the questions, and whatever else the import kept."""

    texts: np.ndarray  # (N,)
    kept: dict[str, np.ndarray]  # (N,) each, with None where a question lacks the field

    @classmethod
    def of(cls, texts: Sequence[str], kept: Mapping[str, Sequence[str | None]]) -> Self:
        return cls(np.array(texts, object), {n: np.array(own, object) for n, own in kept.items()})

    @cached_property
    def values(self) -> dict[str, list[str]]:
        """The distinct values of each kept field, in order."""
        return {name: sorted(set(own) - {None}) for name, own in self.kept.items()}

    @cached_property
    def codes(self) -> dict[str, np.ndarray]:
        """Each question's place in `values`, or -1."""
        places = {name: positions(values) for name, values in self.values.items()}
        return {
            name: np.array([places[name].get(value, -1) for value in own], np.int64)
            for name, own in self.kept.items()
        }

    def field(self, name: str) -> np.ndarray:
        return self.kept[name] if name in self.kept else np.full(len(self.texts), None)

    def select(self, rows: np.ndarray | slice) -> "Columns":
        return Columns(self.texts[rows], {name: own[rows] for name, own in self.kept.items()})

    def followed_by(self, other: "Columns") -> "Columns":
        kept = {n: np.append(self.field(n), other.field(n)) for n in self.kept | other.kept}
        return Columns(np.append(self.texts, other.texts), kept)


class Dataset:
    """An imported dataset, which gives only the data that it was opened on.

    A read raises `DatasetReplacedError` if other data has taken its place, and `DatasetError` if
    the file is damaged or out of reach. A failed read can be tried again.
    """

    def __init__(
        self, directory: Path | StoreFile, test_sets: Mapping[str, "Dataset"] | None = None
    ) -> None:
        """Open the store in `directory`. By default its further `test_sets` are those beside it."""
        self.file = directory if isinstance(directory, StoreFile) else _find(directory)
        self.path, self.fingerprint = self.file.path, self.file.fingerprint
        source, sizes, self.has_hints, self.has_nouns = self.file.read(_outline)
        self.source: dict[str, Any] = json.loads(source)
        marked = self.file.read(lambda file: file.attrs.get("marked_answers", "null"))
        self.vocabulary = Vocabulary(**self._json("vocabulary"), marked=json.loads(marked))
        self.question_types: list[str] = self._json("names/question_types")
        self.answer_types: list[str] = self._json("names/answer_types")
        self.test_sets: dict[str, Dataset] = (
            self._sets_beside() if test_sets is None else dict(test_sets)
        )
        for name, other in self.test_sets.items():
            sizes[f"test/{name}"] = other.sizes["test"]
            self.answer_types = list(dict.fromkeys(self.answer_types + other.answer_types))
        self.sizes: dict[str, int] = {split: sizes[split] for split in in_order(sizes)}
        self._splits: dict[str, Split] = {}
        self._columns: dict[str, Columns] = {}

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
        return Images(self._array("images/offsets"), features, boxes)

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
        measured = self.file.read(lambda file: file.attrs.get("priors_differ"))
        if measured is None:
            return priors_differ(self._stored("train"), self._stored("test"))
        return bool(measured)

    def split(self, name: str) -> Split:
        if name not in self._splits:
            self._splits[name] = self._load(name)
        return self._splits[name]

    def columns(self, split: str) -> Columns:
        """Return the questions' texts and kept fields, which is far quicker than `questions`."""
        if split not in self._columns:
            self._columns[split] = self._load_columns(split)
        return self._columns[split]

    def known_types(self) -> list[str | None]:
        """Return the name of each row of a model's tables, or None if train has no such type."""
        met = set(np.unique(self.split("train").question_types).tolist())
        return [name if row in met else None for row, name in enumerate(self.question_types)]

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
        """Return the hints (N, K), which are all zero for a question that has none."""
        if split not in ROLES or not self._has(name := f"splits/{split}/hints"):
            return None
        stored = self._array(name)
        hints = np.zeros((self.sizes[split], stored["values"].shape[1]), np.float32)
        hints[stored["rows"]] = stored["values"]
        return hints

    def nouns(self, split: str) -> np.ndarray | None:
        """Return a mask (N, T) that is true at the nouns among the padded tokens."""
        if not (self.has_nouns and split in ROLES):
            return None
        return np.asarray(self._array(f"{self._group(split)}/nouns"))

    def questions(self, split: str) -> list[Question]:
        """Return the records as they were imported."""
        if other := self._test_set(split):
            return other.questions("test")
        arrays = self.split(split)
        stored = self._array(f"{self._group(split)}/records")
        records = {name: json.loads(content.tobytes()) for name, content in stored.items()}
        kept, scores = records.get("kept", {}).items(), records.get("scores")
        return [
            Question(
                id=records["id"][row],
                image=self.image_ids[arrays.images[row]],
                text=records["text"][row],
                question_type=self.question_types[arrays.question_types[row]],
                answer_type=self.answer_types[arrays.answer_types[row]],
                answers=tuple(records["answers"][row]),
                best_answer=records["best_answer"][row],
                scores=tuple(scores[row]) if scores else (),
                kept=tuple([(name, own[row]) for name, own in kept if own[row] is not None]),
            )
            for row in range(len(arrays))
        ]

    def answer_spellings(self) -> dict[str, str]:
        """Return how train most often writes each answer that the vocabulary spells otherwise."""
        records = "splits/train/records"
        given = Counter(self._json(f"{records}/best_answer"))
        if self._has(f"{records}/scores"):
            given.update(answer for own in self._json(f"{records}/answers") for answer in own)
        labeller = Labeller(self.vocabulary)
        # The commonest comes last, and so it stands.
        found = {labeller.label(a): a for a, _ in reversed(given.most_common()) if a}
        return {label: a for label, a in found.items() if label != a and label in labeller.ids}

    def spelt_answers(self, others: Mapping[str, str] | None = None) -> list[str]:
        """Return the vocabulary's answers as train spells them, or failing that as `others` do."""
        spellings = {**(others or {}), **self.answer_spellings()}
        return [spellings.get(answer, answer) for answer in self.vocabulary.answers]

    def written(self, split: str) -> Written | None:
        """Return how the files wrote the ids of `split`, unless the store does not record it."""
        text = self.file.read(lambda file: file.attrs.get("written"))
        ours = Written(**json.loads(text)) if text else None
        if (other := self._test_set(split)) and (theirs := other.written("test")):
            return Written((ours.images if ours else {}) | theirs.images, theirs.text_ids)
        return ours

    def region_classes(self, split: str = "train") -> np.ndarray | None:
        """Return the class name of each region of `images_of(split)`, if they were imported."""
        found = self.classes(split)
        return None if found is None else np.array(found[0], object)[found[1]]

    def classes(self, split: str) -> tuple[list[str], np.ndarray] | None:
        """Return the same as a list of names, and each region's place in it."""
        if not self.has_classes:
            return None
        if not ((other := self._test_set(split)) and other.images):
            return self._classes
        if not other.has_classes:
            return None
        (names, ours), (more, theirs) = self._classes, other._classes
        return names + more, np.append(ours, len(names) + theirs.astype(np.int32))

    @cached_property
    def has_classes(self) -> bool:
        return self._has("images/classes")

    @cached_property
    def _classes(self) -> tuple[list[str], np.ndarray]:
        return self._json("names/classes"), self._array("images/classes")

    def is_intact(self) -> bool:
        """Return whether the content still matches the fingerprint. This reads the whole file."""
        return self.file.is_intact()

    def paths(self) -> list[Path]:
        """Return the files of the store and of its further test sets."""
        return [self.path, *(own.path for own in self.test_sets.values())]

    def check(self) -> None:
        """Raise the error that a read would, if the store or a test set is no longer there."""
        for dataset in (self, *self.test_sets.values()):
            dataset.file.check()

    def _sets_beside(self) -> dict[str, "Dataset"]:
        with reading(folder := self.path.parent / store.TEST_SETS):
            paths = sorted(folder.glob(f"*/{store.FILE_NAME}"))
        found = {path.parent.name: Dataset(StoreFile(path), {}) for path in paths}
        # One that was made for a dataset since replaced no longer counts.
        return {n: own for n, own in found.items() if own.source.get("extends") == self.fingerprint}

    def _test_set(self, split: str) -> "Dataset | None":
        return self.test_sets.get(split.partition("/")[2])

    def _image_ids_of(self, split: str) -> list[str]:
        other = self._test_set(split)
        return list(dict.fromkeys(self.image_ids + other.image_ids)) if other else self.image_ids

    def _stored(self, split: str) -> Split:
        group = self._group(split)
        parts = {f.name: self._array(f"{group}/{f.name}") for f in dataclasses.fields(Split)}
        parts |= {name: SparseRows(**v) for name, v in parts.items() if isinstance(v, dict)}
        return Split(**parts)

    def _load(self, split: str) -> Split:
        if not (other := self._test_set(split)):
            return self._stored(split)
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

    def _load_columns(self, split: str) -> Columns:
        if other := self._test_set(split):
            return other.columns("test")
        records = f"{self._group(split)}/records"
        kept = self._json(f"{records}/kept") if self._has(f"{records}/kept") else {}
        return Columns.of(self._json(f"{records}/text"), kept)

    def _group(self, split: str) -> str:
        if split not in self.sizes:
            raise KeyError(split)
        return f"splits/{split}"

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


def _outline(file: h5py.File) -> tuple[str, dict[str, int], bool, bool]:
    """Return the source, the size of each split, and whether there are hints and nouns."""
    sizes = {name: len(file[f"splits/{name}/tokens"]) for name in file["splits"]}
    has_hints = any(f"splits/{name}/hints" in file for name in sizes)
    return file.attrs["source"], sizes, has_hints, "splits/train/nouns" in file


def _content(item: h5py.Dataset | h5py.Group) -> Any:
    return {name: item[name][:] for name in item} if isinstance(item, h5py.Group) else item[:]
