"""A dataset that any sound method learns in seconds, and short runs on it.

Two question types have two answers each, one a little commoner. The image shows the answer, most
clearly in the hinted region. Images have 3 or 4 regions, so every run meets padding. The kept field
`group` says whether the answer is the `common` or the `rare` one.
"""

import atexit
import functools
import shutil
import tempfile
from pathlib import Path

import numpy as np

from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.data.records import ImageStream, Question
from raygge.data.store import write_store
from raygge.data.vocabulary import Vocabulary, collect_words
from raygge.training.config import RunConfig
from raygge.training.presets import resolve

_SIZES = {"train": 200, "val": 61, "test": 20}
_TYPES = {"what color": "what color is the red cup", "how many": "how many cups"}
_ANSWERS = ["red", "blue", "1", "2"]
_CLASSES = ["cup", "red cup", "cups", "table"]
_FEATURE_SIZE, _WIDTH = 8, 6


@functools.cache
def toy_dataset() -> Dataset:
    random = np.random.RandomState(0)
    splits: dict[str, list[Question]] = {name: [] for name in _SIZES}
    hints, blocks = {}, []
    for number, split in enumerate(np.repeat(list(_SIZES), list(_SIZES.values()))):
        name, kind = str(number), list(_TYPES)[number % 2]
        answer = 2 * (number % 2) + int(random.rand() < 0.4)
        text = _ANSWERS[answer]
        kept = (("group", "rare" if answer % 2 else "common"),)
        question = Question(name, name, _TYPES[kind], kind, "other", (text,), text, kept=kept)
        splits[split].append(question)
        regions = random.randint(3, 5)
        hints[name] = np.eye(regions)[random.randint(regions)]
        features = 0.3 * random.rand(regions, _FEATURE_SIZE)
        features[:, answer] += 1 + hints[name]
        corners = 0.5 * random.rand(regions, 2)
        blocks.append((features, np.hstack([corners, corners + 0.4])))

    directory = Path(tempfile.mkdtemp(prefix="raygge-toy-"))
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
    words, counts = collect_words(splits["train"]), [len(features) for features, _ in blocks]
    classes = [_CLASSES[region] for count in counts for region in range(count)]
    write_store(
        directory,
        splits,
        Vocabulary(words, _ANSWERS, _WIDTH),
        images=ImageStream(list(hints), counts, _FEATURE_SIZE, True, blocks, classes=classes),
        embeddings=random.randn(len(words), 8),
        hints=hints,
        nouns={name: np.tile(np.arange(_WIDTH) == 5, (n, 1)) for name, n in _SIZES.items()},
        source={"builtin": True},
    )
    return Dataset(directory)


def toy_config(settings: Settings, *, epochs: int, batch_size: int) -> RunConfig:
    short = {"train.epochs": epochs, "train.batch_size": batch_size}
    return resolve(short | settings, ["small"], DataInfo.of(toy_dataset()))
