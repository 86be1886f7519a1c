"""Copies of the driver's state in `--storage`, from which a new head carries on.

SQLite is unsafe on a network disk and impossible in a bucket, so the studies and MLflow's store
stay on the head. A snapshot holds consistent copies of both, the manifest and the records.
"""

import contextlib
import shutil
import sqlite3
import tempfile
import time
import zipfile
from pathlib import Path

from raygge.errors import DamagedFileError, InputError
from raygge.files import atomic
from raygge.results import layout
from raygge.results.folder import ResultsFolder, read_record
from raygge.results.manifest import Manifest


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
        is_older = ours is not None and ours.starts < theirs.starts
        targets = {
            name: folder.path / name
            for name in _state_files(copy)
            if is_older
            or (ours is None if name == layout.MANIFEST else _is_lost(name, folder, copy))
        }
        has_store = mlflow_store and mlflow_store.exists() and mlflow_store.stat().st_size
        if mlflow_store and not has_store and (copy / layout.MLFLOW_STORE).exists():
            targets = {layout.MLFLOW_STORE: mlflow_store} | targets
        for name, target in targets.items():
            _put_back(copy / name, target, keep_old=name == layout.STUDY and not is_older)
    return list(targets)


def stored_manifest(folder: ResultsFolder) -> Manifest | None:
    """Return the manifest in the snapshot, if there is a sound one. Only that file is fetched."""
    if (snapshot := folder.storage / layout.SNAPSHOT).size() is not None:
        with (
            contextlib.suppress(zipfile.BadZipFile, KeyError, ValueError),
            snapshot.open() as stream,
        ):
            return Manifest.parse(zipfile.ZipFile(stream).read(layout.MANIFEST), snapshot)
    return None


def _state_files(directory: Path) -> list[str]:
    """The manifest comes last, so that an interrupted restore is done again."""
    patterns = (layout.STUDY, f"{layout.RECORDS}/[!.]*.json", layout.MANIFEST)
    return [f.relative_to(directory).as_posix() for p in patterns for f in directory.glob(p)]


def _is_lost(name: str, folder: ResultsFolder, copy: Path) -> bool:
    """Return whether the folder's own file of this name is missing, damaged or behind."""
    if not (folder.path / name).exists():
        # Deleting a failed run's record is the way to have that run done again.
        was_deleted = name != layout.STUDY and (folder.path / layout.MANIFEST).exists()
        return not (was_deleted and read_record(copy / name).state == "failed")
    try:
        if name != layout.STUDY:
            read_record(folder.path / name)
            return False
        with folder:
            ours = folder.trials()
    except DamagedFileError:
        return True
    with ResultsFolder(copy) as saved:
        theirs = saved.trials()
    ended = [sum(run.has_ended for run in runs) for runs in (ours, theirs)]
    return len(ours) < len(theirs) or ended[0] < ended[1]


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
