"""A dataset as one run or one model sees it. A view reads the same store, and copies no feature."""

import dataclasses
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from raygge.data.dataset import Columns, Dataset, Images
from raygge.data.records import Question, SparseRows, Split
from raygge.data.splits import in_order, is_test, shuffled
from raygge.data.vocabulary import Vocabulary, encode
from raygge.errors import InputError

_JOINED = ("train", "val")


class _View(Dataset):
    """Passes on whatever a subclass does not change."""

    def __init__(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))
        self._inner, self._splits, self._columns = dataset, {}, {}

    @cached_property
    def images(self) -> Images | None:
        return self._inner.images

    def _load(self, split: str) -> Split:
        return self._inner.split(split)

    def _load_columns(self, split: str) -> Columns:
        return self._inner.columns(split)

    def known_types(self) -> list[str | None]:
        return self._inner.known_types()

    def hints(self, split: str) -> np.ndarray | None:
        return self._inner.hints(split)

    def nouns(self, split: str) -> np.ndarray | None:
        return self._inner.nouns(split)

    def questions(self, split: str) -> list[Question]:
        return self._inner.questions(split)


class Reencoded(_View):
    """The tokens and labels are in another vocabulary, that of a model trained elsewhere."""

    def __init__(self, dataset: Dataset, vocabulary: Vocabulary) -> None:
        super().__init__(dataset)
        self.vocabulary = vocabulary

    def _load(self, split: str) -> Split:
        questions = self.questions(split)
        found = encode(
            questions,
            self.vocabulary,
            images=[question.image for question in questions],
            question_types=self.question_types,
            answer_types=self.answer_types,
        )
        return dataclasses.replace(found, images=self._inner.split(split).images)

    def nouns(self, split: str) -> np.ndarray | None:
        """Return None: the stored mask may have another width, and only training reads it."""
        return None


class Retyped(_View):
    """A model that was trained elsewhere is given each question's type as it numbered them."""

    def __init__(self, dataset: Dataset, types: Sequence[str | None]) -> None:
        super().__init__(dataset)
        self._types = [*types]

    def known_types(self) -> list[str | None]:
        return self._types


class WholeTrain(_View):
    """The validation questions are back in train, as papers use it. The vocabularies stay."""

    def __init__(self, dataset: Dataset) -> None:
        super().__init__(dataset)
        self.sizes = dataset.sizes | {"train": sum(dataset.sizes[p] for p in _JOINED), "val": 0}

    def _load(self, split: str) -> Split:
        if split != "train":
            return self._inner.split(split)
        train, val = (vars(self._inner.split(part)) for part in _JOINED)
        return Split(**{key: _join(train[key], val[key]) for key in train})

    def _load_columns(self, split: str) -> Columns:
        found = self._inner.columns(split)
        return found.followed_by(self._inner.columns("val")) if split == "train" else found

    def known_types(self) -> list[str | None]:
        return Dataset.known_types(self)

    def hints(self, split: str) -> np.ndarray | None:
        if split != "train":
            return self._inner.hints(split)
        found = {part: self._inner.hints(part) for part in _JOINED}
        if not (widths := [hints.shape[1] for hints in found.values() if hints is not None]):
            return None
        return np.concatenate(
            [
                np.zeros((self._inner.sizes[part], widths[0]), np.float32) if own is None else own
                for part, own in found.items()
            ]
        )

    def nouns(self, split: str) -> np.ndarray | None:
        if split != "train" or not self.has_nouns:
            return self._inner.nouns(split)
        return _join(*(self._inner.nouns(part) for part in _JOINED))

    def questions(self, split: str) -> list[Question]:
        parts = {"train": _JOINED, "val": ()}.get(split, (split,))
        return [question for part in parts for question in self._inner.questions(part)]


