"""Finds what a user names: a results folder, here or in a storage, and what it was made with."""

import logging
import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote

from raygge.analysis.findings import read_findings
from raygge.data.dataset import Dataset
from raygge.data.staging import preview_data
from raygge.errors import DatasetError, InputError, some
from raygge.options import Where
from raygge.results import layout
from raygge.results.claim import take_copy
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress

log = logging.getLogger(__name__)


def is_storage(given: str) -> bool:
    """Return whether `given` names snapshots, and not results that can be read where they are."""
    if (path := Location.parse(given, "the folder").path) is None:
        return True
    has_snapshots = (path / layout.SNAPSHOT).exists() or any(path.glob(f"*/{layout.SNAPSHOT}"))
    return has_snapshots and not (layout.is_results_folder(path) or ResultsFolder.inside(path))


def fetch(storage: Location, out: Path, mlflow_store: Path | None) -> list[ResultsFolder]:
    """Bring each results folder in `storage` up to date in `out`, and return those folders.

    The storage is only read, so its work may still be running.
    """
    try:
        if (storage / layout.SNAPSHOT).size() is not None:
            places = [storage]
        else:
            inside = (storage / name for name in storage.names() if not name.startswith("."))
            places = [place for place in inside if (place / layout.SNAPSHOT).size() is not None]
        if not places:
            raise InputError(
                f"{storage} holds no results. Name the --storage of a command, or that with /NAME."
            )
        folders = [ResultsFolder(out / place.name, place) for place in places]
        for folder in folders:
            if take_copy(folder, mlflow_store):
                log.info(f"Fetched {folder.path} from {folder.storage}.")
            _make_outputs(folder)
    except OSError as error:
        raise InputError(f"cannot fetch the results in {storage}: {error}") from None
    return folders


def _make_outputs(folder: ResultsFolder) -> None:
    """Write the winner's settings and weights, as the driver did on its own machine."""
    from raygge.driver.callbacks import SingleModel, Winners  # loads torch

    findings = read_findings(folder)
    if findings.finished and not folder.has_driver:
        outputs = SingleModel(folder) if findings.experiment.is_single_run else Winners(folder)
        outputs.on_experiment_end(findings)


def named_folders(names: Sequence[str], out: Path = Path("runs")) -> list[ResultsFolder]:
    """Return the results folders that a user names. Those in a storage are fetched into `out`."""
    stored = [name for name in names if is_storage(name)]
    local = [Path(name) for name in names if name not in stored]
    folders = ResultsFolder.find(local) if local or not stored else []
    out = out.expanduser().absolute()
    for name in stored:
        folders += fetch(Location.parse(name, "the folder"), out, out / layout.MLFLOW_STORE)
    return folders


def one_folder(given: Where, out: Path = Path("runs")) -> ResultsFolder:
    """Return the only results folder at `given`. One in a storage is fetched into `out`."""
    folders = named_folders([os.fspath(given)], out)
    if len(folders) > 1:
        names = some(folder.path.name for folder in folders)
        raise InputError(f"{given} holds several results folders: {names}. Name one of them.")
    return folders[0]


class FoundDataset(NamedTuple):
    data: str | None
    """The value of `--data` that opens it."""
    preview: Dataset


def find_dataset(
    folder: ResultsFolder,
    experiment: Experiment,
    given: str | None = None,
    will_do: Callable[[Dataset], bool] = lambda dataset: False,
) -> FoundDataset:
    """Return the experiment's dataset, from the place `given` or else from a recorded one.

    `will_do` says whether a dataset with another fingerprint can stand in.
    """
    places = [given] if given else _recorded_places(experiment, folder.path)
    problem = f"{places[0]} cannot be read"
    for place in places:
        try:
            dataset = preview_data(place)
        except DatasetError:
            continue
        if dataset.fingerprint == experiment.fingerprint or will_do(dataset):
            return FoundDataset(place, dataset)
        problem = f"{place or 'the built-in one'} has the fingerprint {dataset.fingerprint}"
    raise InputError(
        f"{folder.path.name} was made on the dataset with fingerprint {experiment.fingerprint}, "
        f"but {problem}. Name the dataset with --data."
    )


def _recorded_places(experiment: Experiment, folder: Path) -> list[str | None]:
    """Return the places where an experiment's `--data` may be now."""
    typed = experiment.data
    places = list(dict.fromkeys([experiment.data_location or typed, typed]))
    # A relative path counted from where the command ran, which is usually above its results.
    if typed and "://" not in typed and not Path(typed).expanduser().is_absolute():
        places += [str(above / typed) for above in folder.parents if (above / typed).exists()]
    return places


def recorded_tracker(experiment: Experiment, given: str | None, out: Path) -> str:
    """Return the tracking URI that is `given`, or else the one that the work last used."""
    if given:
        return given
    if not (recorded := experiment.tracker):
        return f"sqlite:///{quote(str(out.absolute() / layout.MLFLOW_STORE))}"
    # Only the environment may still have the secrets.
    whole = os.environ.get("MLFLOW_TRACKING_URI")
    if whole and str(TrackerAddress(whole)) == recorded:
        return whole
    if "***" in recorded:
        raise InputError(f"its runs are at {recorded}. Give that in full, as --tracking-uri.")
    return recorded
