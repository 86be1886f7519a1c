"""Brings results from a storage to this machine, with no cluster and no dataset."""

from collections.abc import Callable
from pathlib import Path

from raygge.analysis.reading import read_findings
from raygge.errors import InputError
from raygge.results import layout
from raygge.results.claim import take_copy
from raygge.results.folder import ResultsFolder
from raygge.storage import Location


def is_storage(given: str) -> bool:
    """Return whether `given` names snapshots, and not results that can be read where they are."""
    if (path := Location.parse(given, "the folder").path) is None:
        return True

    def holds(name: str) -> bool:
        return (path / name).exists() or any(path.glob(f"*/{name}"))

    return holds(layout.SNAPSHOT) and not holds(layout.MANIFEST)


def fetch(
    storage: Location, out: Path, mlflow_store: Path | None, say: Callable[[str], None]
) -> list[ResultsFolder]:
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
                say(f"Fetched {folder.path} from {folder.storage}.")
            _make_outputs(folder, say)
    except OSError as error:
        raise InputError(f"cannot fetch the results in {storage}: {error}") from None
    return folders


def _make_outputs(folder: ResultsFolder, say: Callable[[str], None]) -> None:
    """Write the winner's settings and weights, as the driver did on its own machine."""
    from raygge.driver.outputs import SingleModel, Winners  # loads torch

    if (findings := read_findings(folder)).finished and not folder.has_driver:
        outputs = SingleModel(folder) if findings.kind == "train" else Winners(folder, say)
        outputs.on_experiment_end(findings)
