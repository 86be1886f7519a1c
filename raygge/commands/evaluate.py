"""`raygge evaluate`: scores a trained model, or every model of a folder's table, on any dataset."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args

from raygge.analysis.findings import full_name, read_findings
from raygge.analysis.statistics import scored
from raygge.commands.locating import find_dataset, is_storage, one_folder
from raygge.config import validate
from raygge.data.dataset import Dataset
from raygge.data.staging import fetched, open_data
from raygge.data.views import OtherImages
from raygge.errors import InputError, some, unknown
from raygge.options import EvaluateOptions, Images
from raygge.progress import handled_by
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.results.row import Row
from raygge.storage import Location
from raygge.training.devices import threads_for
from raygge.training.evaluation import is_scorable
from raygge.training.metrics import GroundingConfig, scorecard
from raygge.training.trained_model import TrainedModel

log = logging.getLogger(__name__)

_ROW_KEYS = ("name", "method", "n", "metrics", "values")


def evaluate(checkpoint: str, rows: bool, options: EvaluateOptions) -> dict[str, Any]:
    """Score one model, or a folder's rows if that is asked for or it has no model of its own."""
    _grounding(options)  # A bad flag is refused before anything is fetched.
    if rows:
        return score_rows(one_folder(checkpoint), options)
    folder = one_folder(checkpoint) if is_storage(checkpoint) else ResultsFolder(Path(checkpoint))
    if folder.best_model.exists():
        log.info("Scoring the winning trial. --rows scores each seed of the table's rows instead.")
    elif folder.exists:
        experiment = folder.experiment()
        has_winner = any(search.keeps_weights for search in experiment.searches.values())
        if not has_winner and not experiment.is_single_run:
            folder = folder if folder.has_separate_storage else one_folder(checkpoint)
            return score_rows(folder, options)
    model = TrainedModel(folder.path, options.code)
    return score_splits(model, open_for(model, options.data), options)


def _grounding(options: EvaluateOptions) -> GroundingConfig:
    thresholds = {name: getattr(options, f"cgd_{name}") for name in GroundingConfig.model_fields}
    try:
        return validate(GroundingConfig, thresholds)
    except InputError as error:
        raise InputError("--cgd-" + str(error).replace("_", "-")) from None


def open_for(model: TrainedModel, data: str | None) -> Dataset:
    """Open a dataset in the model's vocabularies, with a note if it learnt from another."""
    return _view_for(model, open_data(data), data)


def _view_for(model: TrainedModel, dataset: Dataset, data: str | None) -> Dataset:
    """Return `dataset`, which was opened from `data`, in the model's vocabularies."""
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


def score_splits(model: TrainedModel, dataset: Dataset, options: EvaluateOptions) -> dict[str, Any]:
    """Score the splits asked for, or else every one but train that has answers."""
    if options.images not in get_args(Images):
        raise unknown("images", options.images, get_args(Images))
    dataset = model.as_tested(dataset)
    splits = _scorable_splits(dataset, options.split)
    seen = model.seen(dataset, splits) or {}
    if not seen:
        log.warning(
            "this checkpoint does not record its training questions, so an overlap with "
            "these cannot be ruled out. The final model of a new run records them."
        )
    overlap = {split: int(rows.sum()) for split, rows in seen.items()}
    scored_on = OtherImages(dataset) if options.images == "shuffled" else dataset
    grounding, evaluator = _grounding(options), options.official_evaluator
    metrics: dict[str, float] = {}
    questions: dict[str, int] = {}
    for split in splits:
        answers = model.predict(scored_on, split)
        scores, counts = scorecard(scored_on, split, answers, grounding, evaluator, seen.get(split))
        metrics |= scores
        questions |= counts
        if options.images == "shuffled":
            metrics[f"{split}/shuffled_accuracy"] = metrics[f"{split}/accuracy"]
        if overlap.get(split):
            log.warning(_model_overlap(split, overlap[split], dataset.sizes[split], metrics))
    return {
        "metrics": metrics,
        "questions": questions,
        "fingerprint": dataset.fingerprint,
        "images": options.images,
        "overlap": overlap or None,
        "oracle": model.is_oracle,
    }


def _scorable_splits(dataset: Dataset, asked: Sequence[str]) -> list[str]:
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
    return splits


