"""`raygge ui`: serves MLflow, and records in it the results that it lacks."""

import contextlib
import logging
import os
import secrets
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raygge.analysis.findings import read_findings
from raygge.commands.locating import fetch
from raygge.errors import InputError, RunError
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_locked, locked
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress, hide_secrets, link
from raygge.tracking.entries import stamp_of, table_of
from raygge.tracking.experiment import TrackedFolder, newest_page
from raygge.tracking.server import free_port, serve
from raygge.tracking.store import check_reachable
from raygge.tracking.views import first_view, runs_page

log = logging.getLogger(__name__)

_LOOK_SECONDS = 2


def ui(
    directory: Path | None,
    out: Path,
    storage: str | None,
    tracking_uri: str | None,
    port: int | None,
    announce: Callable[[dict[str, Any]], None],
) -> None:
    """Serve MLflow until Ctrl-C, unless it has a server. `announce` gets what `--json` prints."""
    if directory:
        ResultsFolder.find([directory])  # This names the cause if it holds no results.
    out, chosen = Path(os.path.abspath((directory or out).expanduser())), None
    if ResultsFolder(out).exists:
        out, chosen = out.parent, ResultsFolder(out)
    address = TrackerAddress.choose(tracking_uri, out)
    port = None if address.is_server else free_port(port)
    page = prepare_review(address, out, storage, chosen)
    if port is None:
        announce({"url": link(str(address), page), "token": None, "tracking_uri": str(address)})
        return
    log.info("Starting MLflow, which takes a few seconds.")
    token = secrets.token_hex(16)
    with serve(address, port, token) as (root, server):
        url = f"{root}/?token={token}{page.removeprefix('/')}"
        announce({"url": url, "token": token, "tracking_uri": str(address)})
        log.info("Press Ctrl-C to stop.")
        keep_current(address, out, chosen, lambda: server.poll() is None)
        if server.returncode > 0:
            raise RunError(f"MLflow's server stopped with status {server.returncode}.")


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
    pages = {}
    for folder in {folder.path: folder for folder in (*local, *asked)}.values():
        try:
            work = folder.experiment()
            _refresh(folder, address, is_asked=folder in fetched)
            if experiment := TrackedFolder(address, folder, work).find():
                # The page is that of the folder which was asked for, or else of the newest.
                is_chosen = chosen is not None and folder.path == chosen.path
                page = runs_page(experiment.experiment_id, first_view(work))
                pages[is_chosen, folder in fetched, folder.last_started] = page
        except (InputError, OSError) as error:  # The other folders can still be reviewed.
            log.warning(str(error))
    return pages[max(pages)] if pages else newest_page(address)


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
                is_at_rest = before.get(folder.path) == now
                before[folder.path] = now
                if is_at_rest and now != recorded.get(folder.path):
                    recorded[folder.path] = now
                    _refresh(folder, address)
            except Exception as error:  # The server goes on with what it has.
                log.warning(hide_secrets(f"could not record {folder.path.name}: {error}"))


def _changed(folder: ResultsFolder) -> list[float]:
    """Return when the files that hold the runs were written. A copy cannot keep these times."""
    names = (layout.EXPERIMENT, layout.STATUS, layout.OUTLINE, layout.STUDY, layout.RECORDS)
    files = [folder.path / name for name in names]
    return [file.stat().st_ctime for file in files if file.exists()]


def _refresh(folder: ResultsFolder, address: TrackerAddress, is_asked: bool = False) -> None:
    """Record a folder in MLflow as its driver would have, unless MLflow is up to date.

    A folder with a driver on this machine is left to that. `is_asked` records even a current one.
    """
    if is_locked(folder.path):
        return
    work = folder.experiment()
    with folder:
        runs = {run.key: run for run in folder.runs()}
    stamp = stamp_of(folder, work, table_of(folder), runs.values())
    if not is_asked and TrackedFolder(address, folder, work).is_current(stamp):
        return
    from raygge.driver.callbacks import Report  # These two load torch.
    from raygge.tracking.callback import MlflowCallback

    log.info(f"Recording {folder.path.name} in MLflow.")
    findings, runs_elsewhere = read_findings(folder), folder.has_driver
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        # The folder's own report stays, since the user may have chosen its rows and labels.
        report = Report(folder.report if folder.was_fetched else Path(scratch))
        has_ended = findings.finished and not work.is_single_run
        if has_ended:
            report.on_experiment_end(findings)
        mlflow = MlflowCallback(address, folder, report.files)
        with locked(folder.path, is_driver=False), contextlib.ExitStack() as closing:
            closing.push(lambda _, error, __: mlflow.close(error))
            mlflow.on_experiment_start(work, runs)
            if has_ended:
                mlflow.on_experiment_end(findings)
            else:
                mlflow.on_unfinished(is_running=runs_elsewhere)
