"""`raygge delete`: finds every place that holds one piece of work, and removes it from each."""

import contextlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygge.commands.locating import is_storage, recorded_tracker
from raygge.errors import InputError
from raygge.reporting.report_files import FILE_NAMES, Ownership
from raygge.results import layout, removal, snapshots
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.lock import is_leased, is_locked, locked
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress


@dataclass(frozen=True)
class Deletion:
    """What a deletion will touch. A place that does not hold this work is None."""

    experiment: Experiment
    path: Path
    is_here: bool
    """Whether `path` holds the work. If not, only its storage is known."""
    storage: Location | None
    tracker: TrackerAddress | None
    spared: Location | None = None
    """A storage that holds this work, and belongs to another copy of the folder."""

    def describe(self) -> str:
        """Return what to show before asking."""
        lines = ["This deletes:"]
        if self.is_here:
            lines.append(f"  the results in {self.path}")
        if self.storage:
            lines.append(f"  the checkpoints and the snapshot in {self.storage}")
        if self.tracker:
            lines.append(f"  its runs in MLflow at {self.tracker}")
        if self.spared:
            users = [path for path in self.experiment.directories if path != str(self.path)]
            lines.append(
                f"{self.spared} stays, because {users[-1] if users else 'another copy'} may use "
                "it. To delete that too, name it with --storage."
            )
        return "\n".join(lines)

    def carry_out(self) -> dict[str, Any]:
        """Delete the work, and return what `--json` prints. The folder goes last."""
        count = 0
        with locked(self.path) if self.is_here else contextlib.nullcontext():
            if self.tracker:
                from raygge.tracking.experiment import TrackedFolder  # loads MLflow
                from raygge.tracking.store import check_reachable

                check_reachable(self.tracker)
                folder = ResultsFolder(self.path)
                count = TrackedFolder(self.tracker, folder, self.experiment).delete()
            if self.storage:
                removal.clear_storage(ResultsFolder(self.path, self.storage))
            if self.is_here:
                report = Ownership(ResultsFolder(self.path).report)
                report.delete_all()
                removal.clear_folder(self.path, {*report.files, *FILE_NAMES.values()})
        places = [self.storage] if self.storage else []
        if self.is_here:
            (self.path / layout.LOCK).unlink(missing_ok=True)
            places.append(Location(str(self.path)))
            places[-1].delete_if_empty()
        return {
            "directory": str(self.path) if self.is_here else None,
            "storage": self.storage and str(self.storage),
            "mlflow_runs": count,
            "kept": [file for place in places for file in _files_in(place)],
        }


def _files_in(place: Location) -> list[str]:
    if place.path:
        return sorted(str(path) for path in place.path.rglob("*") if not path.is_dir())
    return [str(place / name) for name in place.names()]


def plan(given: str, storage: str | None, tracking_uri: str | None) -> Deletion:
    """Return the deletion of the work at `given`, or raise `InputError`. Nothing changes yet."""
    named = Location.parse(given, "the folder")
    names_a_storage = is_storage(given)
    path = (Path("runs", named.name) if names_a_storage else Path(named.uri)).resolve()
    folder = ResultsFolder(path)
    own = folder.experiment() if folder.exists else None
    place = None
    if names_a_storage:
        place = named
    elif storage:
        root = Location.parse(storage, "--storage")
        place = root if (root / layout.SNAPSHOT).size() is not None else root / path.name
    elif own and own.storage:
        place = Location(own.storage)
    stored = snapshots.stored_experiment(place) if place else None
    experiment = stored if names_a_storage else own
    if experiment is None:
        raise InputError(
            f"{given} is not a results folder. Name a single one, as `raygge list` shows them."
        )
    spared = None
    if stored is None or stored.id != experiment.id:
        if storage:
            raise InputError(f"--storage {storage} does not hold the work in {given}.")
        place = None
    elif not (storage or names_a_storage or _owns(folder, stored)):
        spared, place = place, None
    is_here = folder.holds(experiment)
    if (is_here and is_locked(path)) or (place and not is_here and is_leased(place)):
        raise InputError(f"{given} is running. Stop its driver first.")
    if place and is_here and is_leased(place, except_by=path):
        raise InputError(f"{given} is running on another machine. Stop its driver first.")
    tracker = TrackerAddress.choose(
        recorded_tracker(experiment, tracking_uri, path.parent), path.parent
    )
    has_runs = tracker.file is None or tracker.file.exists()
    if spared and experiment.tracker and not tracking_uri:  # Those runs are the original's too.
        has_runs = False
    return Deletion(experiment, path, is_here, place, tracker if has_runs else None, spared)


def _owns(folder: ResultsFolder, in_storage: Experiment) -> bool:
    """Return whether this folder last wrote to the storage, and no other that did is left."""
    return in_storage.directories[-1:] == [str(folder.path)] and not folder.twins()
