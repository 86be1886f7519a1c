"""Scores of predicted answers and of their grounding, in percent. docs/metrics.md defines each."""

import functools
import math
from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field

from raygge.config import Spec
from raygge.data.dataset import Dataset
from raygge.data.records import Split
from raygge.data.text import normalize_answer, normalize_punctuation

USABLE_GROUP = 10  # questions that a group needs before its size is trusted
_TAIL = 1.2
_LIFT_CAP = 3
_GROUNDING_NAMES = ("cgr", "cgw", "cgd", "cgr_mass", "cgw_mass", "cgd_mass")


class Predictions(NamedTuple):
    """What a model gives for the N questions of a split."""

    answers: np.ndarray  # (N,)
    attention: np.ndarray | None  # (N, K)
    confidence: np.ndarray | None = None  # (N,)


def accuracy_metrics(dataset: Dataset, split: str, answers: np.ndarray) -> dict[str, float]:
    """Return the metrics of `answers` (N,), named `SPLIT/METRIC`. Empty groups are left out."""
    arrays = dataset.split(split)
    scores = 100 * arrays.labels.at(answers)
    metrics = {"accuracy": scores.mean()}
    for number, name in enumerate(dataset.answer_types):
        if (chosen := arrays.answer_types == number).any():
            metrics.setdefault(name, scores[chosen].mean())
    if split == "val":
        balanced = metrics["balanced"] = metrics["robust"] = _balanced(dataset, scores)
        if (chosen := tail_questions(dataset)).any():
            tail = metrics["tail"] = scores[chosen].mean()
            metrics["robust"] = 2 * balanced * tail / (balanced + tail) if balanced + tail else 0
        metrics["contrary"] = contrary(dataset, answers)
    return {f"{split}/{name}": float(value) for name, value in metrics.items()}


def metric_names(dataset: Dataset, split: str) -> list[str]:
    """Return the metrics that a run on `dataset` can report for `split`.

    A grounding metric is absent from a model with no attention, and where its group is empty.
    """
    names = list(accuracy_metrics(dataset, split, np.zeros(dataset.sizes[split], np.int64)))
    hints = dataset.split(split).hints
    if hints is not None and hints.any():
        names += [f"{split}/{name}" for name in _GROUNDING_NAMES]
    return names


def group_sizes(dataset: Dataset, split: str) -> np.ndarray:
    """Count the questions (types, C + 1) by top answer. The last column is "no known answer"."""
    sizes = np.zeros((len(dataset.question_types), len(dataset.vocabulary.answers) + 1), np.int64)
    np.add.at(sizes, _groups(dataset.split(split)), 1)
    return sizes


def tail_questions(dataset: Dataset) -> np.ndarray:
    """Return which val questions have an answer that is not among their type's common ones."""
    sizes = group_sizes(dataset, "train")
    usable = sizes >= USABLE_GROUP
    count = usable.sum(1, keepdims=True)
    mean = (sizes * usable).sum(1, keepdims=True) / count.clip(1)
    return ((sizes < _TAIL * mean) & (count >= 2))[_groups(dataset.split("val"))]


def commonest_answers(dataset: Dataset) -> np.ndarray:
    """Return each question type's answer with the highest total soft score in train."""
    return _totals(dataset, "train").argmax(1)


def contrary(dataset: Dataset, answers: np.ndarray) -> float:
    """Return `val/contrary`: how often `answers` go against the prior, and how well they do it.

    It is the geometric mean of the share of answers that are not their type's commonest, and of
    the score that those earn. That score counts only up to a multiple of the lift: what the answers
    would lose if they were shuffled within each type. So a lookup by type scores 0.
    """
    val = dataset.split("val")
    types, scores = val.question_types, val.labels.at(answers)
    departs = answers != commonest_answers(dataset)[types]
    shuffled = _totals(dataset, "val")[types, answers] / np.bincount(types)[types]
    lift = max(0, round((scores - shuffled).mean(), 12))
    return 100 * math.sqrt(departs.mean() * min((scores * departs).mean(), _LIFT_CAP * lift))


def _totals(dataset: Dataset, split: str) -> np.ndarray:
    """Return the total soft score (question types, C) of each answer."""
    arrays = dataset.split(split)
    shape = len(dataset.question_types), len(dataset.vocabulary.answers)
    return arrays.labels.sum_by(arrays.question_types, shape)


def _balanced(dataset: Dataset, scores: np.ndarray) -> float:
    """Return val's mean score, with the rare answers of each type weighed up."""
    types, answers = _groups(dataset.split("val"))
    weights = 1 / group_sizes(dataset, "val")[types, answers].clip(USABLE_GROUP)
    # Rescaled so that each type's weights add up to its size.
    weights *= np.bincount(types)[types] / np.bincount(types, weights)[types]
    return float(np.average(scores, weights=weights))


def _groups(split: Split) -> tuple[np.ndarray, np.ndarray]:
    return split.question_types, split.labels.top()


