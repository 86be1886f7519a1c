"""Recognises a model's training questions in any dataset, by an eight-byte hash of each.

Checkpoints store these hashes, so what goes into one must never change.
"""

import hashlib
from collections.abc import Iterable

import numpy as np

from raygge.data.dataset import Dataset
from raygge.data.records import Question
from raygge.data.text import tokenize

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
