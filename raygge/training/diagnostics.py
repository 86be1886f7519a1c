"""What reports need from a tested model besides its metrics. Its worker computes them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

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
from raygge.training.controls import BlindAnswers, blind_answers
from raygge.training.evaluation import predict_split, scored_splits
from raygge.training.metrics import GroundingConfig, accuracy_metrics, group_sizes, score
from raygge.training.overlap import question_hashes, train_hashes

STRENGTHS = (0, 0.5, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 12, 24)
"""How many times the prior is taken from a plain model's logits, along the prior curve."""

_SHOWN_TYPES, _SHOWN_ANSWERS = 8, 5
_SMOOTHING = 0.1


class Answers(NamedTuple):
    """What a model or a control answers to each question (N,) of a split."""

    given: np.ndarray
    shuffled: np.ndarray
    """With another image for each test question."""


class Marker:
    """Scores answers on the splits of one dataset, with the checks that a test set gets."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset
        self.seen = {
            split: np.isin(question_hashes(dataset.questions(split)), train_hashes(dataset))
            for split in scored_splits(dataset, test=True)
            if is_test(split)
        }
        """Which questions of each test set are also in train."""

    def metrics(self, answers: Mapping[str, Answers]) -> dict[str, float]:
        """Return the accuracies and the `checks` of the answers to each split."""
        found: dict[str, float] = {}
        for split, own in answers.items():
            found |= accuracy_metrics(self._dataset, split, own.given) | self.checks(split, own)
        return found

    def checks(self, split: str, answers: Answers) -> dict[str, float]:
        """Return the accuracy with other images, its drop, and that on unseen questions."""
        if not is_test(split):
            return {}
        labels, seen = self._dataset.split(split).labels, self.seen[split]
        given, shuffled = (100 * labels.at(own) for own in answers)
        found = {
            "shuffled_accuracy": shuffled.mean(),
            "shuffled_drop": given.mean() - shuffled.mean(),
        }
        if seen.any() and not seen.all():
            found["unseen_accuracy"] = given[~seen].mean()
        return {f"{split}/{name}": float(value) for name, value in found.items()}


@dataclass
class Diagnosis:
    seen: dict[str, np.ndarray]
    """Which questions of each test set are also in train."""
    summary: dict[str, Any] = field(default_factory=dict)
    """What the run's record keeps: shares of answers, overlap, and a plain model's controls."""
    metrics: dict[str, float] = field(default_factory=dict)
    """The model's `Marker.checks`, and its scores on the further test sets."""
    answers: dict[str | None, dict[str, Answers]] = field(default_factory=dict)
    """By split, the answers of the model (None), and of each control that has no run."""
    confidence: dict[str, np.ndarray] = field(default_factory=dict)
    curve: dict[str, np.ndarray] = field(default_factory=dict)
    """A plain model's answers (N, strengths) on each split, along the prior curve."""


def diagnose(method: Method, prior: Tensor, dataset: Dataset, batch_size: int) -> Diagnosis:
    marker, blind = Marker(dataset), blind_answers(dataset)
    found = Diagnosis(marker.seen, answers={None: {}})
    found.answers.update(blind_tables(blind).items())

    def with_shuffled(split: str, given: np.ndarray, offsets: Tensor | None = None) -> Answers:
        if not (method.needs_images and is_test(split)):
            return Answers(given, given)
        other = predict_split(method, OtherImages(dataset), split, batch_size, offsets)
        return Answers(given, other.answers)

    for split in marker.seen:
        predicted = predict_split(method, dataset, split, batch_size)
        assert predicted.confidence is not None
        found.confidence[split] = predicted.confidence
        own = found.answers[None][split] = with_shuffled(split, predicted.answers)
        found.metrics |= marker.checks(split, own)
        if split == "test":
            found.summary["answers"] = answer_shares(dataset, split, own.given)
            if _is_constant(dataset, own.given, by_type=method.needs_images):
                found.summary["constant"] = True
        else:
            found.metrics |= score(dataset, split, predicted, GroundingConfig())
    if overlap := {
        s: [int(seen.sum()), len(seen)] for s, seen in marker.seen.items() if seen.any()
    }:
        found.summary["overlap"] = overlap
    if dataset.test_sets:
        found.summary["test_sets"] = fingerprints_of_test_sets(dataset)
    if isinstance(method, Baseline):
        offsets = prior_offsets(prior, method.config.loss_family)[:, None]
        offsets = (offsets * offsets.new_tensor(STRENGTHS)[:, None]).to(next(method.parameters()))
        traced = {}
        for split in blind:
            found.curve[split] = predict_split(method, dataset, split, batch_size, offsets).answers
            traced[split] = with_shuffled(split, found.curve[split], offsets)
        _add_baseline_controls(found, traced, blind, marker)
    return found


