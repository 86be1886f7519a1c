"""Recognises a model's training questions and dev images in any dataset, by a hash of each.

Checkpoints store these hashes, so what goes into one must never change.
"""

import contextlib
import hashlib
from collections.abc import Iterable

import numpy as np

from raygge.data.dataset import Dataset
from raygge.data.records import Question
from raygge.data.text import tokenize
from raygge.data.views import WholeTrain, held_out
from raygge.errors import InputError
from raygge.results.experiment import Marks, image_hash
from raygge.training.checkpoint import Checkpoint

_last: dict[tuple[str, int], np.ndarray] = {}


def question_hashes(questions: Iterable[Question]) -> np.ndarray:
    """Hash each question's image id and words. Question ids change from one split to another."""
    texts = (f"{question.image}\n{' '.join(tokenize(question.text))}" for question in questions)
    digests = (
        hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=8).digest()
        for text in texts
    )
    return np.frombuffer(b"".join(digests), "<i8")


def train_hashes(dataset: Dataset) -> np.ndarray:
    """Return the distinct hashes of `train`. A reused worker keeps them for its later trials."""
    key = dataset.fingerprint, dataset.sizes["train"]  # the size tells whether val has joined it
    if key not in _last:
        _last.clear()
        _last[key] = np.unique(question_hashes(dataset.questions("train")))
    return _last[key]


def are_among(dataset: Dataset, split: str, hashes: np.ndarray) -> np.ndarray:
    """Return whether each question of a split has one of these hashes."""
    return np.isin(question_hashes(dataset.questions(split)), hashes)


def would_train_on(saved: Checkpoint, dataset: Dataset) -> np.ndarray:
    """Return the `train_hashes` of a run on `dataset` with this model's settings."""
    has_val = saved.settings.get("train.include_val") and dataset.sizes["val"]
    return train_hashes(WholeTrain(dataset) if has_val else dataset)


def dev_marks(view: Dataset) -> Marks:
    """Return the marks of a model that may have been chosen on the view's dev images."""
    images = view.image_names("dev") if "dev" in view.sizes else ()
    return Marks(dev_images=frozenset(map(image_hash, set(images))))


def dev_share(saved: Checkpoint, dataset: Dataset) -> float:
    """Return a model's `train.dev_from_test` if that gives its dev in `dataset`, and else 0."""
    share: float = saved.settings.get("train.dev_from_test", 0)
    if not share or dataset.fingerprint == saved.fingerprint:
        return share
    if saved.trained_on is None or "dev" in dataset.sizes:
        return 0
    if saved.marks.dev_images:
        with contextlib.suppress(InputError):
            if dev_marks(held_out(dataset, share)).dev_images <= saved.marks.dev_images:
                return share
        return 0
    # Without hashes of its dev images, the same training questions tell the same data.
    return share if np.array_equal(would_train_on(saved, dataset), saved.trained_on.numpy()) else 0


def marks_of(saved: Checkpoint, dataset: Dataset) -> Marks:
    """Return a model's marks. If it has no hashes of its dev images, its settings give them."""
    if saved.marks.dev_images:
        return saved.marks
    share = dev_share(saved, dataset)
    return saved.marks | dev_marks(held_out(dataset, share)) if share else saved.marks
