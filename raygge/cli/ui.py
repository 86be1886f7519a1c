"""`raygge ui`."""

import contextlib
import json
from pathlib import Path

from raygge.cli.flags import Json
from raygge.cli.terminal import say
from raygge.errors import RunError


def ui(
    *,
    out: Path = Path("runs"),
    storage: str | None = None,
    tracking_uri: str | None = None,
    port: int | None = None,
    as_json: Json = False,
) -> None:
    """Serve the MLflow UI on this machine's loopback address, until Ctrl-C.

    Args:
        out: The results folder that holds mlflow.db.
        storage: A bucket or folder from which to fetch results into OUT first.
        tracking_uri: Another MLflow database. MLFLOW_TRACKING_URI sets it too.
        port: The default is 5000, or the next free one.
    """
    from raygge.commands.review import prepare_review
    from raygge.tracking.address import TrackerAddress, runs_link
    from raygge.tracking.server import free_port, serve
    from raygge.tracking.store import newest_experiment

    out = out.expanduser().absolute()
    address = TrackerAddress.choose(tracking_uri, out)
    port = None if address.is_server else free_port(port)
    prepare_review(address, out, storage, say)
    with contextlib.ExitStack() as stack:
        url, server = str(address), None
        if port is not None:
            say("Starting MLflow, which takes a few seconds.")
            url, server = stack.enter_context(serve(address, port))
        link = runs_link(url, newest_experiment(address))
        if as_json:
            print(json.dumps({"url": link, "tracking_uri": str(address)}), flush=True)
        else:
            print(f"Open {link}" + "\nPress Ctrl-C to stop." * bool(server), flush=True)
        if server and server.wait() > 0:
            raise RunError(f"MLflow's server stopped with status {server.returncode}.")
