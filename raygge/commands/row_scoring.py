"""`raygge evaluate` on a whole results folder: every seed of every row, on any dataset."""

import logging
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import torch

from raygge.analysis.reading import read_findings
from raygge.analysis.statistics import scored
from raygge.commands.locating import own_dataset
from raygge.commands.scoring import Images, score_splits, view_for
from raygge.data.staging import fetched, open_data
from raygge.errors import InputError
from raygge.messages import handled_by
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.storage import Location
from raygge.training.grounding import GroundingConfig
from raygge.training.loop import threads_for
from raygge.training.trained import TrainedModel

log = logging.getLogger(__name__)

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
        with threads_for(model.method, torch.get_num_threads()), handled_by(lambda text: None):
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


def _model_of(folder: ResultsFolder, key: str, name: str) -> Location:
    """Return where a run's final model is. A missing one is found before any is scored."""
    is_single = folder.experiment().is_single_run
    place = Location(str(folder.model)) if is_single else folder.final_checkpoint(key)
    if place.size() is None:
        raise InputError(
            f"the model of {name}, is not at {place}. If it has been deleted, the same command "
            "under another --name trains it again."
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
