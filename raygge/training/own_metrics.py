"""The metrics that a method adds. They are computed on `val` and `dev`, and never on test."""

import math
import re
from collections.abc import Iterable

import numpy as np

from raygge.data.dataset import Dataset
from raygge.errors import InputError
from raygge.methods import Answered, Method
from raygge.training.metrics import metric_names

_SPLITS = ("val", "dev")


def own_metrics(
    method: Method, dataset: Dataset, split: str, answers: np.ndarray
) -> dict[str, float]:
    if split not in _SPLITS or not method.validation_metrics:
        return {}
    questions, columns = dataset.split(split), dataset.columns(split)
    answered = Answered(
        questions.labels.at(answers),
        np.array(dataset.vocabulary.answers, object)[answers],
        np.array(dataset.question_types, object)[questions.question_types],
        np.array(dataset.answer_types, object)[questions.answer_types],
        {name: columns.field(name).copy() for name in dataset.columns("train").kept | columns.kept},
    )
    found = {f"{split}/{n}": float(f(answered)) for n, f in type(method).validation_metrics.items()}
    for name, value in found.items():
        if not math.isfinite(value):
            raise InputError(f"the metric {name} of {type(method).__name__} is {value}.")
    return found


def own_names(methods: Iterable[type[Method]]) -> set[str]:
    """Return the full names of the metrics that all of `methods` have."""
    shared = set.intersection(*(set(method.validation_metrics) for method in methods))
    return {f"{split}/{name}" for split in _SPLITS for name in shared}


def check_names(method: type[Method], dataset: Dataset) -> None:
    splits = [split for split in _SPLITS if dataset.sizes.get(split)]
    for name in method.validation_metrics:
        is_taken = any(f"{split}/{name}" in metric_names(dataset, split) for split in splits)
        if is_taken or not re.fullmatch(r"(?!cg[rwd])[a-z][a-z0-9_]*", name):
            raise InputError(
                f"{method.__name__} cannot call a metric {name!r}. Use small letters, digits and "
                "_, and a name that none of raygge's metrics has."
            )
