"""`raygge ui`: makes sure that MLflow has the results which the user is about to review."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from raygge.analysis.reading import read_findings
from raygge.commands.fetch import fetch
from raygge.errors import InputError
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_locked, locked
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress
from raygge.tracking.tracker import check_reachable


def prepare_review(
    address: TrackerAddress, out: Path, storage: str | None, say: Callable[[str], None]
) -> None:
    """Record what is fetched from `storage`, and every folder in `out` if MLflow's store is new."""
    store = address.file if address.is_default else None
    folders = fetch(Location.parse(storage, "--storage"), out, store, say) if storage else []
    local = ResultsFolder.inside(out) if store else []
    if address.file and not (address.file.exists() or folders or local):
        raise InputError(
            f"there are no results at {address.file}. Run a sweep first, or give its --out or its "
            "--storage."
        )
    if check_reachable(address, say):
        folders += [own for own in local if own.path not in {folder.path for folder in folders}]
    for folder in (folder for folder in folders if not is_locked(folder.path)):
        say(f"Recording {folder.path.name} in MLflow.")
        try:
            _record(folder, address, say)
        except (InputError, OSError) as error:  # The other folders can still be reviewed.
            say(f"Warning: {error}")


def _record(folder: ResultsFolder, address: TrackerAddress, say: Callable[[str], None]) -> None:
    """Take the folder through the callbacks that its driver had."""
    from raygge.driver.outputs import Report  # These two load torch.
    from raygge.tracking.callback import MlflowCallback

    with folder:
        runs, findings = {run.key: run for run in folder.runs()}, read_findings(folder)
    report = Report(folder, say)
    mlflow = MlflowCallback(address, folder, report.files, say)
    with locked(folder.path), contextlib.ExitStack() as closing:
        closing.push(lambda _, error, __: mlflow.close(error))
        mlflow.follow(runs)
        if findings.finished and findings.kind != "train":
            report.on_experiment_end(findings)
            mlflow.on_experiment_end(findings)