class GroundingConfig(Spec):
    attention_threshold: float = Field(0.2, ge=0, lt=1)
    """A region is attended if its attention is above this."""
    right_threshold: float = Field(0.6, gt=0, le=1)
    """A prediction is right if its soft score is at least this."""
    hint_fraction: float = Field(0.5, gt=0, le=1)
    """A region is relevant if its hint is at least this share of the question's highest."""


def _grounding_groups(
    scores: np.ndarray, hints: np.ndarray, config: GroundingConfig
) -> dict[str, np.ndarray]:
    """Return which questions are behind CGR and CGW, from soft scores (N,) and hints (N, K)."""
    hinted, right = hints.sum(1) > 0, scores >= config.right_threshold
    return {"cgr": hinted & right, "cgw": hinted & ~right}


def grounding_metrics(
    scores: np.ndarray, attention: np.ndarray, hints: np.ndarray, config: GroundingConfig
) -> dict[str, float]:
    """Return CGR, CGW and CGD. One whose group is empty is left out, and CGD with it."""
    attended = attention > config.attention_threshold
    relevant = hints >= config.hint_fraction * hints.max(1, keepdims=True)
    forms = {"": (attended & relevant).any(1), "_mass": (attended * hints).sum(1, dtype=float)}
    groups = _grounding_groups(scores, hints, config)
    metrics: dict[str, float] = {}
    for suffix, values in forms.items():
        means = {name: 100 * values[rows].mean() for name, rows in groups.items() if rows.any()}
        if len(means) == len(groups):
            means["cgd"] = means["cgr"] - means["cgw"]
        metrics |= {name + suffix: float(mean) for name, mean in means.items()}
    return metrics


def split_metrics(
    dataset: Dataset, split: str, found: Predictions, grounding: GroundingConfig
) -> dict[str, float]:
    """Return the accuracies and the grounding, which are cheap enough for every epoch."""
    metrics = accuracy_metrics(dataset, split, found.answers)
    if found.attention is not None and (hints := dataset.split(split).hints) is not None:
        scores = dataset.split(split).labels.at(found.answers)
        grounded = grounding_metrics(scores, found.attention, hints, grounding)
        metrics |= {f"{split}/{name}": value for name, value in grounded.items()}
    return metrics


Evaluator = Literal["2021", "legacy"]

_punctuation = functools.lru_cache(maxsize=1 << 18)(normalize_punctuation)


def official_score(prediction: str, answers: Sequence[str], evaluator: Evaluator) -> float:
    """Return the official VQA accuracy of one answer, which compares strings.

    It is the mean, leaving out each annotator in turn, of min(1, matches among the others / 3).
    """
    prediction = _clean(prediction)
    if evaluator == "legacy":
        prediction = normalize_answer(prediction)
        if len(set(answers)) > 1:
            answers = [_punctuation(answer) for answer in answers]
    else:
        answers = [_clean(answer) for answer in answers]
        if len(set(answers)) > 1:
            prediction = normalize_answer(prediction)
            answers = [normalize_answer(answer) for answer in answers]
    matches = answers.count(prediction)
    return sum(min(1, (matches - (own == prediction)) / 3) for own in answers) / len(answers)


def _clean(answer: str) -> str:
    return answer.replace("\n", " ").replace("\t", " ").strip()


def scorecard(
    dataset: Dataset,
    split: str,
    found: Predictions,
    grounding: GroundingConfig,
    evaluator: Evaluator,
    seen: np.ndarray | None = None,
) -> tuple[dict[str, float], dict[str, int]]:
    """Return all that `raygge evaluate` prints: metrics, and the size of each one's group.

    Names start `SPLIT/`. If `seen` marks any question as trained on, the others make a group.
    """
    arrays, questions = dataset.split(split), dataset.questions(split)
    groups = {"accuracy": np.ones(len(arrays), bool)}
    if seen is not None and seen.any():
        groups["unseen_accuracy"] = ~seen
    for number, name in enumerate(dataset.answer_types):
        groups.setdefault(name, arrays.answer_types == number)
    for number, name in enumerate(dataset.question_types):
        groups[f"question_type/{name}"] = arrays.question_types == number
    groups = {name: rows for name, rows in groups.items() if rows.any()}

    soft = arrays.labels.at(found.answers)
    forms = {"": soft}
    # Leaving one annotator out means nothing where there is only one.
    if all(question.has_annotators for question in questions):
        # These are the texts that `predict` writes for the official evaluator.
        spelt = dataset.spelt_answers()
        texts = [spelt[answer] for answer in found.answers]
        forms["official/"] = np.array(
            [official_score(t, q.answers, evaluator) for t, q in zip(texts, questions, strict=True)]
        )
    metrics = split_metrics(dataset, split, found, grounding)
    metrics[f"{split}/upper_bound"] = 100 * float(arrays.labels.at(arrays.labels.top()).mean())
    for prefix, values in forms.items():
        for name, rows in groups.items():
            metrics.setdefault(f"{split}/{prefix}{name}", 100 * float(values[rows].mean()))

    if found.attention is not None and arrays.hints is not None:
        groups |= _grounding_groups(soft, arrays.hints, grounding)
        groups["cgd"] = groups["cgr"] | groups["cgw"]
    return metrics, {f"{split}/{name}": int(rows.sum()) for name, rows in groups.items()}