class HeldOut(_View):
    """No test set asks about an image of `dev`, which is the dataset's own or comes from test."""

    def __init__(
        self, dataset: Dataset, dev_from_test: float, earlier_dev: Collection[str] = ()
    ) -> None:
        """`earlier_dev` are further images to leave out, on which a model was chosen."""
        super().__init__(dataset)
        self._rows: dict[str, tuple[str, np.ndarray]] = {}
        if dev_from_test:
            images = _share_of_test_images(dataset, dev_from_test)
            self._rows["dev"] = "test", np.flatnonzero(_asks_about(dataset, "test", images))
        else:
            images = set(dataset.image_names("dev") if "dev" in dataset.sizes else ())
        images |= set(earlier_dev)
        for split in filter(is_test, dataset.sizes):
            self._rows[split] = split, np.flatnonzero(~_asks_about(dataset, split, images))
        sizes = dataset.sizes | {split: len(rows) for split, (_, rows) in self._rows.items()}
        self.sizes = {split: sizes[split] for split in in_order(sizes)}

    def _source(self, split: str) -> tuple[str, np.ndarray | slice]:
        return self._rows.get(split) or (split, slice(None))

    def _load(self, split: str) -> Split:
        source, rows = self._source(split)
        found = self._inner.split(source)
        return found if isinstance(rows, slice) else found.select(rows)

    def _load_columns(self, split: str) -> Columns:
        source, rows = self._source(split)
        return self._inner.columns(source).select(rows)

    def hints(self, split: str) -> np.ndarray | None:
        source, rows = self._source(split)
        return None if (found := self._inner.hints(source)) is None else found[rows]

    def nouns(self, split: str) -> np.ndarray | None:
        source, rows = self._source(split)
        return None if (found := self._inner.nouns(source)) is None else found[rows]

    def questions(self, split: str) -> list[Question]:
        source, rows = self._source(split)
        found = self._inner.questions(source)
        return found if isinstance(rows, slice) else [found[row] for row in rows]


class OtherImages(_View):
    """Each question has another image of its split. No seed is involved, so every model meets the
    same pairs."""

    def _load(self, split: str) -> Split:
        found = self._inner.split(split)
        names = self._inner.image_names(split)
        numbers = dict(zip(names, found.images, strict=True))
        order = shuffled(numbers, "images")
        following = dict(zip(order, [*order[1:], *order[:1]], strict=True))
        images = np.array([numbers[following[name]] for name in names], found.images.dtype)
        return dataclasses.replace(found, images=images)

    def hints(self, split: str) -> np.ndarray | None:
        """Return None: a hint tells of the regions of the question's own image."""
        return None


def held_out(dataset: Dataset, dev_from_test: float = 0) -> Dataset:
    """Return `dataset` with its dev images, if it has any, taken out of every test set."""
    return HeldOut(dataset, dev_from_test) if dev_from_test or "dev" in dataset.sizes else dataset


def _share_of_test_images(dataset: Dataset, share: float) -> set[str]:
    """No seed is involved, so every run on a dataset has the same dev and the same test."""
    if "dev" in dataset.sizes:
        raise InputError("this dataset has a dev split of its own. Leave --dev-from-test out.")
    if not len(dataset.split("test").labels.values):
        raise InputError("--dev-from-test needs test questions with answers, and these have none.")
    images = shuffled(set(dataset.image_names("test")), "dev")
    if not 0 < (count := round(share * len(images))) < len(images):
        raise InputError(
            f"--dev-from-test {share:g} takes {count:,} of the {len(images):,} test images. Choose "
            "a share that leaves both dev and test some."
        )
    return set(images[:count])


def _asks_about(dataset: Dataset, split: str, images: set[str]) -> np.ndarray:
    return np.array([name in images for name in dataset.image_names(split)], bool)


def _join(first: Any, second: Any) -> Any:
    if isinstance(first, SparseRows):
        return SparseRows(
            _join(first.offsets, first.offsets[-1] + second.offsets[1:]),
            _join(first.columns, second.columns),
            _join(first.values, second.values),
        )
    return np.concatenate([first, second])
