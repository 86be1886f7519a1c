"""`raygge status` and `raygge list`: what results folders hold, read without a lock."""

import contextlib
import os
from pathlib import Path

from raygge.errors import InputError
from raygge.options import Where
from raygge.results import layout, snapshots
from raygge.results.experiment import bare_outline
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_leased, is_locked
from raygge.results.status import Status, about, as_of_now, describe, parse
from raygge.storage import Location


def status(directory: Where = "runs") -> Status:
    """Return what is done, running and left in a results folder, or in the newest of several.

    Work that is running comes before any that is not.
    """
    given = os.fspath(directory)
    place = Location.parse(given, "the folder")
    if found := _read(place) or next(iter(list_results(given)), None):
        if found["state"] == "damaged":
            raise InputError(found["error"])
        return found
    if is_leased(place):
        raise InputError(f"the driver of {given} is starting, and has saved nothing there yet.")
    raise InputError(
        f"{given} holds no results. Name a folder that tune, ablate, compare or train made, such "
        "as runs/NAME or s3://BUCKET/raygge/NAME."
    )


def list_results(out: Where = "runs") -> list[Status]:
    """Return the `status` of each results folder in an `out` or a `storage`, newest first."""
    place = Location.parse(os.fspath(out), "--out")
    if place.path and not place.path.is_dir():
        return []
    inside = (place / name for name in place.names() if not name.startswith("."))
    found = [own for own in map(_read, inside) if own]
    return sorted(found, key=lambda own: (own["state"] != "running", -own["updated"]))


def _read(place: Location) -> Status | None:
    """Return the status of a results folder or of a snapshot, if `place` is either."""
    identity = {"name": place.name, "directory": str(place)}
    if place.path and not place.path.is_dir():
        return None
    if place.path and layout.is_results_folder(place.path):
        try:
            return identity | _of_folder(place.path)
        except (InputError, OSError) as error:
            return identity | {"state": "damaged", "error": str(error), "updated": 0}
    found = parse((place / layout.STATUS).read())
    if found is None:
        with contextlib.suppress(InputError), snapshots.unpacked(place) as copy:
            found = _of_folder(copy.path) if copy else None
    return found and identity | as_of_now(found, is_leased(place))


def _of_folder(path: Path) -> Status:
    folder = ResultsFolder(path)
    experiment = folder.experiment()
    if (found := folder.status()) is None:  # It is then worked out, which takes a few seconds.
        with folder:
            runs = folder.runs()
        outline = folder.outline() or bare_outline(runs)
        found = describe(experiment, outline, {run.key: run for run in runs}, {})
        found["updated"] = folder.last_started
    return as_of_now(found | about(experiment), is_locked(path))
