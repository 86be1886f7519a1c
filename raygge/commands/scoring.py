"""Puts a trained model to work on any dataset, for `evaluate`, `predict` and the Python API."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from raygge.data.dataset import Dataset
from raygge.data.staging import open_data
from raygge.data.views import OtherImages
from raygge.errors import InputError, unknown
from raygge.training.evaluation import is_scorable
from raygge.training.grounding import GroundingConfig
from raygge.training.scorecard import scorecard
from raygge.training.trained import TrainedModel

log = logging.getLogger(__name__)

Images = Literal["own", "shuffled"]


def open_for(model: TrainedModel, data: str | None) -> Dataset:
    """Open a dataset in the model's vocabularies, with a note if it learnt from another."""
    return view_for(model, open_data(data), data)


def view_for(model: TrainedModel, dataset: Dataset, data: str | None) -> Dataset:
    """Do as `open_for` does, with a dataset that has been opened from `data` already."""
    try:
        view = model.view(dataset)
    except InputError as error:
        hint = " That is the built-in dataset: name yours with --data." if data is None else ""
        raise InputError(f"{error}{hint}") from None
    if dataset.fingerprint != model.fingerprint:
        where = data or "the built-in dataset"
        log.warning(f"the model's own vocabularies apply to {where}.")
    theirs, ours = dataset.source.get("image_model"), model.data.image_model
    # A model in a folder keeps its name when it moves.
    if model.needs_images and Path(theirs or "").name != Path(ours or "").name:
        raise InputError(
            f"the model learnt from {ours or 'ready-made'} features, and these are "
            f"{theirs or 'ready-made'} features. Import the data with the same kind."
        )
    return view


def score_splits(
    model: TrainedModel,
    dataset: Dataset,
    asked: Sequence[str],
    grounding: GroundingConfig,
    official_evaluator: Literal["2021", "legacy"] = "2021",
    images: Images = "own",
) -> dict[str, Any]:
    """Score the splits asked for, or else every one but train that has answers."""
    if images not in get_args(Images):
        raise unknown("images", images, get_args(Images))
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
    result["images"] = images
    seen = model.seen(dataset, splits) or {}
    if not seen:
        log.warning(
            "this checkpoint does not record its training questions, so an overlap with "
            "these cannot be ruled out. The final model of a new run records them."
        )
    overlap = {name: int(rows.sum()) for name, rows in seen.items()}
    if images == "shuffled":
        dataset = OtherImages(dataset)
    for name in splits:
        found = model.predict(dataset, name)
        metrics, counts = scorecard(
            dataset, name, found, grounding, official_evaluator, seen.get(name)
        )
        if images == "shuffled":
            metrics[f"{name}/shuffled_accuracy"] = metrics[f"{name}/accuracy"]
        result["metrics"] |= metrics
        result["questions"] |= counts
        if overlap.get(name):
            log.warning(_overlap_warning(name, overlap[name], dataset.sizes[name], metrics))
    return result | {"overlap": overlap or None, "oracle": model.is_oracle}


def _overlap_warning(split: str, count: int, size: int, metrics: dict[str, float]) -> str:
    if count == size:
        return f"the model trained on all {size:,} {split} questions."
    name = f"{split}/unseen_accuracy"
    return (
        f"the model trained on {count:,} of the {size:,} {split} questions (the same "
        f"image id and words). It scores {metrics[f'{split}/accuracy']:.2f} with them, and "
        f"{metrics[name]:.2f} without ({name})."
    )
