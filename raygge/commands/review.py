"""`raygge ui`: makes sure that MLflow has the results which the user is about to review."""

import contextlib
import logging
from pathlib import Path

from raygge.analysis.reading import read_findings
from raygge.commands.locating import fetch
from raygge.errors import InputError
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_locked, locked
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress, first_view, runs_page
from raygge.tracking.experiment import find_experiment, is_recorded, newest_page
from raygge.tracking.store import connect
from raygge.tracking.tracker import check_reachable

log = logging.getLogger(__name__)


def prepare_review(
    address: TrackerAddress,
    out: Path,
    storage: str | None,
    chosen: ResultsFolder | None = None,
) -> str:
    """Record the folders that MLflow lacks or that have moved, and return the page to open.

    These are the `chosen` folder, those fetched from `storage`, and those in `out`. A tracker that
    the user has named gets no folder from `out` that it does not already know.
    """
    store = address.file if address.is_default else None
    fetched = fetch(Location.parse(storage, "--storage"), out, store) if storage else []
    asked = [chosen, *fetched] if chosen else fetched
    local = ResultsFolder.inside(out) if store else []
    if address.file and not (address.file.exists() or asked or local):
        raise InputError(
            f"there are no results at {address.file}. Run a sweep first, or name its results "
            "folder or its --storage."
        )
    check_reachable(address)
    client, pages = connect(address), {}
    for folder in {folder.path: folder for folder in (*local, *asked)}.values():
        try:
            work = folder.experiment()
            is_behind = folder in fetched or not is_recorded(client, folder, work)
            if is_behind and not is_locked(folder.path):
                log.info(f"Recording {folder.path.name} in MLflow.")
                _record(folder, address)
            if experiment := find_experiment(client, folder, work):
                # The page is that of the folder which was asked for, or else of the newest.
                is_chosen = chosen is not None and folder.path == chosen.path
                page = runs_page(experiment.experiment_id, first_view(work))
                pages[is_chosen, folder in fetched, folder.last_started] = page
        except (InputError, OSError) as error:  # The other folders can still be reviewed.
            log.warning(f"{error}")
    return pages[max(pages)] if pages else newest_page(client)


def _record(folder: ResultsFolder, address: TrackerAddress) -> None:
    """Take the folder through the callbacks that its driver had."""
    from raygge.driver.outputs import Report  # These two load torch.
    from raygge.tracking.callback import MlflowCallback

    with folder:
        runs, findings = {run.key: run for run in folder.runs()}, read_findings(folder)
    report = Report(folder)
    mlflow = MlflowCallback(address, folder, report.files)
    with locked(folder.path), contextlib.ExitStack() as closing:
        closing.push(lambda _, error, __: mlflow.close(error))
        mlflow.follow(runs)
        if findings.finished and not folder.experiment().is_single_run:
            report.on_experiment_end(findings)
            mlflow.on_experiment_end(findings)
