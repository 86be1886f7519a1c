"""One command's hold on a results folder, its storage and its MLflow runs.

Only this process writes to them. Workers write their own checkpoints, and otherwise just report.
"""

import contextlib
import shutil
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import sqlalchemy.exc

from raygge import plugins
from raygge.cluster.probe import versions
from raygge.errors import InputError, RunError
from raygge.experiments import folder, snapshots
from raygge.experiments.lease import Lease
from raygge.experiments.request import Observer, Request
from raygge.files import write_json
from raygge.results import layout
from raygge.results.run import Run
from raygge.storage import Location
from raygge.tracking.entries import Entry
from raygge.training.config import RunConfig

if TYPE_CHECKING:
    from raygge.tracking.tracker import Tracker


@dataclass(frozen=True)
class Work:
    """What a command is about to do."""

    kind: str
    name: str
    setup: dict[str, Any]
    example: RunConfig
    """A typical run, from which disk and time are estimated."""
    largest: Callable[[], Sequence[RunConfig]]
    """Runs among which is the one that needs the most memory."""
    runs: int
    """How many there will be at most."""
    kept_models: int
    tags: Mapping[str, str] = field(default_factory=dict)
    """For every MLflow run."""
    in_process: bool = False
    code: plugins.Sources = field(default_factory=dict)
    """The user's own code, as it was at the start. Later edits do not reach this work."""


class Session:
    def __init__(self, request: Request, work: Work, observer: Observer) -> None:
        self.request, self.work, self.observer = request, work, observer
        self.directory = request.out / work.name
        self.storage = (request.storage or Location(str(request.out))) / work.name
        self.marker = self.storage / ".raygge"
        self.id = ""
        self.restored = False
        self.lease: Lease | None = None
        self.snapshots: snapshots.Snapshots | None = None
        self.tracker: Tracker | None = None
        self.cleanup = contextlib.ExitStack()
        """Unwinds once MLflow has been written to for the last time."""
        self._open: dict[str, Entry] = {}

    @property
    def run_ids(self) -> Mapping[str, str]:
        """MLflow's ids by key, for the runs written so far."""
        return self.tracker.run_ids if self.tracker else {}

    @property
    def default_store(self) -> Path | None:
        """MLflow's file, if it is the one in `--out`. Only that one goes into snapshots."""
        file = self.request.tracker.file
        return file if file and file.parent == self.request.out else None

    def warn(self, message: str) -> None:
        self.observer.say(f"Warning: {message}")

    def start_recording(self, known: Iterable[Entry]) -> None:
        """Begin to write to MLflow. `known` lists every run so far, parents first."""
        from raygge.tracking.tracker import Tracker
        from raygge.tracking.writer import Writer

        tags = {
            "raygge.data_fingerprint": self.request.dataset.fingerprint,
            "raygge.directory": str(self.directory),
            **{f"version.{name}": version for name, version in versions().items()},
            **self.work.tags,
        }
        where = self.request.tracker, self.work.name, self.id, self.directory / "artifacts"
        # Whatever is marked as running was left so by a driver that died.
        entries = [replace(e, state="interrupted") if e.state == "running" else e for e in known]
        self.tracker = Tracker(
            lambda: Writer(*where, tags),
            list(map(self._with_code, entries)),
            self.warn,
            again=self.restored,
        )
        if self.lease:
            self.snapshots = snapshots.Snapshots(
                self.storage, self.directory, self.default_store, self.warn
            )

    def record(self, entry: Entry) -> None:
        assert self.tracker
        if self._open.get(entry.key) is entry:  # a parent, which has not changed
            return
        self.tracker.record(self._with_code(entry))
        if entry.state == "running":
            self._open[entry.key] = entry
        else:
            self._open.pop(entry.key, None)
        if self.snapshots:
            self.snapshots.touch()

    def _with_code(self, entry: Entry) -> Entry:
        """The top run also holds the user's code."""
        if entry.parent or not self.work.code:
            return entry
        files = {f"code/{name}": text for name, text in plugins.as_tree(self.work.code).items()}
        return replace(entry, artifacts={**entry.artifacts, **files})

    def checkpoints(self, key: str) -> Location:
        return self.storage / "checkpoints" / key

    def model(self, run: Run) -> Location:
        return self.checkpoints(run.key) / layout.MODEL

    def keep_only(self, keys: set[str]) -> None:
        """Delete the checkpoints of every other run."""
        try:
            for key in set((self.storage / "checkpoints").names()) - keys:
                self.checkpoints(key).delete()
        except OSError as error:
            self.warn(f"could not delete old checkpoints, and will try again: {error}")

    def flush(self) -> None:
        """Wait for MLflow, so that `run_ids` is complete."""
        assert self.tracker
        self.tracker.flush()

    def conclude(self, result: dict[str, Any]) -> dict[str, Any]:
        """Add where everything is to `result`, and save it in the folder."""
        result = {
            "directory": str(self.directory),
            "tracking_uri": str(self.request.tracker),
            "experiment_id": self.tracker.experiment_id if self.tracker else None,
            "fingerprint": self.request.dataset.fingerprint,
            **result,
        }
        write_json(self.directory / folder.RESULT_FILE, result)
        return result

    def close(self, error: BaseException | None) -> None:
        # Seconds to wait for MLflow: few after Ctrl-C, and not many after an error it may share.
        limit = float("inf") if error is None else 20 if isinstance(error, Exception) else 3
        if self.tracker:
            for entry in list(self._open.values()):
                self.record(replace(entry, state="interrupted"))
            self.tracker.close(limit)
        if self.snapshots and self.lease:
            self.snapshots.close(save=not self.lease.is_lost)


