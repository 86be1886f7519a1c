"""What `raygge data info` reports and draws. Shares and scores are in percent."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from raygge.data.dataset import Dataset
from raygge.data.records import Question
from raygge.data.text import tokenize
from raygge.data.views import held_out
from raygge.data.vocabulary import Labeller
from raygge.errors import InputError
from raygge.files import atomic, named_output

Priors = Mapping[str, Counter[str]]
"""For each question type, how many questions have each answer."""
_FORMATS = ("png", "svg", "pdf")
_COLUMNS, _MOST_TYPES = 3, 12
_SIDES = {"train": (-0.2, "#0072b2"), "test": (0.2, "#e69f00")}


def summarize(dataset: Dataset) -> dict[str, Any]:
    dataset = held_out(dataset)
    questions = {name: dataset.questions(name) for name in dataset.sizes}
    label, classes = Labeller(dataset.vocabulary).label, dataset.region_classes()
    # Each answer is shown as train, or else the next split, most often spells it.
    spellings: dict[str, str] = {}
    for found in questions.values():
        for answer, _ in Counter(q.best_answer for q in found if q.best_answer).most_common():
            spellings.setdefault(label(answer), answer)
    priors = {
        name: _answer_priors(found, lambda answer: spellings.get(label(answer), answer))
        for name, found in questions.items()
    }
    images, embeddings = dataset.images, dataset.embeddings
    return {
        "directory": str(dataset.path.parent),
        "fingerprint": dataset.fingerprint,
        "splits": {
            name: _split_summary(dataset, name, priors[name], priors["train"]) for name in priors
        },
        "answers": len(dataset.vocabulary.answers),
        "words": len(dataset.vocabulary.words),
        "question_types": len(dataset.question_types),
        "regions": images.regions if images else 0,
        "fewest_regions": int(np.diff(images.offsets).min()) if images else 0,
        "feature_size": images.features.shape[1] if images else 0,
        "dtype": str(images.features.dtype) if images else None,
        "boxes": images is not None and images.boxes is not None,
        "region_classes": 0 if classes is None else len(set(classes) - {""}),
        "embedding_size": None if embeddings is None else embeddings.shape[1],
        "nouns": dataset.split("train").nouns is not None,
        "shifted": dataset.is_shifted,
        "shared": _shared(questions["train"] + questions["val"], questions["test"], label),
        "priors": _commonest_priors(priors["train"], priors["test"]),
        "source": dataset.source,
    }


def _answer_priors(questions: Sequence[Question], label: Callable[[str], str]) -> Priors:
    priors: dict[str, Counter[str]] = defaultdict(Counter)
    for question in questions:
        if question.best_answer is not None:
            priors[question.question_type][label(question.best_answer)] += 1
    return dict(priors)


def _prior_shift(train: Priors, other: Priors) -> float | None:
    """Return the total variation distance within a type, averaged over `other`'s questions."""
    size = sum(counts.total() for counts in other.values())
    moved = sum(c.total() * _distance(train.get(kind, Counter()), c) for kind, c in other.items())
    return moved / size if size else None


def _distance(first: Counter[str], second: Counter[str]) -> float:
    sizes = first.total(), second.total()
    common = sum(min(first[a] * sizes[1], second[a] * sizes[0]) for a in first.keys() & second)
    return 100 * (1 - common / max(sizes[0] * sizes[1], 1))


def _split_summary(dataset: Dataset, name: str, priors: Priors, train: Priors) -> dict[str, Any]:
    split = dataset.split(name)
    top = split.labels.top()
    shape = len(dataset.question_types), len(dataset.vocabulary.answers)
    guesses = dataset.split("train").prior_answers(shape)

    def percent(values: np.ndarray) -> float | None:
        return 100 * float(values.mean()) if priors else None

    return {
        "questions": len(split),
        "images": len(np.unique(split.images)),
        "labelled": bool(priors),
        "answer_coverage": percent(top >= 0),
        "accuracy_ceiling": percent(split.labels.at(top)),
        "prior_accuracy": percent(split.labels.at(guesses[split.question_types])),
        "prior_shift": _prior_shift(train, priors),
        "hints": 0 if split.hints is None else int(split.hints.any(1).sum()),
    }


def _shared(
    train: Sequence[Question], test: Sequence[Question], label: Callable[[str], str]
) -> dict[str, Any]:
    """Count the images and the whole records that test repeats from `train`."""

    def record(question: Question) -> tuple[str, ...]:
        return (
            question.image,
            label(question.best_answer or ""),
            *tokenize(question.text),
        )

    images = {question.image for question in train} & {question.image for question in test}
    known = {record(question) for question in train if question.image in images}
    repeats = [q.id for q in test if q.image in images and record(q) in known]
    return {"images": len(images), "records": len(repeats), "first_question_ids": repeats[:20]}


def _commonest_priors(train: Priors, test: Priors) -> list[dict[str, Any]]:
    """Return the commonest answers' shares for each type that both have, largest type first."""
    rows = []
    for kind in sorted(train.keys() & test, key=lambda k: (-(train[k] + test[k]).total(), k)):
        sides = {"train": train[kind], "test": test[kind]}
        answers = dict.fromkeys(a for counts in sides.values() for a, _ in counts.most_common(3))
        shares = {
            side: {answer: 100 * counts[answer] / counts.total() for answer in answers}
            for side, counts in sides.items()
        }
        rows.append({"question_type": kind, "shift": _distance(*sides.values()), **shares})
    return rows


def plot_priors(
    priors: Sequence[Mapping[str, Any]], path: Path, inputs: Iterable[Path] = ()
) -> None:
    """Draw the `priors` entry of a summary of the files `inputs`."""
    import matplotlib

    kind = path.suffix[1:].lower()
    if kind not in _FORMATS:
        raise InputError(f"--plot {path}: end the name with .png, .svg or .pdf.")
    if not priors:
        raise InputError("--plot needs test answers, under question types that train has too.")
    # Answers such as "$5 or $6" are text, not formulas.
    style: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _draw(priors[:_MOST_TYPES])
        try:
            with atomic(named_output("--plot", path, inputs)) as partial:
                figure.savefig(partial, format=kind, dpi=130)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from None


def _draw(priors: Sequence[Mapping[str, Any]]) -> Any:
    from matplotlib.figure import Figure

    columns, rows = min(len(priors), _COLUMNS), -(-len(priors) // _COLUMNS)
    figure = Figure((3.8 * columns, 0.7 + 1.9 * rows), layout="constrained")
    for number, prior in enumerate(priors, start=1):
        axes = figure.add_subplot(rows, columns, number)
        places = range(len(prior["train"]))
        for side, (shift, color) in _SIDES.items():
            shares = list(prior[side].values())
            axes.barh([place + shift for place in places], shares, 0.4, color=color, label=side)
        axes.set_yticks(places, [_short(answer) for answer in prior["train"]])
        axes.set_title(f"{_short(prior['question_type'])} (shift {prior['shift']:.0f}%)", size=10)
        axes.set_xlim(0, 100)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("share of the type's questions, %", size=10)
    return figure


def _short(text: str) -> str:
    return text if len(text) <= 24 else text[:23] + "…"
