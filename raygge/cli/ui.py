"""`raygge ui`."""

import json
import logging
import os
import secrets
from pathlib import Path

from raygge.cli.flags import Json
from raygge.errors import RunError

log = logging.getLogger(__name__)


def ui(
    directory: Path | None = None,
    /,
    *,
    out: Path = Path("runs"),
    storage: str | None = None,
    tracking_uri: str | None = None,
    port: int | None = None,
    as_json: Json = False,
) -> None:
    """Serve the MLflow UI on this machine's loopback address, until Ctrl-C.

    Only someone with the printed link gets in.

    Args:
        directory: The results folder to open, such as runs/NAME. The default is the newest.
        out: The folder that holds the results folders and mlflow.db.
        storage: A bucket or folder from which to fetch results into OUT first.
        tracking_uri: Another MLflow database. MLFLOW_TRACKING_URI sets it too.
        port: The default is 5000, or the next free one.
    """
    from raygge.commands.review import keep_current, prepare_review
    from raygge.results.folder import ResultsFolder
    from raygge.tracking.address import TrackerAddress, link
    from raygge.tracking.server import free_port, serve

    if directory:
        ResultsFolder.find([directory])  # This names the cause if it holds no results.
    out, chosen = Path(os.path.abspath((directory or out).expanduser())), None
    if ResultsFolder(out).exists:
        out, chosen = out.parent, ResultsFolder(out)
    address = TrackerAddress.choose(tracking_uri, out)
    port = None if address.is_server else free_port(port)
    page = prepare_review(address, out, storage, chosen)

    def announce(url: str, token: str | None = None) -> None:
        found = {"url": url, "token": token, "tracking_uri": str(address)}
        print(json.dumps(found) if as_json else f"Open {url}", flush=True)

    if port is None:
        announce(link(str(address), page))
        return
    log.info("Starting MLflow, which takes a few seconds.")
    token = secrets.token_hex(16)
    with serve(address, port, token) as (url, server):
        announce(f"{url}/?token={token}{page.removeprefix('/')}", token)
        log.info("Press Ctrl-C to stop.")
        keep_current(address, out, chosen, lambda: server.poll() is None)
        if server.returncode > 0:
            raise RunError(f"MLflow's server stopped with status {server.returncode}.")
