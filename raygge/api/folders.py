"""The commands that look after folders, as functions. Each returns what its `--json` prints."""

import os
from typing import Any

from raygge.api.commands import Where


def status(directory: Where = "runs") -> dict[str, Any]:
    """Return what is done, running and left in a results folder, or in the newest of several."""
    from raygge.commands.status import status_of

    return status_of(os.fspath(directory))


def logs(directory: Where = "runs", *, follow: bool = False) -> dict[str, Any]:
    """Return the lines that detached work has printed. With `follow`, wait for its end first."""
    from raygge.commands import detaching

    return {"lines": "".join(detaching.logs(os.fspath(directory), follow)).splitlines()}


def stop(directory: Where = "runs") -> dict[str, Any]:
    """Stop running work as Ctrl-C would, and return its `status` once it has stopped."""
    from raygge.commands import detaching

    return detaching.stop(os.fspath(directory))


def list_results(out: Where = "runs") -> list[dict[str, Any]]:
    """Return the `status` of each results folder in an `out` or a `storage`, newest first."""
    from raygge.commands.status import statuses_in
    from raygge.storage import Location

    return statuses_in(Location.parse(os.fspath(out), "--out"))


def delete(
    directory: Where, *, storage: Where | None = None, tracking_uri: str | None = None
) -> dict[str, Any]:
    """Remove one results folder, its checkpoints and its MLflow runs, without asking."""
    from raygge.commands.deletion import plan

    where = None if storage is None else os.fspath(storage)
    return plan(os.fspath(directory), where, tracking_uri).carry_out()
