"""`raygge ui`: makes sure that MLflow has the results which the user is about to review."""

import contextlib
import logging
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from raygge.analysis.findings import read_findings
from raygge.commands.locating import fetch
from raygge.errors import InputError
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_locked, locked
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress, hide_secrets
from raygge.tracking.entries import stamp_of
from raygge.tracking.experiment import find_experiment, is_current, newest_page
from raygge.tracking.store import check_reachable, connect
from raygge.tracking.views import first_view, runs_page

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2


def prepare_review(
    address: TrackerAddress,
    out: Path,
    storage: str | None,
    chosen: ResultsFolder | None = None,
) -> str:
    """Record the folders that MLflow does not show as they are now, and return the page to open.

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
            _refresh(folder, address, is_asked=folder in fetched)
            if experiment := find_experiment(client, folder, work):
                # The page is that of the folder which was asked for, or else of the newest.
                is_chosen = chosen is not None and folder.path == chosen.path
                page = runs_page(experiment.experiment_id, first_view(work))
                pages[is_chosen, folder in fetched, folder.last_started] = page
        except (InputError, OSError) as error:  # The other folders can still be reviewed.
            log.warning(f"{error}")
    return pages[max(pages)] if pages else newest_page(client)


def keep_current(
    address: TrackerAddress, out: Path, chosen: ResultsFolder | None, goes_on: Callable[[], bool]
) -> None:
    """Record each folder that changes, as when its driver dies, once it has come to rest."""
    recorded: dict[Path, object] = {}
    before: dict[Path, object] = {}
    while goes_on():
        time.sleep(_LOOK_SECONDS)
        folders = ResultsFolder.inside(out) if address.is_default else filter(None, [chosen])
        for folder in folders:
            try:
                now = [is_locked(folder.path), *_changed(folder)]
                if folder.was_fetched:  # Only its storage can tell whether its driver is alive.
                    recorded.setdefault(folder.path, now)
                was, before[folder.path] = before.get(folder.path), now
                if was == now != recorded.get(folder.path):
                    recorded[folder.path] = now
                    _refresh(folder, address)
            except Exception as error:  # The server goes on with what it has.
                log.warning(hide_secrets(f"could not record {folder.path.name}: {error}"))


def _changed(folder: ResultsFolder) -> list[float]:
    """Return when the files that hold the runs were written. A copy cannot keep these times."""
    names = (layout.EXPERIMENT, layout.STATUS, layout.OUTLINE, layout.STUDY, layout.RECORDS)
    return [file.stat().st_ctime for name in names if (file := folder.path / name).exists()]


def _refresh(folder: ResultsFolder, address: TrackerAddress, is_asked: bool = False) -> None:
    """Take a folder that MLflow does not show as it is through the callbacks that its driver had.

    A folder with a driver on this machine is left to that.
    """
    if is_locked(folder.path):
        return
    work = folder.experiment()
    with folder:
        runs = {run.key: run for run in folder.runs()}
    stamp = stamp_of(folder, work, folder.outline(), runs.values())
    if not is_asked and is_current(connect(address), folder, work, stamp):
        return
    from raygge.driver.callbacks import Report  # These two load torch.
    from raygge.tracking.callback import MlflowCallback

    log.info(f"Recording {folder.path.name} in MLflow.")
    findings, runs_elsewhere = read_findings(folder), folder.has_driver
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        # The folder's own report stays, since the user may have chosen its rows and labels.
        report = Report(folder.report if folder.was_fetched else Path(scratch))
        if has_ended := findings.finished and not work.is_single_run:
            report.on_experiment_end(findings)
        mlflow = MlflowCallback(address, folder, report.files)
        with locked(folder.path, is_driver=False), contextlib.ExitStack() as closing:
            closing.push(lambda _, error, __: mlflow.close(error))
            mlflow.on_experiment_start(work, runs)
            if has_ended:
                mlflow.on_experiment_end(findings)
            else:
                mlflow.on_unfinished(is_running=runs_elsewhere)
