"""`raygge delete`: finds every place that holds one piece of work, and removes it from each."""

import contextlib
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote

from raygge.commands.fetch import is_storage
from raygge.errors import InputError
from raygge.reporting.files import Ownership
from raygge.results import layout, removal, snapshots
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_leased, is_locked, locked
from raygge.results.manifest import Manifest
from raygge.results.provenance import Provenance
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress


@dataclass(frozen=True)
class Deletion:
    """What a deletion will touch. A place that does not hold this work is None."""

    manifest: Manifest
    path: Path
    is_here: bool
    """Whether `path` holds the work. If not, only its storage is known."""
    storage: Location | None
    tracker: TrackerAddress | None

    @property
    def places(self) -> list[str]:
        """A line for each place, to show before asking."""
        return [
            *[f"the results in {self.path}"] * self.is_here,
            *[f"the checkpoints and the snapshot in {self.storage}"] * bool(self.storage),
            *[f"its runs in MLflow at {self.tracker}"] * bool(self.tracker),
        ]

    def carry_out(self) -> dict[str, Any]:
        """Delete the work, and return what `--json` prints. The folder goes last."""
        count = 0
        with locked(self.path) if self.is_here else contextlib.nullcontext():
            if self.tracker:
                from raygge.tracking.removal import delete_runs  # loads MLflow

                count = delete_runs(self.tracker, ResultsFolder(self.path), self.manifest)
            if self.storage:
                removal.clear_storage(ResultsFolder(self.path, self.storage))
            if self.is_here:
                Ownership(ResultsFolder(self.path).report).delete_all()
                removal.clear_folder(self.path)
        places = [self.storage] if self.storage else []
        if self.is_here:
            (self.path / layout.LOCK).unlink(missing_ok=True)
            places.append(Location(str(self.path)))
            places[-1].delete_if_empty()
        return {
            "directory": str(self.path) if self.is_here else None,
            "storage": self.storage and str(self.storage),
            "mlflow_runs": count,
            "kept": [str(place / name) for place in places for name in place.names()],
        }


def plan(given: str, storage: str | None, tracking_uri: str | None) -> Deletion:
    """Return the deletion of the work at `given`, or raise `InputError`. Nothing changes yet."""
    named = Location.parse(given, "the folder")
    place = named if is_storage(given) else None
    path = (Path("runs", named.name) if place else Path(named.uri)).resolve()
    folder = ResultsFolder(path)
    if not place and not folder.manifest():
        raise InputError(_not_one_folder(given))
    if not place and storage:
        root = Location.parse(storage, "--storage")
        place = root if (root / layout.SNAPSHOT).size() is not None else root / path.name
    elif not place and (recorded := folder.provenance().storage):
        place = Location(recorded)
    stored = snapshots.stored_manifest(ResultsFolder(path, place)) if place else None
    own = folder.manifest()
    if (manifest := stored if place is named else own) is None:
        raise InputError(_not_one_folder(given))
    is_here = own is not None and own.id == manifest.id
    if storage and not (stored and stored.id == manifest.id):
        raise InputError(f"--storage {storage} does not hold the work in {given}.")
    place = place if stored and stored.id == manifest.id else None
    if (is_here and is_locked(path)) or (place and not is_here and is_leased(place)):
        raise InputError(f"{given} is running. Stop its driver first.")
    if place and is_here and is_leased(place, except_by=path):
        raise InputError(f"{given} is running on another machine. Stop its driver first.")
    provenance = (
        folder.provenance() if is_here else snapshots.stored_provenance(ResultsFolder(path, place))
    )
    tracker = _tracker(tracking_uri, provenance, folder if is_here else None)
    return Deletion(manifest, path, is_here, place, tracker)


def _not_one_folder(given: str) -> str:
    return f"{given} is not a results folder. Name a single one, as `raygge list` shows them."


def _tracker(
    given: str | None, provenance: Provenance, folder: ResultsFolder | None
) -> TrackerAddress | None:
    """Return the tracker that was named, or else the one that the work last used."""
    out = folder.path.parent if folder else Path("runs")
    recorded = provenance.tracker
    if folder and not provenance.versions:  # The first release has it only in its result.
        recorded = folder.result().get("tracking_uri")
        recorded = None if str(recorded).endswith(layout.MLFLOW_STORE) else recorded
    if given is None and recorded:
        # Only the environment may still have the secrets.
        given = os.environ.get("MLFLOW_TRACKING_URI")
        if not given or str(TrackerAddress(given)) != recorded:
            given = recorded
        if "***" in given:
            raise InputError(f"its runs are at {recorded}. Give that in full, as --tracking-uri.")
    address = TrackerAddress.choose(
        given or f"sqlite:///{quote(str(out.absolute() / layout.MLFLOW_STORE))}", out
    )
    return address if address.file is None or address.file.exists() else None
