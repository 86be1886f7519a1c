"""What reports need from a tested model besides its metrics. Its worker computes them."""

from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from raygge.data.dataset import Dataset
from raygge.data.splits import is_test
from raygge.methods import Method
from raygge.methods.baseline import Baseline
from raygge.results.run import Shares
from raygge.training.evaluation import Predictions, predict_split, score, scored_splits
from raygge.training.grounding import GroundingConfig
from raygge.training.metrics import accuracy_metrics, group_sizes

STRENGTHS = (0, 0.5, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, 3.5, 4, 5, 6, 8, 12, 24)
"""How many times the prior is taken from a plain model's logits, along the prior curve."""

_SHOWN_TYPES, _SHOWN_ANSWERS = 8, 5
_SMOOTHING = 0.1


class Diagnosis(NamedTuple):
    summary: dict[str, Any]
    """The shares of the model's test `answers`, and for a plain model its `prior_curve`."""
    metrics: dict[str, float]
    """Its scores on the further test sets."""
    predictions: dict[str, Predictions]
    """Its predictions on each test set that has answers."""
    prior_corrected: dict[str, np.ndarray]
    """A plain model's answers on each split, with the prior taken from its logits once."""


def diagnose(method: Method, prior: Tensor, dataset: Dataset, batch_size: int) -> Diagnosis:
    splits = scored_splits(dataset, test=True)
    tested = {s: predict_split(method, dataset, s, batch_size) for s in splits if is_test(s)}
    metrics: dict[str, float] = {}
    corrected = {}
    found: dict[str, Any] = {}
    if dataset.test_sets:
        found["test_sets"] = fingerprints_of_test_sets(dataset)
    for split, own in tested.items():
        if split == "test":
            found["answers"] = answer_shares(dataset, split, own.answers)
        else:
            metrics |= score(dataset, split, own, GroundingConfig())
    if isinstance(method, Baseline):
        offsets = prior_offsets(prior, method.config.loss_family)[:, None]
        offsets = (offsets * offsets.new_tensor(STRENGTHS)[:, None]).to(next(method.parameters()))
        curve: list[dict[str, Any]] = [{"strength": t, "metrics": {}} for t in STRENGTHS]
        for split in splits:
            answers = predict_split(method, dataset, split, batch_size, offsets).answers
            corrected[split] = answers[:, STRENGTHS.index(1)]
            for point, column in zip(curve, answers.T, strict=True):
                point["metrics"] |= accuracy_metrics(dataset, split, column)
        found["prior_curve"] = curve
    return Diagnosis(found, metrics, tested, corrected)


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
    for kind in np.argsort(-test.sum(1), kind="stable")[:_SHOWN_TYPES]:
        if test[kind].any():
            weights = (
                train[kind, :-1] / max(train[kind].sum(), 1) + test[kind, :-1] / test[kind].sum()
            )
            own = answers[types == kind]
            shares[dataset.question_types[kind]] = {
                dataset.vocabulary.answers[a]: 100 * int((own == a).sum()) / max(len(own), 1)
                for a in np.argsort(-weights, kind="stable")[:_SHOWN_ANSWERS]
                if weights[a]
            }
    return shares
