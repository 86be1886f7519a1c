"""`raygge ui`."""

import contextlib
import json
from pathlib import Path

from raygge.cli.flags import Json
from raygge.cli.terminal import console
from raygge.errors import InputError, RunError


def ui(
    *,
    out: Path = Path("runs"),
    tracking_uri: str | None = None,
    port: int | None = None,
    as_json: Json = False,
) -> None:
    """Serve the MLflow UI on this machine's loopback address, until Ctrl-C.

    Args:
        out: The results folder that holds mlflow.db.
        tracking_uri: Another MLflow database. MLFLOW_TRACKING_URI sets it too.
        port: The default is 5000, or the next free one.
    """
    from raygge.tracking.address import TrackerAddress, runs_link
    from raygge.tracking.server import free_port, serve

    address = TrackerAddress.choose(tracking_uri, out.expanduser())
    if address.file and not address.file.exists():
        raise InputError(
            f"there are no results at {address.file}. Run a sweep first, or give its --out."
        )
    with contextlib.ExitStack() as stack:
        url, server = str(address), None
        if not address.is_server:
            console(stderr=True).print("Starting MLflow, which takes a few seconds.")
            url, server = stack.enter_context(serve(address, free_port(port)))
        from raygge.tracking.store import newest_experiment
        from raygge.tracking.tracker import check_reachable

        check_reachable(address)
        link = runs_link(url, newest_experiment(address))
        if as_json:
            print(json.dumps({"url": link, "tracking_uri": str(address)}), flush=True)
        else:
            print(f"Open {link}" + "\nPress Ctrl-C to stop." * bool(server), flush=True)
        if server and server.wait() > 0:
            raise RunError(f"MLflow's server stopped with status {server.returncode}.")
