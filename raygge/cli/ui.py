"""`raygge ui`."""

import contextlib
import json
import logging
import os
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

    Args:
        directory: The results folder to open, such as runs/NAME. The default is the newest.
        out: The folder that holds the results folders and mlflow.db.
        storage: A bucket or folder from which to fetch results into OUT first.
        tracking_uri: Another MLflow database. MLFLOW_TRACKING_URI sets it too.
        port: The default is 5000, or the next free one.
    """
    from raygge.commands.review import prepare_review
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
    with contextlib.ExitStack() as stack:
        url, server = str(address), None
        if port is not None:
            log.info("Starting MLflow, which takes a few seconds.")
            url, server = stack.enter_context(serve(address, port))
        url = link(url, page)
        if as_json:
            print(json.dumps({"url": url, "tracking_uri": str(address)}), flush=True)
        else:
            print(f"Open {url}" + "\nPress Ctrl-C to stop." * bool(server), flush=True)
        if server and server.wait() > 0:
            raise RunError(f"MLflow's server stopped with status {server.returncode}.")