def blind_tables(blind: Mapping[str, BlindAnswers]) -> dict[str, dict[str, Answers]]:
    """Return the answers of the two controls that need no model, by their methods."""
    return {
        "prior": {split: Answers(own.prior, own.prior) for split, own in blind.items()},
        "inverted_prior": {s: Answers(own.inverted, own.inverted) for s, own in blind.items()},
    }


def _add_baseline_controls(
    found: Diagnosis,
    traced: Mapping[str, Answers],
    blind: Mapping[str, BlindAnswers],
    marker: Marker,
) -> None:
    """Add the controls that are made from a plain model's answers at each strength."""
    points = {
        strength: {
            split: Answers(own.given[:, place], own.shuffled[:, place])
            for split, own in traced.items()
        }
        for place, strength in enumerate(STRENGTHS)
    }
    mixed = {split: Answers(*map(blind[split].with_model, own)) for split, own in points[0].items()}
    found.answers |= {"prior_corrected": points[1], "baseline_inverted": mixed}
    found.summary["baseline_inverted"] = marker.metrics(mixed)
    found.summary["prior_curve"] = [
        {"strength": strength, "metrics": marker.metrics(own)} for strength, own in points.items()
    ]


def _is_constant(dataset: Dataset, answers: np.ndarray, *, by_type: bool) -> bool:
    """Return whether test gets one answer, or one for each question type, where it needs more."""
    test = dataset.split("test")
    groups = test.question_types if by_type else np.zeros(len(test), np.int64)

    def varies(values: np.ndarray) -> bool:
        return len(np.unique(np.stack([groups, values], 1), axis=0)) > len(np.unique(groups))

    return not varies(answers) and varies(test.labels.top())


def fingerprints_of_test_sets(dataset: Dataset) -> dict[str, str]:
    return {name: other.fingerprint for name, other in dataset.test_sets.items()}


def prior_offsets(prior: Tensor, loss_family: str) -> Tensor:
    """Return minus the prior (types, C), on the scale of the logits that this loss trains.

    Sigmoids need its logit, and a softmax its logarithm. The smoothing keeps an answer that a type
    has almost never had from winning every question.
    """
    if loss_family == "bce":
        return -((prior + _SMOOTHING) / (1.001 - prior)).log()
    return -(prior / prior.sum(1, keepdim=True).clamp(min=1e-12) + _SMOOTHING).log()


def answer_shares(dataset: Dataset, split: str, answers: np.ndarray) -> Shares:
    """The shares of `answers` (N,), for the largest test types and their commonest true answers."""
    train, test = (group_sizes(dataset, name) for name in ("train", "test"))
    types, shares = dataset.split(split).question_types, {}
    names = dataset.spelt_answers()
    for kind in np.argsort(-test.sum(1), kind="stable")[:_SHOWN_TYPES]:
        if test[kind].any():
            weights = (
                train[kind, :-1] / max(train[kind].sum(), 1) + test[kind, :-1] / test[kind].sum()
            )
            own = answers[types == kind]
            shares[dataset.question_types[kind]] = {
                names[a]: 100 * int((own == a).sum()) / max(len(own), 1)
                for a in np.argsort(-weights, kind="stable")[:_SHOWN_ANSWERS]
                if weights[a]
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
