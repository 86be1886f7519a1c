"""How a driver takes hold of a results folder, and what it must check before it writes there."""

import contextlib
import sqlite3
import uuid
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from raygge.errors import RESUME_ADVICE, InputError, RunError, is_disk_full, some
from raygge.results import layout, snapshots
from raygge.results.folder import ResultsFolder
from raygge.results.lock import Lease, is_locked, locked
from raygge.results.manifest import Manifest


@contextlib.contextmanager
def claim(
    folder: ResultsFolder,
    kind: str,
    setup: dict[str, Any],
    say: Callable[[str], None],
    mlflow_store: Path | None = None,
) -> Iterator[Lease | None]:
    """Be the folder's only writer for the block, if it is new or holds this same work.

    If the block fails before a new folder has any run, its name is left free for other work. The
    block gets the lease, which a folder has only if its storage is elsewhere.

    Args:
        mlflow_store: MLflow's file, if that belongs in the folder's snapshots.
    """
    _make(folder.path)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, folder)
        stack.enter_context(locked(folder.path))
        stack.callback(_unlock_if_unused, folder)
        stack.enter_context(folder)
        try:
            lease = None
            if folder.has_separate_storage:
                _check_is_no_results_folder(folder)
                lease = Lease(folder.storage, folder.path, say)
                stack.callback(lease.release)
            restored = snapshots.restore(folder, mlflow_store) if lease else []
            if found := folder.manifest():
                found.check_same_work(kind, setup, folder.path)
                if kind in ("tune", "compare"):
                    _check_trials(folder, was_restored=layout.STUDY in restored)
            else:
                _check_holds_only(folder.path, {layout.RAY_LOG})
            folder.marker.write(b"raygge\n")
        except OSError as error:
            raise InputError(f"cannot use the storage {folder.storage}: {error}") from None
        if restored := [name for name in restored if name not in snapshots.REWRITTEN]:
            what = folder.path if layout.MANIFEST in restored else some(restored)
            say(f"Restored {what} from the snapshot in {folder.storage}.")
        manifest = found or Manifest(kind, setup, uuid.uuid4().hex)
        try:
            folder.save_manifest(replace(manifest, starts=manifest.starts + 1))
            yield lease
        except BaseException as error:
            with contextlib.suppress(OSError, InputError):
                if found is None and not folder.runs():
                    _discard(folder, keep_log=not isinstance(error, InputError))
            if cause := _failed_write(error):
                raise RunError(_cannot_save(cause, folder.path)) from error
            raise


def take_copy(folder: ResultsFolder, mlflow_store: Path | None) -> bool:
    """Bring the folder up to its snapshot without writing to the storage. Return if it changed."""
    if is_locked(folder.path):  # Its driver is on this machine, so the folder is the newer.
        return False
    _make(folder.path)
    with contextlib.ExitStack() as stack:
        stack.callback(_remove_if_empty, ResultsFolder(folder.path))
        stack.enter_context(locked(folder.path))
        stack.callback(_unlock_if_unused, folder)
        return bool(snapshots.restore(folder, mlflow_store))


def _make(directory: Path) -> None:
    try:
        directory.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(
            f"cannot create {directory}: {error.strerror}. Choose another --out."
        ) from None
    if not (directory / layout.MANIFEST).exists():
        # The log outlives a start that failed, and a restore brings the manifest last.
        left = {layout.RAY_LOG, layout.STUDY, layout.RECORDS, *snapshots.REWRITTEN}
        _check_holds_only(directory, left if (directory / layout.LOCK).exists() else set())


def _check_holds_only(directory: Path, names: set[str]) -> None:
    """Refuse a folder with other visible files. Hidden ones, such as `.git`, are left alone."""
    if {path.name for path in directory.glob("[!.]*")} - names:
        raise InputError(f"{directory} holds files that are not raygge's. Choose another --name.")


def _check_is_no_results_folder(folder: ResultsFolder) -> None:
    """Refuse a storage that is the `--out` of other work, whose checkpoints look like ours."""
    if (content := (folder.storage / layout.MANIFEST).read()) is None:
        return
    with contextlib.suppress(InputError):
        ours, theirs = folder.manifest(), Manifest.parse(content, folder.storage)
        if ours and ours.id == theirs.id:
            return
    if (folder.storage / layout.MARKER).size() is not None:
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


def _discard(folder: ResultsFolder, keep_log: bool) -> None:
    """Delete what a start writes before its first run."""
    folder.close()
    names = [layout.STUDY, layout.OUTLINE, layout.PROVENANCE, layout.CONFIG, layout.STATUS]
    for name in (*names, *[layout.RAY_LOG] * (not keep_log), layout.MANIFEST):
        (folder.path / name).unlink(missing_ok=True)
    folder.marker.delete()


def _unlock_if_unused(folder: ResultsFolder) -> None:
    if not (folder.path / layout.MANIFEST).exists() and not folder.ray_log.exists():
        (folder.path / layout.LOCK).unlink(missing_ok=True)


def _remove_if_empty(folder: ResultsFolder) -> None:
    if not (folder.path / layout.MANIFEST).exists():
        with contextlib.suppress(OSError):
            folder.path.rmdir()
            folder.storage.delete_if_empty()


def _failed_write(error: BaseException) -> BaseException | None:
    """Return the disk's or SQLite's own error, which SQLAlchemy and Optuna wrap in theirs."""
    if isinstance(error, InputError | RunError):
        return None
    cause = error
    while cause.__cause__:
        cause = cause.__cause__
    return cause if isinstance(error, OSError) or isinstance(cause, sqlite3.Error) else None


def _cannot_save(cause: BaseException, directory: Path) -> str:
    problem = "the disk is full" if is_disk_full(cause) else f"cannot update {directory}"
    text = str(cause).partition("\n")[0]
    return f"{problem} ({text}). {RESUME_ADVICE}"
