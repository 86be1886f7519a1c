"""Puts a trained model, or every model of a folder's table, to work on any dataset."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, get_args

from raygge.analysis.findings import full_name, read_findings
from raygge.analysis.statistics import scored
from raygge.commands.locating import own_dataset
from raygge.data.dataset import Dataset
from raygge.data.staging import fetched, open_data
from raygge.data.views import OtherImages
from raygge.errors import InputError, some, unknown
from raygge.progress import handled_by
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.storage import Location
from raygge.training.devices import threads_for
from raygge.training.evaluation import is_scorable
from raygge.training.metrics import GroundingConfig, scorecard
from raygge.training.trained_model import TrainedModel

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


_SUMMARY = ("name", "method", "n", "metrics", "values")


def score_rows(
    folder: ResultsFolder,
    data: str | None,
    splits: Sequence[str],
    code: Sequence[str],
    grounding: GroundingConfig,
    official_evaluator: Literal["2021", "legacy"] = "2021",
    images: Images = "own",
) -> dict[str, Any]:
    """Return each metric's mean and sd over the seeds of each row and trained control.

    Without `data`, the dataset is the folder's own.
    """
    folder = folder if folder.has_separate_storage else folder.with_recorded_storage()
    found = read_findings(folder)
    if not (rows := [row for row in found.rows if row.get("keys")]):
        raise InputError(f"{found.name} has no row with a finished run yet.")
    places = {
        key: _model_of(folder, key, f"{row['name']}, seed {seed}")
        for row in rows
        for key, seed in zip(row["keys"], row["seeds"], strict=True)
    }
    dataset = fetched(own_dataset(folder)) if data is None else open_data(data)
    scores: dict[str, dict[str, Any]] = {}
    for key, place in places.items():
        model = _load(place, code, folder)
        # A folder's models share their vocabularies, so the questions are encoded only once.
        dataset = view_for(model, dataset, data or str(dataset.path.parent))
        # The threads are as in the run itself. Each model would warn of the same overlap.
        with threads_for(model.method), handled_by(lambda text: None):
            scores[key] = score_splits(
                model, dataset, splits, grounding, official_evaluator, images
            )
    results = []
    for row in rows:
        own = [scores[key] for key in row["keys"]]
        summary = scored(row["name"], row["method"], [each["metrics"] for each in own], train=True)
        about = {key: value for key, value in summary.items() if key in _SUMMARY}
        results.append(about | {"seeds": row["seeds"], "overlap": own[0]["overlap"]})
        for warning in _overlap_warnings(own[0]):
            log.warning(warning)
    return {"fingerprint": dataset.fingerprint, "images": images, "results": results}


def row_model(
    folder: ResultsFolder, name: str | None, seed: int | None, code: Sequence[str]
) -> TrainedModel:
    """Return the model of one seed of a row. The default seed is the first."""
    folder = folder if folder.has_separate_storage else folder.with_recorded_storage()
    rows = {row["name"]: row for row in read_findings(folder).rows if row.get("keys")}
    if name is None and len(rows) != 1:
        raise InputError(f"name the row too. Those with models are: {some(rows, 12) or 'none'}.")
    known = {full_name(row): row for row in rows.values()} | rows
    if (row := known.get(name or next(iter(rows), ""))) is None:
        raise unknown("row", str(name), rows)
    keys = dict(zip(row["seeds"], row["keys"], strict=True))
    if (seed := row["seeds"][0] if seed is None else seed) not in keys:
        raise InputError(f"{row['name']} has no seed {seed!r}, but {some(map(str, keys), 12)}.")
    return _load(_model_of(folder, keys[seed], f"{row['name']}, seed {seed}"), code, folder)


def _model_of(folder: ResultsFolder, key: str, name: str) -> Location:
    """Return where a run's final model is. A missing one is found before any is scored."""
    is_single = folder.experiment().is_single_run
    place = Location(str(folder.model)) if is_single else folder.final_checkpoint(key)
    if place.size() is None:
        raise InputError(
            f"the model of {name}, is not at {place}. If its command had a --storage, name "
            f"STORAGE/{folder.path.name} in place of this folder. If it has been deleted, the same "
            "command under another --name trains it again."
        )
    return place


def _load(place: Location, code: Sequence[str], folder: ResultsFolder) -> TrainedModel:
    if place.path:
        return TrainedModel(place.path, code, folder.code)
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        place.download(copy := Path(scratch, layout.MODEL))
        return TrainedModel(copy, code, folder.code)


def _overlap_warnings(scores: dict[str, Any]) -> list[str]:
    if scores["overlap"] is None:
        return [
            "some models do not record their training questions, so an overlap with these "
            "cannot be ruled out."
        ]
    return [
        f"models trained on {count:,} of the {scores['questions'][f'{split}/accuracy']:,} "
        f"{split} questions. {split}/unseen_accuracy is their accuracy on any others."
        for split, count in scores["overlap"].items()
        if count
    ]
