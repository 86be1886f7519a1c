"""Copies of the driver's state in `--storage`, from which a new head carries on.

SQLite is unsafe on a network disk and impossible in a bucket, so the studies and MLflow's store
stay on the head. A snapshot holds a consistent copy of the studies, this folder's part of the
store, and the folder's JSON files. The predictions lie beside it, as they are large.
"""

import contextlib
import filecmp
import io
import shutil
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from raygge.errors import DamagedFileError, InputError, reworded
from raygge.files import atomic
from raygge.results import layout
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder, read_record
from raygge.results.run import Run
from raygge.storage import Location

REWRITTEN = (layout.OUTLINE, layout.RESULT, layout.STATUS)
"""Every start writes these afresh, so they matter only to a reader."""

_OUR_RUNS = "run_uuid IN (SELECT run_uuid FROM tags WHERE key = 'raygge.folder_id' AND value = :id)"
_OUR_EXPERIMENTS = f"experiment_id IN (SELECT experiment_id FROM runs WHERE {_OUR_RUNS})"
_OUR_INPUTS = f"destination_id IN (SELECT run_uuid FROM runs WHERE {_OUR_RUNS})"
_MLFLOW_ROWS = {
    **dict.fromkeys(("alembic_version", "workspaces"), "1"),
    "experiments": f"experiment_id = 0 OR {_OUR_EXPERIMENTS}",
    "experiment_tags": _OUR_EXPERIMENTS,
    **dict.fromkeys(("runs", "tags", "params", "metrics", "latest_metrics"), _OUR_RUNS),
    "inputs": _OUR_INPUTS,
    "datasets": f"dataset_uuid IN (SELECT source_id FROM inputs WHERE {_OUR_INPUTS})",
}
"""The rows of MLflow's store that belong to one folder. Any other table is left empty."""


def save(folder: ResultsFolder, mlflow_store: Path | None, study_bytes: int = 0) -> int:
    """Replace the folder's snapshot, and return the size of the studies in it.

    It is safe to call while the driver goes on writing. The studies only grow, so if they are
    smaller than the `study_bytes` of the last snapshot, that one is the better copy and stays.
    """
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        packed, study = Path(scratch, layout.SNAPSHOT), Path(scratch, layout.STUDY)
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            # MLflow's store comes first, so that it never knows of a run that the studies lack.
            if mlflow_store and mlflow_store.exists():
                own = Path(scratch, layout.MLFLOW_STORE)
                _copy_own_runs(mlflow_store, own, folder.experiment().id)
                archive.write(own, layout.MLFLOW_STORE)
            for name in [*_state_files(folder.path), layout.EXPERIMENT]:
                file = folder.path / name
                if name == layout.STUDY:
                    _back_up(file, study)
                    file = study
                archive.write(file, name)
        size = study.stat().st_size if study.exists() else 0
        if size < study_bytes:
            raise OSError(f"{folder.path / layout.STUDY} has shrunk, so the last snapshot stays")
        (folder.storage / layout.SNAPSHOT).upload(packed)
    for name in (layout.STATUS, layout.LOG):  # Beside it, these are quick to fetch.
        if (file := folder.path / name).exists():
            (folder.storage / name).write(file.read_bytes())
    return size


@contextlib.contextmanager
def unpacked(storage: Location) -> Iterator[ResultsFolder | None]:
    """Yield a temporary copy of the folder in the storage's snapshot, if it has one."""
    snapshot = storage / layout.SNAPSHOT
    content = snapshot.read(is_whole=lambda content: zipfile.is_zipfile(io.BytesIO(content)))
    if content is None:
        yield None
        return
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        copy = ResultsFolder(Path(scratch, storage.name))
        with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(content)) as files:
            if files.testzip() is None:
                files.extractall(copy.path)
        if not copy.exists:
            raise InputError(f"{snapshot} is damaged or is not raygge's. Move it away.")
        try:
            with copy:
                yield copy
        except InputError as error:
            raise reworded(error, str(error).replace(str(copy.path), str(snapshot))) from None


def stored_experiment(storage: Location) -> Experiment | None:
    """Return the experiment in the storage's snapshot, if it has one."""
    with unpacked(storage) as copy:
        return copy.experiment() if copy else None


