"""A dataset as one run or one model sees it. A view reads the same store, and copies no feature."""

import dataclasses
from collections.abc import Collection, Sequence
from functools import cached_property

import numpy as np

from raygge.data.dataset import Dataset, Images
from raygge.data.records import Question, Split
from raygge.data.splits import in_order, is_test, shuffled
from raygge.data.vocabulary import Vocabulary, encode
from raygge.errors import InputError


class _View(Dataset):
    """A dataset that gives whatever another does, until a subclass changes it."""

    def __init__(self, dataset: Dataset) -> None:
        vars(self).update(vars(dataset))
        self._inner = dataset
        self._splits = {}

    @cached_property
    def images(self) -> Images | None:
        return self._inner.images

    def _load(self, split: str) -> Split:
        return self._inner.split(split)

    def known_types(self) -> list[str | None]:
        return self._inner.known_types()

    def questions(self, split: str) -> list[Question]:
        return self._inner.questions(split)


class Reencoded(_View):
    """The tokens and labels are in another vocabulary, that of a model trained elsewhere."""

    def __init__(self, dataset: Dataset, vocabulary: Vocabulary) -> None:
        super().__init__(dataset)
        self.vocabulary = vocabulary

    def _load(self, split: str) -> Split:
        stored = self._inner.split(split)
        found = encode(
            self.questions(split),
            self.vocabulary,
            images=self._image_ids_of(split),
            question_types=self.question_types,
            answer_types=self.answer_types,
        )
        # The mask of nouns is left out: it may have another width, and only training reads it.
        return dataclasses.replace(found, images=stored.images, hints=stored.hints)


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
        size = dataset.sizes["train"] + dataset.sizes["val"]
        self.sizes = dataset.sizes | {"train": size, "val": 0}

    def _load(self, split: str) -> Split:
        found = self._inner.split(split)
        return found.followed_by(self._inner.split("val")) if split == "train" else found

    def known_types(self) -> list[str | None]:
        return Dataset.known_types(self)

    def questions(self, split: str) -> list[Question]:
        if split == "train":
            return self._inner.questions("train") + self._inner.questions("val")
        return [] if split == "val" else self._inner.questions(split)


class HeldOut(_View):
    """No test set asks about an image of `dev`, which is the dataset's own or comes from test."""

    def __init__(
        self, dataset: Dataset, dev_from_test: float, earlier_dev: Collection[str] = ()
    ) -> None:
        """`earlier_dev` are further images to leave out, on which a model was chosen."""
        super().__init__(dataset)
        self._rows: dict[str, tuple[str, np.ndarray]] = {}  # a split of `dataset`, and its rows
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

    def _load(self, split: str) -> Split:
        if split not in self._rows:
            return self._inner.split(split)
        source, rows = self._rows[split]
        return self._inner.split(source).select(rows)

    def questions(self, split: str) -> list[Question]:
        if split not in self._rows:
            return self._inner.questions(split)
        source, rows = self._rows[split]
        questions = self._inner.questions(source)
        return [questions[row] for row in rows]


class OtherImages(_View):
    """Each question has another image of its split. Every model meets the same pairs."""

    def _load(self, split: str) -> Split:
        found = self._inner.split(split)
        names = self._inner.image_names(split)
        numbers = dict(zip(names, found.images, strict=True))
        order = shuffled(numbers, "images")
        following = dict(zip(order, [*order[1:], *order[:1]], strict=True))
        images = np.array([numbers[following[name]] for name in names], found.images.dtype)
        # A hint tells of the regions of the question's own image.
        return dataclasses.replace(found, images=images, hints=None)


def held_out(dataset: Dataset, dev_from_test: float = 0) -> Dataset:
    """Return `dataset` with its dev images, if it has any, taken out of every test set."""
    return HeldOut(dataset, dev_from_test) if dev_from_test or "dev" in dataset.sizes else dataset


def _share_of_test_images(dataset: Dataset, share: float) -> set[str]:
    """Return the images that become dev. They are the same for every run on a dataset."""
    if "dev" in dataset.sizes:
        raise InputError("this dataset has a dev split of its own. Leave --dev-from-test out.")
    if not len(dataset.split("test").labels.values):
        raise InputError("--dev-from-test needs test questions with answers, and these have none.")
    images = shuffled(set(dataset.image_names("test")), "dev")
    count = round(share * len(images))
    if not 0 < count < len(images):
        raise InputError(
            f"--dev-from-test {share:g} takes {count:,} of the {len(images):,} test images. Choose "
            "a share that leaves both dev and test some."
        )
    return set(images[:count])


def _asks_about(dataset: Dataset, split: str, images: set[str]) -> np.ndarray:
    return np.array([name in images for name in dataset.image_names(split)], bool)