def _model_overlap(split: str, count: int, size: int, metrics: dict[str, float]) -> str:
    if count == size:
        return f"the model trained on all {size:,} {split} questions."
    name = f"{split}/unseen_accuracy"
    return (
        f"the model trained on {count:,} of the {size:,} {split} questions (the same "
        f"image id and words). It scores {metrics[f'{split}/accuracy']:.2f} with them, and "
        f"{metrics[name]:.2f} without ({name})."
    )


def score_rows(folder: ResultsFolder, options: EvaluateOptions) -> dict[str, Any]:
    """Return each metric's mean and sd over the seeds of each row and trained control.

    Without `--data`, the dataset is the folder's own.
    """
    folder = folder.with_recorded_storage()
    found = read_findings(folder)
    if not (rows := [row for row in found.rows if row.get("keys")]):
        raise InputError(f"{found.name} has no row with a finished run yet.")
    # A missing model is reported before any is scored.
    checkpoints = [[_checkpoint(folder, row, seed) for seed in row["seeds"]] for row in rows]
    if options.data is None:
        dataset = fetched(find_dataset(folder, found.experiment).preview)
    else:
        dataset = open_data(options.data)
    results = []
    for row, places in zip(rows, checkpoints, strict=True):
        seeds = []
        for place in places:
            model = _load(place, options.code, folder)
            # A folder's models share their vocabularies, so the questions are encoded only once.
            dataset = _view_for(model, dataset, options.data or str(dataset.path.parent))
            # The threads are as in the run itself. Each model would warn of the same overlap.
            with threads_for(model.method), handled_by(lambda text: None):
                seeds.append(score_splits(model, dataset, options))
        summary = scored(row["name"], row["method"], [s["metrics"] for s in seeds], train=True)
        about = {key: value for key, value in summary.items() if key in _ROW_KEYS}
        results.append(about | {"seeds": row["seeds"], "overlap": seeds[0]["overlap"]})
        _warn_of_row_overlap(seeds[0])
    return {"fingerprint": dataset.fingerprint, "images": options.images, "results": results}


def _warn_of_row_overlap(scores: dict[str, Any]) -> None:
    if scores["overlap"] is None:
        log.warning(
            "some models do not record their training questions, so an overlap with these "
            "cannot be ruled out."
        )
        return
    for split, count in scores["overlap"].items():
        if count:
            log.warning(
                f"models trained on {count:,} of the {scores['questions'][f'{split}/accuracy']:,} "
                f"{split} questions. {split}/unseen_accuracy is their accuracy on any others."
            )


def row_model(
    folder: ResultsFolder, name: str | None, seed: int | None, code: Sequence[str]
) -> TrainedModel:
    """Return the model of one seed of a row. The default seed is the first."""
    folder = folder.with_recorded_storage()
    rows = {row["name"]: row for row in read_findings(folder).rows if row.get("keys")}
    if name is None and len(rows) != 1:
        raise InputError(f"name the row too. Those with models are: {some(rows, 12) or 'none'}.")
    known = {full_name(row): row for row in rows.values()} | rows
    if (row := known.get(name or next(iter(rows), ""))) is None:
        raise unknown("row", str(name), rows)
    if seed is None:
        seed = row["seeds"][0]
    elif seed not in row["seeds"]:
        raise InputError(f"{row['name']} has no seed {seed!r}, but {some(row['seeds'], 12)}.")
    return _load(_checkpoint(folder, row, seed), code, folder)


def _checkpoint(folder: ResultsFolder, row: Row, seed: int) -> Location:
    """Return where the final model of one seed of a row is."""
    if folder.experiment().is_single_run:
        place = Location(str(folder.model))
    else:
        place = folder.final_checkpoint(row["keys"][row["seeds"].index(seed)])
    if place.size() is None:
        raise InputError(
            f"the model of {row['name']}, seed {seed}, is not at {place}. If its command had a "
            f"--storage, name STORAGE/{folder.path.name} in place of this folder. If it has been "
            "deleted, the same command under another --name trains it again."
        )
    return place


def _load(place: Location, code: Sequence[str], folder: ResultsFolder) -> TrainedModel:
    if place.path:
        return TrainedModel(place.path, code, folder.code)
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        place.download(copy := Path(scratch, layout.MODEL))
        return TrainedModel(copy, code, folder.code)