@contextlib.contextmanager
def open_session(request: Request, work: Work, observer: Observer) -> Iterator[Session]:
    from raygge.tracking.tracker import check_reachable

    session = Session(request, work, observer)
    directory = session.directory
    with contextlib.ExitStack() as stack:
        stack.enter_context(folder.locked(directory))
        stack.enter_context(plugins.provided(work.code))
        stack.enter_context(session.cleanup)
        with _as_input_error(lambda error: f"cannot use the storage {session.storage}: {error}"):
            if session.storage.path != directory:
                session.lease = Lease(session.storage, directory, observer.say)
                stack.callback(session.lease.release)
                session.restored = snapshots.restore(
                    session.storage, directory, session.default_store
                )
            session.marker.write(b"raygge\n")
        is_new = folder.read_setup(directory) is None
        session.id = folder.claim(directory, work.kind, work.setup)
        if session.restored:
            observer.say(f"Restored {directory} from {session.storage}.")
        error: BaseException | None = None
        try:
            check_reachable(request.tracker)
            yield session
        except BaseException as caught:
            error = caught
            if is_new and session.tracker is None:
                shutil.rmtree(directory)  # refused before it began, so the name is still free
            if isinstance(
                caught, OSError | sqlite3.Error | sqlalchemy.exc.DBAPIError
            ) or _is_storage_error(caught):
                raise RunError(_cannot_save(caught, directory)) from caught
            raise
        finally:
            session.close(error)


def _is_storage_error(error: BaseException) -> bool:
    """Optuna wraps the database's errors in one of its own."""
    return isinstance(error.__cause__, sqlalchemy.exc.DBAPIError) and not isinstance(
        error, RunError
    )


def _cannot_save(error: BaseException, directory: Path) -> str:
    while error.__cause__:
        error = error.__cause__
    text = str(error).partition("\n")[0]
    full = "disk is full" in text or "No space left" in text
    return (
        f"{'the disk is full' if full else f'cannot update {directory}'} ({text}). Finished runs "
        "are intact: fix that, and run the same command again to resume."
    )


@contextlib.contextmanager
def _as_input_error(describe: Callable[[OSError], str]) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(describe(error)) from None
