"""A dataset at the papers' sizes, and the runs that the benchmarks compare."""

from pathlib import Path

import numpy as np

from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.records import ImageStream, Question
from raygge.data.store import write_store
from raygge.data.text import tokenize
from raygge.data.vocabulary import Vocabulary

REGIONS, FEATURES, WORDS, ANSWERS, TYPES, QUESTIONS_PER_IMAGE = 36, 2048, 19_901, 2274, 65, 5

_RELEASED_GGE = {"method.shortcut_head": "rubi", "method.pseudo_label_detach": False}
RUNS: dict[str, Settings] = {
    "updn": {"method.name": "baseline"},
    "gge_tog": {"method.name": "gge", **_RELEASED_GGE},
    "gge_iter": {
        "method.name": "gge",
        "method.schedule": "iter",
        "method.shortcut_tap": "inner",
        **_RELEASED_GGE,
    },
    "genb": {"method.name": "genb", "method.distill_form": "softmax_kl"},
    "hqd_em": {
        "method.name": "hqd_em",
        "method.hqd_sampling": "padded_batch",
        "method.hqd_every": 2,
        "method.hqd_margin_mode": "none",
        "method.beta_schedule": "step",
        "method.supcon_form": "batch",
    },
}
"""The settings under which raygge does the same maths as the plain step."""


def texts(count: int) -> list[tuple[str, str]]:
    """Questions and their types. Like VQA v2's, they have 6.2 words and one of 65 openings."""
    rng = np.random.default_rng(0)

    def words(size: int, vocabulary: int) -> list[str]:
        shares = 1 / np.arange(1, vocabulary + 1)
        return [f"w{n}" for n in rng.choice(vocabulary, size, p=shares / shares.sum())]

    openings = [" ".join(words(rng.integers(1, 4), 20)) for _ in range(TYPES)]
    kinds = [openings[int(word[1:])] for word in words(count, TYPES)]
    lengths = (3 + rng.poisson(3.2, count)).clip(max=14)
    supply = iter(words(lengths.sum(), WORDS))
    return [
        (" ".join([kind, *(next(supply) for _ in range(length - len(kind.split())))]), kind)
        for kind, length in zip(kinds, lengths, strict=True)
    ]


def paper_sized(directory: Path, images: int, dtype: str = "float32") -> Dataset:
    """Question n is about image n % `images`, so consecutive rows never share one."""
    rng = np.random.default_rng(0)
    asked = texts(images * QUESTIONS_PER_IMAGE)
    questions = []
    for number, (text, kind) in enumerate(asked):
        top, other = (f"a{n}" for n in rng.integers(ANSWERS, size=2))
        answers = (top,) * 8 + (other,) * 2
        questions.append(
            Question(str(number), str(number % images), text, kind, "other", answers, top)
        )

    used = dict.fromkeys(word for text, _ in asked for word in tokenize(text))
    words = list(used | dict.fromkeys(f"w{n}" for n in range(WORDS)))[:WORDS]
    corners = np.linspace(0, 0.5, 2 * REGIONS).reshape(REGIONS, 2)
    boxes = np.hstack([corners, corners + 0.4])
    blocks = (
        (rng.standard_normal((REGIONS, FEATURES), np.float32).clip(0), boxes) for _ in range(images)
    )
    write_store(
        directory,
        {"train": questions, "val": questions[:8], "test": questions[:8]},
        Vocabulary(words, [f"a{n}" for n in range(ANSWERS)]),
        images=ImageStream(
            list(map(str, range(images))), [REGIONS] * images, FEATURES, True, blocks, dtype
        ),
    )
    return Dataset(directory)