def restore(folder: ResultsFolder, mlflow_store: Path | None) -> list[str]:
    """Take from the snapshot whatever the folder has lost, and return the names of those files.

    A folder that is older than the snapshot takes all of it. Any other takes only files that are
    missing, damaged or behind, so that the next snapshot cannot destroy the last good copy.
    """
    with unpacked(folder.storage) as snapshot:
        if snapshot is None:
            return []
        theirs, ours, copy = snapshot.experiment(), None, snapshot.path
        with contextlib.suppress(DamagedFileError):
            ours = folder.experiment() if folder.exists else None
        if ours and ours.id != theirs.id:
            raise InputError(
                f"{folder.storage} holds other work than {folder.path}. Choose another --name."
            )
        is_older = ours is None or ours.starts < theirs.starts
        files = _state_files(copy)
        with_runs = [name for name in files if name not in REWRITTEN]
        standing = {name: _standing(name, folder.path, copy, bool(ours)) for name in with_runs}
        ahead = [name for name in with_runs if standing[name].is_ahead]
        if ours and is_older:
            wanted = files
        else:
            wanted = [name for name in with_runs if standing[name].is_behind]
            if ours is None or (ours.starts == theirs.starts and not ahead):
                wanted += [name for name in files if name in REWRITTEN]
        changed = (name for name in wanted if not _is_same(copy / name, folder.path / name))
        targets = {name: folder.path / name for name in changed}
        has_store = mlflow_store and mlflow_store.exists() and mlflow_store.stat().st_size
        if mlflow_store and not has_store and (copy / layout.MLFLOW_STORE).exists():
            targets = {layout.MLFLOW_STORE: mlflow_store} | targets
        for name, target in targets.items():
            _put_back(copy / name, target, keep_old=name in ahead)
    restored = list(targets)
    if is_older:  # The experiment comes last, so that an interrupted restore is done again.
        folder.save_experiment(theirs)
        restored.append(layout.EXPERIMENT)
    folder.take_predictions(folder.seed_runs())
    return restored


def _state_files(directory: Path) -> list[str]:
    """Return the relative paths of a folder's files that a snapshot holds, but the experiment."""
    patterns = (layout.STUDY, f"{layout.RECORDS}/[!.]*.json", *REWRITTEN)
    return [f.relative_to(directory).as_posix() for p in patterns for f in directory.glob(p)]


def _copy_own_runs(store: Path, copy: Path, folder_id: str) -> None:
    """Make an MLflow store with one folder's runs, since the user's holds other work too."""
    with contextlib.closing(sqlite3.connect(copy, timeout=60, isolation_level=None)) as target:
        target.execute("ATTACH ? AS whole", (str(store),))
        target.execute("BEGIN")
        schema = "SELECT name, sql FROM whole.sqlite_master WHERE sql NOT NULL"
        created = dict(target.execute(f"{schema} AND name NOT LIKE 'sqlite%'"))
        # Until the copy has its tables, the conditions' names are those of the whole store.
        tables = [name for name in _MLFLOW_ROWS if name in created]
        for name in tables:
            rows = f"SELECT * FROM whole.{name} WHERE {_MLFLOW_ROWS[name]}"
            target.execute(f"CREATE TEMP TABLE own_{name} AS {rows}", {"id": folder_id})
        for statement in created.values():
            target.execute(statement)
        for name in tables:
            target.execute(f"INSERT INTO main.{name} SELECT * FROM own_{name}")
        target.execute("COMMIT")


class _Standing(NamedTuple):
    """How one of the folder's files of runs compares with the snapshot's. Both may be true."""

    is_behind: bool
    is_ahead: bool


def _standing(name: str, directory: Path, copy: Path, has_experiment: bool) -> _Standing:
    theirs = _runs_in(copy, name)
    try:
        ours = _runs_in(directory, name)
    except DamagedFileError:  # What is left of a study may still be worth keeping.
        return _Standing(is_behind=True, is_ahead=name == layout.STUDY)
    # Deleting a failed run's record is the way to have that run done again.
    has_failed = [run.state for run in theirs.values() if not run.search] == ["failed"]
    if has_experiment and not ours and has_failed:
        return _Standing(is_behind=False, is_ahead=False)
    return _Standing(
        is_behind=any(run.is_ahead_of(ours.get(key)) for key, run in theirs.items()),
        is_ahead=any(run.is_ahead_of(theirs.get(key)) for key, run in ours.items()),
    )


def _runs_in(directory: Path, name: str) -> dict[str, Run]:
    if name == layout.STUDY:
        with ResultsFolder(directory) as folder:
            return {run.key: run for run in folder.trials()}
    runs = [read_record(directory / name)] if (directory / name).exists() else []
    return {run.key: run for run in runs}


def _is_same(first: Path, second: Path) -> bool:
    return second.exists() and filecmp.cmp(first, second, shallow=False)


def _put_back(source: Path, target: Path, keep_old: bool) -> None:
    if keep_old and target.exists() and target.stat().st_size:
        shutil.copyfile(target, target.with_name(f"{target.name}.replaced-{int(time.time())}"))
    # SQLite would roll the old file's journal back into the new one.
    target.with_name(f"{target.name}-journal").unlink(missing_ok=True)
    with atomic(target) as partial:
        shutil.copyfile(source, partial)


def _back_up(database: Path, copy: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(database, timeout=60)) as source,
        contextlib.closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)
