"""What reports need from a tested model besides its metrics. Its worker computes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from raygge.data.dataset import Dataset
from raygge.data.records import questions_digest
from raygge.data.splits import is_test
from raygge.data.views import OtherImages
from raygge.methods import Method
from raygge.methods.baseline import Baseline
from raygge.results.predictions import AnsweredSet, column_name, curve_point, encode
from raygge.results.run import Shares
from raygge.training.controls import (
    STRENGTHS,
    Answers,
    BySplit,
    controls_from_baseline,
    controls_from_data,
    curve_offsets,
    table_answers,
)
from raygge.training.evaluation import predict_split, scored_splits
from raygge.training.metrics import GroundingConfig, accuracy_metrics, group_sizes, split_metrics
from raygge.training.overlap import are_among, train_hashes

_SHOWN_TYPES, _SHOWN_ANSWERS = 8, 5


@dataclass
class Diagnosis:
    seen: dict[str, np.ndarray]
    """Which questions of each test set are also in train."""
    answers: dict[str | None, BySplit]
    """The answers of the model (None), and of each control that has no run."""
    summary: dict[str, Any] = field(default_factory=dict)
    """What the run's record keeps: shares of answers, overlap, and a baseline's controls."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The model's checks on each test set, and its scores on the further ones."""
    confidence: dict[str, np.ndarray] = field(default_factory=dict)
    curve: dict[str, np.ndarray] = field(default_factory=dict)
    """A baseline's answers (N, strengths) on each split, along the prior curve."""


def diagnose(method: Method, prior: Tensor, dataset: Dataset, batch_size: int) -> Diagnosis:
    """Answer each test set with its own images and with others, and trace a baseline's curve."""
    tables = table_answers(dataset)
    found = Diagnosis(_seen_in_train(dataset), {None: {}})
    found.answers.update(controls_from_data(tables).items())

    def with_shuffled(split: str, given: np.ndarray, offsets: Tensor | None = None) -> Answers:
        if not (method.needs_images and is_test(split)):
            return Answers(given, given)
        other = predict_split(method, OtherImages(dataset), split, batch_size, offsets)
        return Answers(given, other.answers)

    for split, seen in found.seen.items():
        predicted = predict_split(method, dataset, split, batch_size)
        assert predicted.confidence is not None
        found.confidence[split] = predicted.confidence
        found.answers[None][split] = answers = with_shuffled(split, predicted.answers)
        found.metrics |= _checks(dataset, split, answers, seen)
        if split == "test":
            found.summary["answers"] = answer_shares(dataset, split, answers.given)
            if _is_constant(dataset, answers.given, by_type=method.needs_images):
                found.summary["constant"] = True
        else:
            found.metrics |= split_metrics(dataset, split, predicted, GroundingConfig())
    for split, seen in found.seen.items():
        if seen.any():
            found.summary.setdefault("overlap", {})[split] = [int(seen.sum()), len(seen)]
    if dataset.test_sets:
        found.summary["test_sets"] = fingerprints_of_test_sets(dataset)
    if not isinstance(method, Baseline):
        return found

    offsets = curve_offsets(prior, method.config.loss_family).to(next(method.parameters()))
    points: dict[float, BySplit] = {strength: {} for strength in STRENGTHS}
    for split in tables:
        found.curve[split] = predict_split(method, dataset, split, batch_size, offsets).answers
        given, shuffled = with_shuffled(split, found.curve[split], offsets)
        for place, strength in enumerate(STRENGTHS):
            points[strength][split] = Answers(given[:, place], shuffled[:, place])
    found.answers["prior_corrected"] = points[1]  # Reports take its metrics from the curve.
    for control, by_split in controls_from_baseline(tables, points[0]).items():
        found.answers[control] = by_split
        found.summary[control] = _control_metrics(dataset, by_split, found.seen)
    found.summary["prior_curve"] = [
        {"strength": strength, "metrics": _control_metrics(dataset, by_split, found.seen)}
        for strength, by_split in points.items()
    ]
    return found


def table_control_metrics(dataset: Dataset) -> dict[str, dict[str, float]]:
    """Return the metrics of each control that needs no model."""
    seen = _seen_in_train(dataset)
    return {
        control: _control_metrics(dataset, by_split, seen)
        for control, by_split in controls_from_data(table_answers(dataset)).items()
    }


