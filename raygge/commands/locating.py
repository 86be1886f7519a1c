"""Finds the one results folder that a user names, and the dataset on which it was made."""

from collections.abc import Callable, Iterator
from pathlib import Path

from raygge.commands.fetch import fetch, is_storage
from raygge.data.dataset import Dataset
from raygge.data.staging import preview_data
from raygge.errors import DatasetError, InputError, some
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.storage import Location


def one_folder(given: str, say: Callable[[str], None]) -> ResultsFolder:
    """Return the folder at `given`. One in a storage is first fetched into `runs`."""
    if is_storage(given):
        here = Path("runs").absolute()
        folders = fetch(Location.parse(given, "the folder"), here, here / layout.MLFLOW_STORE, say)
    else:
        folders = ResultsFolder.find([Path(given)])
    if len(folders) > 1:
        names = some(folder.path.name for folder in folders)
        raise InputError(f"{given} holds several results folders: {names}. Name one of them.")
    return folders[0]


def what_to_score(given: str, rows: bool, say: Callable[[str], None]) -> ResultsFolder | Path:
    """Return a folder whose rows are to be scored, or else the path of one model."""
    if rows:
        return one_folder(given, say)
    folder = one_folder(given, say) if is_storage(given) else ResultsFolder(Path(given))
    if folder.best_model.exists():
        say("Scoring the winning trial. --rows scores each seed of the table's rows instead.")
    elif (manifest := folder.manifest()) and manifest.kind in ("ablate", "compare"):
        return folder if folder.has_separate_storage else one_folder(given, say)
    return folder.path


def own_dataset(
    folder: ResultsFolder,
    fingerprint: str,
    will_do: Callable[[Dataset], bool] = lambda dataset: False,
) -> Dataset:
    """Return a preview of the dataset where the folder's command had it, if it is still the same.

    `will_do` says whether a dataset with another fingerprint can stand in.
    """
    given = folder.provenance().data
    problem = f"{given} cannot be read"
    for place in _places(given, folder.path):
        try:
            dataset = preview_data(place)
        except DatasetError:
            continue
        if dataset.fingerprint == fingerprint or will_do(dataset):
            return dataset
        problem = f"{place or 'the built-in one'} has the fingerprint {dataset.fingerprint}"
    raise InputError(
        f"{folder.path.name} was made on the dataset with fingerprint {fingerprint}, but "
        f"{problem}. Name the dataset with --data."
    )


def _places(given: str | None, folder: Path) -> Iterator[str | None]:
    """A relative path counted from where the command ran, which is usually above its results."""
    yield given
    if given and "://" not in given and not Path(given).expanduser().is_absolute():
        yield from (str(above / given) for above in folder.parents if (above / given).exists())
