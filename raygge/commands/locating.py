"""Finds what a user names: a results folder, here or in a storage, and what it was made with."""

import logging
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from urllib.parse import quote

from raygge.analysis.findings import read_findings
from raygge.data.dataset import Dataset
from raygge.data.staging import preview_data
from raygge.errors import DatasetError, InputError, some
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

    if (findings := read_findings(folder)).finished and not folder.has_driver:
        outputs = SingleModel(folder) if folder.experiment().is_single_run else Winners(folder)
        outputs.on_experiment_end(findings)


def one_folder(given: str, out: Path = Path("runs")) -> ResultsFolder:
    """Return the folder at `given`. One in a storage is first fetched into `out`."""
    if is_storage(given):
        here = out.expanduser().absolute()
        folders = fetch(Location.parse(given, "the folder"), here, here / layout.MLFLOW_STORE)
    else:
        folders = ResultsFolder.find([Path(given)])
    if len(folders) > 1:
        names = some(folder.path.name for folder in folders)
        raise InputError(f"{given} holds several results folders: {names}. Name one of them.")
    return folders[0]


def what_to_score(given: str, rows: bool) -> ResultsFolder | Path:
    """Return a folder whose rows are to be scored, or else the path of one model."""
    if rows:
        return one_folder(given)
    folder = one_folder(given) if is_storage(given) else ResultsFolder(Path(given))
    if folder.best_model.exists():
        log.info("Scoring the winning trial. --rows scores each seed of the table's rows instead.")
    elif folder.exists and _has_only_rows(folder.experiment()):
        return folder if folder.has_separate_storage else one_folder(given)
    return folder.path


def _has_only_rows(experiment: Experiment) -> bool:
    has_winner = any(search.keeps_weights for search in experiment.searches.values())
    return not has_winner and not experiment.is_single_run


def own_dataset(
    folder: ResultsFolder,
    will_do: Callable[[Dataset], bool] = lambda dataset: False,
) -> Dataset:
    """Return a preview of the dataset where the folder's command had it, if it is still the same.

    `will_do` says whether a dataset with another fingerprint can stand in.
    """
    experiment = folder.experiment()
    return _first_that_fits(folder, [*_places(experiment, folder.path)], will_do)[1]


def dataset_place(folder: ResultsFolder, experiment: Experiment, given: str | None) -> str | None:
    """Return the `--data` with which the work can go on: the one `given`, or else its own."""
    places = [given] if given else [*_places(experiment, folder.path)]
    return _first_that_fits(folder, places, lambda dataset: False)[0]


def _first_that_fits(
    folder: ResultsFolder,
    places: Sequence[str | None],
    will_do: Callable[[Dataset], bool],
) -> tuple[str | None, Dataset]:
    fingerprint, problem = folder.experiment().fingerprint, f"{places[0]} cannot be read"
    for place in places:
        try:
            dataset = preview_data(place)
        except DatasetError:
            continue
        if dataset.fingerprint == fingerprint or will_do(dataset):
            return place, dataset
        problem = f"{place or 'the built-in one'} has the fingerprint {dataset.fingerprint}"
    raise InputError(
        f"{folder.path.name} was made on the dataset with fingerprint {fingerprint}, but "
        f"{problem}. Name the dataset with --data."
    )


def _places(experiment: Experiment, folder: Path) -> Iterator[str | None]:
    """A relative path counted from where the command ran, which is usually above its results."""
    given = experiment.data
    yield from dict.fromkeys([experiment.data_location or given, given])
    if given and "://" not in given and not Path(given).expanduser().is_absolute():
        yield from (str(above / given) for above in folder.parents if (above / given).exists())


def recorded_tracker(experiment: Experiment, given: str | None, out: Path) -> str:
    """Return the tracking URI that is `given`, or else the one that the work last used."""
    if given or not (recorded := experiment.tracker):
        return given or f"sqlite:///{quote(str(out.absolute() / layout.MLFLOW_STORE))}"
    # Only the environment may still have the secrets.
    if (whole := os.environ.get("MLFLOW_TRACKING_URI")) and str(TrackerAddress(whole)) == recorded:
        return whole
    if "***" in recorded:
        raise InputError(f"its runs are at {recorded}. Give that in full, as --tracking-uri.")
    return recorded