def _seen_in_train(dataset: Dataset) -> dict[str, np.ndarray]:
    tests = filter(is_test, scored_splits(dataset, test=True))
    return {split: are_among(dataset, split, train_hashes(dataset)) for split in tests}


def _control_metrics(
    dataset: Dataset, by_split: BySplit, seen: Mapping[str, np.ndarray]
) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for split, answers in by_split.items():
        metrics |= accuracy_metrics(dataset, split, answers.given)
        if is_test(split):
            metrics |= _checks(dataset, split, answers, seen[split])
    return metrics


def _checks(dataset: Dataset, split: str, answers: Answers, seen: np.ndarray) -> dict[str, float]:
    """Return a test set's accuracy with other images, its drop, and that on unseen questions."""
    labels = dataset.split(split).labels
    given, shuffled = 100 * labels.at(answers.given), 100 * labels.at(answers.shuffled)
    found = {"shuffled_accuracy": shuffled.mean(), "shuffled_drop": given.mean() - shuffled.mean()}
    if seen.any() and not seen.all():
        found["unseen_accuracy"] = given[~seen].mean()
    return {f"{split}/{name}": float(value) for name, value in found.items()}


def _is_constant(dataset: Dataset, answers: np.ndarray, *, by_type: bool) -> bool:
    """Return whether test gets one answer, or one for each question type, where it needs more."""
    test = dataset.split("test")
    groups = test.question_types if by_type else np.zeros(len(test), np.int64)

    def varies(values: np.ndarray) -> bool:
        return len(np.unique(np.stack([groups, values], 1), axis=0)) > len(np.unique(groups))

    return not varies(answers) and varies(test.labels.top())


def fingerprints_of_test_sets(dataset: Dataset) -> dict[str, str]:
    return {name: other.fingerprint for name, other in dataset.test_sets.items()}


def answer_shares(dataset: Dataset, split: str, answers: np.ndarray) -> Shares:
    """Return the shares of `answers` (N,) in the largest test types, for their common answers."""
    train, test = group_sizes(dataset, "train"), group_sizes(dataset, "test")
    types, names = dataset.split(split).question_types, dataset.spelt_answers()
    shares = {}
    for kind in np.argsort(-test.sum(1), kind="stable")[:_SHOWN_TYPES]:
        if not test[kind].any():
            continue
        weights = train[kind, :-1] / max(train[kind].sum(), 1) + test[kind, :-1] / test[kind].sum()
        given = answers[types == kind]
        shares[dataset.question_types[kind]] = {
            names[answer]: 100 * int((given == answer).sum()) / max(len(given), 1)
            for answer in np.argsort(-weights, kind="stable")[:_SHOWN_ANSWERS]
            if weights[answer]
        }
    return shares


def predictions_file(dataset: Dataset, found: Diagnosis) -> bytes:
    """Return the content of a run's file of predictions.

    The controls that have no run of their own answer in it too, so that a row can be compared with
    them question by question when the dataset is out of reach.
    """
    words = np.array(dataset.spelt_answers(), object)
    sets = {}
    for split, confidence in found.confidence.items():
        arrays = dataset.split(split)
        columns = {
            "image": _in_order_of_appearance(arrays.images),
            "answer_type": np.array(dataset.answer_types, object)[arrays.answer_types],
            "confidence": confidence.astype(np.float16),
            "seen": found.seen[split],
        }
        for control, by_split in found.answers.items():
            given, shuffled = by_split[split]
            columns[column_name("answer", control)] = words[given]
            columns[column_name("score", control)] = arrays.labels.at(given)
            columns[column_name("shuffled_score", control)] = arrays.labels.at(shuffled)
        if split in found.curve:
            for strength, given in zip(STRENGTHS, found.curve[split].T, strict=True):
                columns[column_name("score", curve_point(strength))] = arrays.labels.at(given)
        sets[split] = AnsweredSet(questions_digest(dataset.questions(split)), columns)
    return encode(sets)


def _in_order_of_appearance(images: np.ndarray) -> np.ndarray:
    _, first, inverse = np.unique(images, return_index=True, return_inverse=True)
    return first.argsort().argsort()[inverse].astype(np.int32)
