"""A small generated dataset whose answer priors change from train to test.

It is a demo, tuned with test scores in view so that the methods differ within seconds of CPU time.
It is no evidence about them. Each question draws its type, noun and answer first, then a scene that
fits. Only `RandomState` is used, because NumPy promises never to change its streams.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from filelock import FileLock

from raygge.data import store
from raygge.data.dataset import Dataset
from raygge.data.records import ImageStream, Question
from raygge.data.vocabulary import Vocabulary, collect_answers, collect_words
from raygge.files import cache_directory

SEED = 0
SIZES = {"train": 20_000, "val": 3_000, "test": 4_000}
_NAME = "builtin-1"  # the cache folder: rename it whenever the generated content changes
_REGIONS, _FEATURE_SIZE = 6, 32

_NOUNS = ("dog", "car", "chair", "kite", "cup", "bag")
_YES_NO = ("yes", "no")
_ATTRIBUTES = {
    "color": ("red", "blue", "green", "white", "black"),
    "material": ("wood", "metal", "plastic", "leather"),
    "pattern": ("plain", "striped", "dotted", "checked"),
    "wet": _YES_NO,
    "old": _YES_NO,
}
_ENDINGS = ("", " here", " in the picture", " in this photo", " shown in this scene")


@dataclass(frozen=True)
class _Type:
    name: str
    template: str
    share: float
    asks: str
    answers: tuple[str, ...]

    @property
    def answer_type(self) -> str:
        if self.asks == "count":
            return "number"
        return "yes_no" if self.answers == _YES_NO else "other"


_TYPES = (
    _Type("is there a", "is there a {}", 0.08, "presence", _YES_NO),
    _Type("can you see", "can you see a {}", 0.07, "presence", _YES_NO),
    _Type("is the", "is the {} wet", 0.13, "wet", _YES_NO),
    _Type("does the", "does the {} look old", 0.12, "old", _YES_NO),
    _Type("how many", "how many {} shapes are there", 0.12, "count", ("1", "2", "3", "4")),
    _Type("what color is", "what color is the {}", 0.20, "color", _ATTRIBUTES["color"]),
    _Type("what material is", "what material is the {}", 0.14, "material", _ATTRIBUTES["material"]),
    _Type("what pattern is", "what pattern is the {}", 0.14, "pattern", _ATTRIBUTES["pattern"]),
)
# One feature direction for each of these.
_CODES = (
    *_NOUNS,
    *(value for name in ("color", "material", "pattern") for value in _ATTRIBUTES[name]),
    *("count", "wet", "old", "salience", "background"),
)


def builtin_dataset() -> Dataset:
    """Return the built-in dataset, which is generated into the cache on first use."""
    directory = cache_directory() / _NAME
    if not (directory / store.FILE_NAME).exists():
        directory.mkdir(parents=True, exist_ok=True)
        with FileLock(directory / "lock"):
            if not (directory / store.FILE_NAME).exists():
                generate(directory, SIZES)
    return Dataset(directory)


def generate(directory: Path, sizes: dict[str, int], seed: int = SEED) -> None:
    train_priors, test_priors = _priors(np.random.RandomState([seed, 0]))
    splits, features, boxes = {}, [], []
    hints: dict[str, np.ndarray] = {}
    first_id = 0
    for stream, (name, size) in enumerate(sizes.items(), start=1):
        random = np.random.RandomState([seed, stream])
        priors = test_priors if name == "test" else train_priors
        drawn = [_example(random, priors, str(first_id + row)) for row in range(size)]
        first_id += size
        splits[name] = [question for question, _, _ in drawn]
        hints |= {question.id: hint for question, _, hint in drawn}
        features.append(_render(random, np.concatenate([scene for _, scene, _ in drawn])))
        corners = random.uniform(0, 0.7, (size * _REGIONS, 2))
        boxes.append(np.hstack([corners, corners + random.uniform(0.1, 0.3, corners.shape)]))

    questions = [question for split in splits.values() for question in split]
    vocabulary = Vocabulary(collect_words(questions), list(collect_answers(splits["train"], 1)))
    width = vocabulary.max_question_length
    store.write_store(
        directory,
        splits,
        vocabulary,
        images=ImageStream(
            ids=[question.image for question in questions],
            counts=[_REGIONS] * len(questions),
            feature_size=_FEATURE_SIZE,
            has_boxes=True,
            blocks=zip(features, boxes, strict=True),
        ),
        hints=hints,
        nouns={
            name: np.array([_noun_mask(question, width) for question in split])
            for name, split in splits.items()
        },
        source={"builtin": True, "seed": seed},
    )


def _priors(random: np.random.RandomState) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return train's and test's priors: a (nouns, answers) table for each question type."""
    train, test = [], []
    for number, kind in enumerate(_TYPES):
        size = len(kind.answers)
        if size == 2:
            prior = np.roll([0.88, 0.12], number)
            shifted, favourites = prior[::-1], [int(prior.argmin())]
        else:
            # Test ranks the answers anew, with train's commonest in third place or lower.
            ranking = random.permutation(size)
            head = ranking[random.randint(2, size)]
            prior = np.where(np.arange(size) == head, 0.8, 0.2 / (size - 1))
            halving = 0.5 ** ranking.argsort()
            shifted = 0.8 * halving / halving.sum() + 0.2 / size
            favourites = list(random.choice([a for a in ranking[1:] if a != head], 2))
        # Shortcuts that the question type does not explain: a few nouns have their own answer.
        table = np.tile(prior, (len(_NOUNS), 1))
        for noun, favourite in zip(random.permutation(len(_NOUNS)), favourites, strict=False):
            table[noun] = 0.2 * prior + 0.8 * (np.arange(size) == favourite)
        train.append(table)
        test.append(np.tile(shifted, (len(_NOUNS), 1)))
    return train, test


