"""Runs a method over a split. Workers share the questions, and each is counted once.

The metrics that a method adds are computed on `val` and `dev`, and never on test.
"""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raygge import distributed
from raygge.data.dataset import Dataset
from raygge.data.loading import Loader
from raygge.data.splits import is_test
from raygge.errors import DivergedError, InputError
from raygge.methods import Answered, Method
from raygge.training.metrics import (
    GroundingConfig,
    Predictions,
    metric_names,
    split_metrics,
)

_OWN_METRIC_SPLITS = ("val", "dev")
_BatchOutput = tuple[Tensor, Tensor | None, Tensor | None]
"""The fields of `Predictions`, for one batch."""


def is_scorable(dataset: Dataset, split: str) -> bool:
    """Return False for an empty split, and for unlabelled test questions."""
    return dataset.sizes.get(split, 0) > 0 and (
        len(dataset.split(split).labels.values) > 0
        or any(question.answers for question in dataset.questions(split))
    )


def scored_splits(dataset: Dataset, *, test: bool) -> list[str]:
    """Return the splits on which runs are scored. Without `test`, no test split is even read."""
    wanted = (s for s in dataset.sizes if s != "train" and (test or not is_test(s)))
    return [split for split in wanted if is_scorable(dataset, split)]


def predict_split(
    method: Method,
    dataset: Dataset,
    split: str,
    batch_size: int,
    offsets: Tensor | None = None,
) -> Predictions:
    """Return the predictions for a split that is not empty, the same on every worker.

    With `offsets` (question types, S, C), each of the S is added to the scores in turn, and the
    answers are (N, S) and have no confidence.
    """
    return predict_together([method], dataset, split, batch_size, offsets)[0]


@torch.no_grad()
def predict_together(
    methods: Sequence[Method],
    dataset: Dataset,
    split: str,
    batch_size: int,
    offsets: Tensor | None = None,
) -> list[Predictions]:
    """Return each method's `predict_split`. All of them get each batch, as one object, in turn."""
    weight = next(methods[0].parameters())
    loader = Loader(dataset, split, weight.device, weight.dtype)
    size = dataset.sizes[split]
    rows = np.arange(size)[distributed.shard(size)]
    # A worker with no questions still needs the shapes, so it predicts one and drops it.
    batches = np.split(rows, range(batch_size, len(rows), batch_size)) if len(rows) else [[0]]
    outputs: list[list[_BatchOutput]] = [[] for _ in methods]
    for method in methods:
        method.eval()
    for batch in batches:
        inputs = loader.inputs(np.asarray(batch))
        for method, own in zip(methods, outputs, strict=True):
            scores, attention = method.predict(inputs)
            confidence = _confidence(scores) if offsets is None else None
            if offsets is not None:
                types = torch.from_numpy(loader.split.question_types[batch]).long()
                scores = scores[:, None] + offsets[types]
            answers = scores.argmax(-1).where(scores.amax(-1).isfinite(), -1)
            own.append((answers, attention, confidence))

    def join(parts: Iterable[Tensor | None]) -> Any:
        tensors = [part for part in parts if part is not None]
        if not tensors:
            return None
        return distributed.gather(torch.cat(tensors)[: len(rows)], size).cpu().numpy()

    found = [Predictions(*map(join, zip(*own, strict=True))) for own in outputs]
    if any((own.answers < 0).any() for own in found):
        raise DivergedError(f"training diverged: the scores on {split} are not finite.")
    return found


def _confidence(scores: Tensor) -> Tensor:
    """Return the best answer's probability: by a softmax, unless the scores are probabilities."""
    scores = scores.float()
    are_probabilities = (scores.amin(-1) >= 0) & ((scores.sum(-1) - 1).abs() < 0.01)
    return scores.amax(-1).where(are_probabilities, scores.softmax(-1).amax(-1))


def evaluate(
    method: Method, dataset: Dataset, splits: Iterable[str], batch_size: int
) -> dict[str, float]:
    """Return the metrics of some of the `scored_splits`, the same on every worker."""
    metrics: dict[str, float] = {}
    for split in splits:
        found = predict_split(method, dataset, split, batch_size)
        metrics |= epoch_metrics(method, dataset, split, found)
    return metrics


def epoch_metrics(
    method: Method, dataset: Dataset, split: str, found: Predictions
) -> dict[str, float]:
    """Return the metrics that a run records for a split after each epoch."""
    own = _own_metrics(method, dataset, split, found.answers)
    return split_metrics(dataset, split, found, GroundingConfig()) | own


def _own_metrics(
    method: Method, dataset: Dataset, split: str, answers: np.ndarray
) -> dict[str, float]:
    """Return the method's `validation_metrics` on a split."""
    if split not in _OWN_METRIC_SPLITS or not method.validation_metrics:
        return {}
    questions = dataset.split(split)
    kept_names = dataset.split("train").kept | questions.kept
    answered = Answered(
        questions.labels.at(answers),
        np.array(dataset.vocabulary.answers, object)[answers],
        np.array(dataset.question_types, object)[questions.question_types],
        np.array(dataset.answer_types, object)[questions.answer_types],
        {name: questions.kept_field(name).copy() for name in kept_names},
    )
    found = {}
    for name, measure in type(method).validation_metrics.items():
        value = found[f"{split}/{name}"] = float(measure(answered))
        if not math.isfinite(value):
            raise InputError(f"the metric {split}/{name} of {type(method).__name__} is {value}.")
    return found


def own_metric_names(methods: Iterable[type[Method]]) -> set[str]:
    """Return the full names of the metrics that all of `methods` have."""
    shared = set.intersection(*(set(method.validation_metrics) for method in methods))
    return {f"{split}/{name}" for split in _OWN_METRIC_SPLITS for name in shared}


def check_own_metrics(method: type[Method], dataset: Dataset) -> None:
    """Refuse a name of the method's `validation_metrics` that is taken or badly spelt."""
    splits = [split for split in _OWN_METRIC_SPLITS if dataset.sizes.get(split)]
    for name in method.validation_metrics:
        is_taken = any(f"{split}/{name}" in metric_names(dataset, split) for split in splits)
        if is_taken or not re.fullmatch(r"(?!cg[rwd])[a-z][a-z0-9_]*", name):
            raise InputError(
                f"{method.__name__} cannot call a metric {name!r}. Use small letters, digits and "
                "_, and a name that none of raygge's metrics has."
            )
