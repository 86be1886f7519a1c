"""How a driver takes hold of a results folder, and what it must check before it writes there."""

import contextlib
import logging
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from raygge import plugins
from raygge.errors import RESUME_ADVICE, InputError, RunError, is_disk_full, some
from raygge.files import write_text
from raygge.results import layout, removal, snapshots
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.lock import Lease, is_locked, locked

log = logging.getLogger(__name__)


@contextlib.contextmanager
def claim(
    folder: ResultsFolder, experiment: Experiment, mlflow_store: Path | None = None
) -> Iterator[Lease | None]:
    """Be the folder's only writer for the block, if it is new or holds this experiment.

    If the block fails before a new folder has any run, its name is left free for other work. The
    block gets the lease, which a folder has only if its storage is elsewhere.

    Args:
        mlflow_store: MLflow's file, if that belongs in the folder's snapshots.
    """
    _make(folder.path)
    with _held(folder), contextlib.ExitStack() as stack:
        try:
            lease = None
            if folder.has_separate_storage:
                _check_is_no_results_folder(folder)
                lease = Lease(folder.storage, folder.path)
                stack.callback(lease.release)
            restored = snapshots.restore(folder, mlflow_store) if lease else []
            found = folder.experiment() if folder.exists else None
            if found is None:
                _check_holds_only(folder.path, {layout.RAY_LOG})
            elif found.id != experiment.id:
                raise InputError(f"other work has just begun in {folder.path}. Try again.")
            elif found.searches:
                _check_trials(folder, was_restored=layout.STUDY in restored)
            folder.marker.write(b"raygge\n")
        except OSError as error:
            raise InputError(f"cannot use the storage {folder.storage}: {error}") from None
        restored = [name for name in restored if name not in snapshots.REWRITTEN]
        if restored:
            what = folder.path if layout.EXPERIMENT in restored else some(restored)
            log.info(f"Restored {what} from the snapshot in {folder.storage}.")
        try:
            starts = found.starts + 1 if found else 1
            folder.save_experiment(experiment.model_copy(update={"starts": starts}))
            _copy_code(folder, experiment.code, found.code if found else {})
            yield lease
        except BaseException as error:
            with contextlib.suppress(OSError, InputError):
                if found is None and not folder.runs():
                    _discard(folder, experiment, keep_log=not isinstance(error, InputError))
            if problem := _failed_write(error, folder.path):
                raise RunError(f"{problem}. {RESUME_ADVICE}") from error
            raise


def give_up(folder: ResultsFolder) -> None:
    """Free the name of a new folder whose detached driver was refused before any run."""
    with contextlib.suppress(OSError, InputError), _held(folder):
        if not folder.runs():
            (folder.path / layout.LOG).unlink()
            _discard(folder, folder.experiment(), keep_log=False)


def take_copy(folder: ResultsFolder, mlflow_store: Path | None) -> bool:
    """Bring the folder up to its snapshot without writing to the storage. Return if it changed."""
    if is_locked(folder.path):  # Its driver is on this machine, so the folder is the newer.
        return False
    _make(folder.path)
    with _held(ResultsFolder(folder.path)):  # Its storage is left out, and so stays untouched.
        restored = snapshots.restore(folder, mlflow_store)
        if layout.EXPERIMENT in restored:
            (folder.path / layout.FETCHED).touch()
        if folder.exists:
            _copy_code(folder, folder.experiment().code, {})
        return bool(restored)


@contextlib.contextmanager
def _held(folder: ResultsFolder) -> Iterator[None]:
    """Lock the folder for the block. If it then holds nothing, remove it and its storage."""
    try:
        with locked(folder.path):
            try:
                yield
            finally:
                folder.close()
                if not folder.exists and not folder.ray_log.exists():
                    (folder.path / layout.LOCK).unlink(missing_ok=True)
    finally:
        if not folder.exists:
            with contextlib.suppress(OSError):
                folder.path.rmdir()
                folder.storage.delete_if_empty()


def _copy_code(folder: ResultsFolder, code: plugins.Sources, before: plugins.Sources) -> None:
    """Put the user's code where it can be read. A copy that the user has edited stays."""
    replaced = plugins.as_tree(before)
    for name, text in plugins.as_tree(code).items():
        copy = folder.code / name
        if not copy.exists() or copy.read_bytes() == replaced.get(name, text).encode():
            write_text(copy, text)


def _make(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create {directory}: {error.strerror}. Choose another --out."
        ) from None
    if not layout.is_results_folder(directory):
        # The log outlives a start that failed, and a restore brings the experiment last.
        left = {layout.RAY_LOG, layout.STUDY, layout.RECORDS, *snapshots.REWRITTEN}
        _check_holds_only(directory, left if (directory / layout.LOCK).exists() else set())


def _check_holds_only(directory: Path, names: set[str]) -> None:
    """Refuse a folder with other visible files. Hidden ones, such as `.git`, are left alone."""
    if {path.name for path in directory.glob("[!.]*")} - names:
        raise InputError(f"{directory} holds files that are not raygge's. Choose another --name.")


def _check_is_no_results_folder(folder: ResultsFolder) -> None:
    """Refuse a storage that is the `--out` of other work, whose checkpoints look like ours."""
    if not folder.storage.path or not layout.is_results_folder(folder.storage.path):
        return
    other = ResultsFolder(folder.storage.path)
    with contextlib.suppress(InputError):
        if other.holds(folder.experiment()):
            return
    if other.marker.size() is not None:
        raise InputError(
            f"{folder.storage} is the results folder of other work. Choose another --name."
        )


def _check_trials(folder: ResultsFolder, was_restored: bool) -> None:
    """Deal with checkpoints of trials that the studies do not know."""
    keys = set(filter(layout.TRIAL_KEY.fullmatch, folder.checkpoint_keys()))
    if not keys:
        return
    known = {run.key for run in folder.trials()}
    if was_restored:  # These began after the snapshot, and their numbers will be drawn afresh.
        folder.delete_checkpoints(keys - known)
    elif not known and not folder.has_separate_storage:
        raise InputError(
            f"{folder.path / layout.STUDY} has lost its trials, although their checkpoints are "
            "there. Restore that file, or choose another --name to start afresh."
        )


def _discard(folder: ResultsFolder, experiment: Experiment, keep_log: bool) -> None:
    """Delete what a start writes before its first run."""
    folder.close()
    removal.delete_files(folder.code, plugins.as_tree(experiment.code))
    names = [layout.STUDY, layout.OUTLINE, layout.CONFIG, layout.STATUS, layout.EXPERIMENT]
    for name in names if keep_log else [layout.RAY_LOG, *names]:
        (folder.path / name).unlink(missing_ok=True)
    folder.marker.delete()


def _failed_write(error: BaseException, directory: Path) -> str | None:
    """Describe the disk's or SQLite's own error, which SQLAlchemy and Optuna wrap in theirs."""
    cause = error
    while cause.__cause__:
        cause = cause.__cause__
    is_from_disk = isinstance(error, OSError) or isinstance(cause, sqlite3.Error)
    if not is_from_disk or isinstance(error, InputError | RunError):
        return None
    problem = "the disk is full" if is_disk_full(cause) else f"cannot update {directory}"
    text = str(cause).partition("\n")[0]
    return f"{problem} ({text})"
