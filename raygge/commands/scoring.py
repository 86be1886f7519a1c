"""Puts a trained model to work on any dataset, for `evaluate`, `predict` and the Python API."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from raygge.data.dataset import Dataset
from raygge.data.staging import open_data
from raygge.errors import InputError, unknown
from raygge.training.evaluation import is_scorable
from raygge.training.grounding import GroundingConfig
from raygge.training.scorecard import scorecard
from raygge.training.trained import TrainedModel


def open_for(model: TrainedModel, data: str | None, say: Callable[[str], None]) -> Dataset:
    """The dataset in the model's vocabularies, with a note if it is not the one it learnt from."""
    dataset, _ = open_data(data)
    try:
        view = model.view(dataset)
    except InputError as error:
        hint = " That is the built-in dataset: name yours with --data." if data is None else ""
        raise InputError(f"{error}{hint}") from None
    if dataset.fingerprint != model.fingerprint:
        where = data or "The built-in dataset"
        say(f"Note: {where} is not the model's training data. The model's vocabularies apply.")
    theirs, ours = dataset.source.get("image_model"), model.data.image_model
    if model.needs_images and theirs != ours:
        say(
            f"Warning: the model learnt from {ours or 'ready-made'} features, and these are "
            f"{theirs or 'ready-made'} features."
        )
    return view


def score_splits(
    model: TrainedModel,
    dataset: Dataset,
    asked: Sequence[str],
    grounding: GroundingConfig,
    official_evaluator: Literal["2021", "legacy"] = "2021",
) -> dict[str, Any]:
    """With no split asked for, score every one but train that has answers."""
    dataset = model.as_tested(dataset)
    wanted = list(dict.fromkeys(asked or (name for name in dataset.sizes if name != "train")))
    if absent := [name for name in wanted if name not in dataset.sizes]:
        raise unknown("split", absent[0], dataset.sizes)
    splits = [name for name in wanted if is_scorable(dataset, name)]
    if not splits or (asked and splits != wanted):
        missing = " or ".join(name for name in wanted if name not in splits)
        raise InputError(
            f"this dataset has no {missing} questions with answers. `raygge predict` writes the "
            "result file for unlabelled ones."
        )
    result: dict[str, Any] = {"metrics": {}, "questions": {}, "fingerprint": dataset.fingerprint}
    for name in splits:
        found = model.predict(dataset, name)
        metrics, counts = scorecard(dataset, name, found, grounding, official_evaluator)
        result["metrics"] |= metrics
        result["questions"] |= counts
    return result