def _example(
    random: np.random.RandomState, priors: list[np.ndarray], name: str
) -> tuple[Question, np.ndarray, np.ndarray]:
    """Return a question, its scene (regions, codes) and its hint (regions,)."""
    number = _draw(random, np.array([kind.share for kind in _TYPES]))
    kind, noun = _TYPES[number], random.randint(len(_NOUNS))
    answer = kind.answers[_draw(random, priors[number][noun])]

    agree = random.random_sample(10) < random.beta(15, 1)
    others = [other for other in kind.answers if other != answer]
    votes = zip(agree, random.randint(len(others), size=10), strict=True)
    question = Question(
        id=name,
        image=name,
        text=kind.template.format(_NOUNS[noun]) + _ENDINGS[random.randint(len(_ENDINGS))],
        question_type=kind.name,
        answer_type=kind.answer_type,
        answers=tuple(answer if agrees else others[other] for agrees, other in votes),
        best_answer=answer,
    )
    return question, *_scene(random, kind.asks, noun, answer)


def _scene(
    random: np.random.RandomState, asks: str, noun: int, answer: str
) -> tuple[np.ndarray, np.ndarray]:
    asked = int(answer) if asks == "count" else int(asks != "presence" or answer == "yes")
    distractors = [other for other in random.permutation(len(_NOUNS)) if other != noun]
    objects = [noun] * asked + distractors[: max(3 - asked, 1)]

    scene = np.zeros((_REGIONS, len(_CODES)))
    scene[:, _CODES.index("background")] = 4
    for region, category in enumerate(objects):
        visibility, occlusion, *picks = random.random_sample(2 + len(_ATTRIBUTES))
        if occlusion < 0.1:
            continue
        visibility = 0.2 + 0.8 * visibility
        strengths = {
            "background": 0,
            _NOUNS[category]: 4,
            "salience": 4 * (region < asked),
            "count": 1.5 * visibility * (objects.count(category) - 2.5),
        }
        for (attribute, values), pick in zip(_ATTRIBUTES.items(), picks, strict=True):
            fixed = region < asked and attribute == asks
            value = answer if fixed else values[int(pick * len(values))]
            if values is _YES_NO:
                strengths[attribute] = 1.5 * visibility * (1 if value == "yes" else -1)
            else:
                strengths[value] = 3.5 * visibility
        for code, strength in strengths.items():
            scene[region, _CODES.index(code)] = strength
    order = random.permutation(_REGIONS)
    return scene[order], (order < asked).astype(np.float32)


def _render(random: np.random.RandomState, regions: np.ndarray) -> np.ndarray:
    """Return noisy features (n, D), given the strength of each code (n, codes)."""
    hadamard: np.ndarray = np.ones((1, 1))
    while len(hadamard) < _FEATURE_SIZE:
        hadamard = np.kron(hadamard, [[1, 1], [1, -1]])
    signal = regions @ hadamard[1 : len(_CODES) + 1] / np.sqrt(_FEATURE_SIZE)
    # Rounding hides last-digit differences between maths libraries, so fingerprints agree. Adding
    # zero turns -0.0 into 0.0.
    return np.round(0.4 * (signal + random.standard_normal(signal.shape)) * 256) / 256 + 0.0


def _draw(random: np.random.RandomState, probabilities: np.ndarray) -> int:
    return int(probabilities.cumsum()[:-1].searchsorted(random.random_sample()))


def _noun_mask(question: Question, width: int) -> list[bool]:
    words = question.text.split()
    return [False] * (width - len(words)) + [word in _NOUNS for word in words]
