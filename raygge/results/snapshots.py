"""Copies of the driver's state in `--storage`, from which a new head carries on.

SQLite is unsafe on a network disk and impossible in a bucket, so the studies and MLflow's store
stay on the head. A snapshot holds consistent copies of both, and the folder's JSON files.
The runs' predictions lie beside it, as they are large and seldom change.
"""

import contextlib
import filecmp
import shutil
import sqlite3
import tempfile
import time
import zipfile
from pathlib import Path
from typing import NamedTuple

from raygge.errors import DamagedFileError, InputError
from raygge.files import atomic
from raygge.results import layout
from raygge.results.folder import ResultsFolder, read_record
from raygge.results.manifest import Manifest
from raygge.results.provenance import Provenance
from raygge.results.run import Run

REWRITTEN = (layout.OUTLINE, layout.PROVENANCE, layout.RESULT, layout.STATUS)
"""Every start writes these afresh, so they matter only to a reader."""


def save(folder: ResultsFolder, mlflow_store: Path | None, study_bytes: int = 0) -> int:
    """Replace the folder's snapshot, and return the size of the studies in it.

    It is safe to call while the driver goes on writing. The studies only grow, so if they are
    smaller than the `study_bytes` of the last snapshot, that one is the better copy and stays.
    """
    # MLflow's store comes first, so that its copy never knows of a run that the studies' lacks.
    files = {layout.MLFLOW_STORE: mlflow_store} if mlflow_store and mlflow_store.exists() else {}
    files |= {name: folder.path / name for name in _state_files(folder.path)}
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        packed = Path(scratch, layout.SNAPSHOT)
        with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for name, file in files.items():
                if file.suffix == ".db":
                    _back_up(file, file := Path(scratch, name))
                archive.write(file, name)
        study = Path(scratch, layout.STUDY)
        if (size := study.stat().st_size if study.exists() else 0) < study_bytes:
            raise OSError(f"{folder.path / layout.STUDY} has shrunk, so the last snapshot stays")
        (folder.storage / layout.SNAPSHOT).upload(packed)
    if layout.STATUS in files:  # It also lies beside the snapshot, where it is quick to fetch.
        (folder.storage / layout.STATUS).write(files[layout.STATUS].read_bytes())
    return size


def restore(folder: ResultsFolder, mlflow_store: Path | None) -> list[str]:
    """Take from the snapshot whatever the folder has lost, and return the names of those files.

    A folder that is older than the snapshot takes all of it. Any other takes only files that are
    missing, damaged or behind, so that the next snapshot cannot destroy the last good copy.
    """
    if (snapshot := folder.storage / layout.SNAPSHOT).size() is None:
        return []
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        snapshot.download(packed := Path(scratch, layout.SNAPSHOT))
        try:
            with zipfile.ZipFile(packed) as archive:
                theirs = Manifest.parse(archive.read(layout.MANIFEST), snapshot)
                archive.extractall(copy := Path(scratch, "unpacked"))
        except (zipfile.BadZipFile, KeyError) as error:
            raise InputError(
                f"{snapshot} is damaged or is not raygge's ({error}). Move it away."
            ) from None
        try:
            ours = folder.manifest()
        except DamagedFileError:
            ours = None
        if ours and ours.id != theirs.id:
            raise InputError(
                f"{folder.storage} holds other work than {folder.path}. Choose another --name."
            )
        is_older = ours is None or ours.starts < theirs.starts
        files = _state_files(copy)
        with_runs = [name for name in files if name not in (*REWRITTEN, layout.MANIFEST)]
        standing = {name: _standing(name, folder.path, copy, ours) for name in with_runs}
        is_as_new = ours is not None and ours.starts == theirs.starts
        is_as_new &= not any(found.is_ahead for found in standing.values())
        targets = {
            name: folder.path / name
            for name in files
            if (ours and is_older)
            or (standing[name].is_behind if name in standing else is_older or is_as_new)
            if not _is_same(copy / name, folder.path / name)
        }
        has_store = mlflow_store and mlflow_store.exists() and mlflow_store.stat().st_size
        if mlflow_store and not has_store and (copy / layout.MLFLOW_STORE).exists():
            targets = {layout.MLFLOW_STORE: mlflow_store} | targets
        for name, target in targets.items():
            _put_back(copy / name, target, keep_old=name in standing and standing[name].is_ahead)
    folder.take_predictions(folder.seed_runs())
    return list(targets)


def stored_manifest(folder: ResultsFolder) -> Manifest | None:
    """Return the manifest in the snapshot, if there is a sound one. Only that file is fetched."""
    content = _stored(folder, layout.MANIFEST)
    return Manifest.parse(content, folder.storage / layout.SNAPSHOT) if content else None


def stored_provenance(folder: ResultsFolder) -> Provenance:
    return Provenance.parse(_stored(folder, layout.PROVENANCE) or b"")


def _stored(folder: ResultsFolder, name: str) -> bytes | None:
    if (snapshot := folder.storage / layout.SNAPSHOT).size() is not None:
        with (
            contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError),
            snapshot.open() as stream,
        ):
            return zipfile.ZipFile(stream).read(name)
    return None


def _state_files(directory: Path) -> list[str]:
    """The manifest comes last, so that an interrupted restore is done again."""
    patterns = (layout.STUDY, f"{layout.RECORDS}/[!.]*.json", *REWRITTEN, layout.MANIFEST)
    return [f.relative_to(directory).as_posix() for p in patterns for f in directory.glob(p)]


class _Standing(NamedTuple):
    """How one of the folder's files of runs compares with the snapshot's. Both may be true."""

    is_behind: bool
    is_ahead: bool


def _standing(name: str, directory: Path, copy: Path, manifest: Manifest | None) -> _Standing:
    theirs = _runs_in(copy, name)
    try:
        ours = _runs_in(directory, name)
    except DamagedFileError:  # What is left of a study may still be worth keeping.
        return _Standing(is_behind=True, is_ahead=name == layout.STUDY)
    # Deleting a failed run's record is the way to have that run done again.
    if manifest and not ours and [r.state for r in theirs.values() if not r.search] == ["failed"]:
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
