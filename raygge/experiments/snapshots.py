"""Copies of the driver's state in `--storage`, from which a new head carries on.

SQLite is unsafe on a network disk and impossible in a bucket, so the study and MLflow's store stay
on the head. `snapshot.zip` holds consistent copies of both, and the folder's JSON files.
"""

import contextlib
import shutil
import sqlite3
import tempfile
import threading
import time
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raygge.errors import InputError
from raygge.experiments.folder import SETUP_FILE, parse_setup, read_setup
from raygge.files import atomic
from raygge.storage import Location
from raygge.tracking.address import STORE_FILE

_FILE = "snapshot.zip"
_STATE = (SETUP_FILE, "records/*.json", "*.db")
_PAUSE_SECONDS = 2


def restore(remote: Location, directory: Path, tracker_file: Path | None) -> bool:
    """Bring the folder up to the snapshot, if that is newer. Return whether it was."""
    if (remote / _FILE).size() is None:
        return False
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        (remote / _FILE).download(copy := Path(scratch, _FILE))
        try:
            with zipfile.ZipFile(copy) as archive:
                archive.extractall(unpacked := Path(scratch, "unpacked"))
                origin = archive.comment.decode()
        except zipfile.BadZipFile as error:
            raise InputError(f"{remote / _FILE} is damaged ({error}). Move it away.") from None
        theirs = parse_setup((unpacked / SETUP_FILE).read_bytes(), remote / _FILE)
        if ours := read_setup(directory):
            if ours["id"] != theirs["id"]:
                raise InputError(
                    f"{remote} holds other work than {directory}. Choose another --name."
                )
            if ours["starts"] >= theirs["starts"]:
                return False
        store = unpacked / STORE_FILE
        if store.exists() and tracker_file and not tracker_file.exists():
            _move_artifact_paths(store, origin, directory.parent.as_uri())
            _copy(store, tracker_file)
        store.unlink(missing_ok=True)
        # The set-up comes last, so an interrupted restore is done again.
        for file in sorted(_state_files(unpacked), key=lambda file: file.name == SETUP_FILE):
            _copy(file, directory / file.relative_to(unpacked))
    return True


def stored_setup(remote: Location) -> dict[str, Any] | None:
    """Return the set-up in a snapshot, if there is a sound one. Only that member is fetched."""
    if (remote / _FILE).size() is None:
        return None
    with contextlib.suppress(zipfile.BadZipFile, KeyError), (remote / _FILE).open() as stream:
        return parse_setup(zipfile.ZipFile(stream).read(SETUP_FILE), remote / _FILE)
    return None


class Snapshots:
    """Saves soon after each change, from a thread, using at most a tenth of its time."""

    def __init__(
        self,
        remote: Location,
        directory: Path,
        tracker_file: Path | None,
        warn: Callable[[str], None],
    ) -> None:
        self._target, self._directory, self._tracker_file = remote / _FILE, directory, tracker_file
        self._warn = warn
        self._changed, self._stop = threading.Event(), threading.Event()
        self._saving = threading.Lock()
        self._save()
        threading.Thread(target=self._work, name="snapshots", daemon=True).start()

    def touch(self) -> None:
        self._changed.set()

    def close(self, *, save: bool) -> None:
        self._stop.set()
        self._changed.set()
        if save:
            self._try_save()

    def _work(self) -> None:
        while self._changed.wait() and not self._stop.is_set():
            self._changed.clear()
            started = time.monotonic()
            saved = self._try_save()
            if not saved:
                self._changed.set()
            self._stop.wait(max(_PAUSE_SECONDS if saved else 30, 10 * (time.monotonic() - started)))

    def _try_save(self) -> bool:
        try:
            self._save()
        except (OSError, sqlite3.Error) as error:
            self._warn(f"could not save a snapshot to {self._target}: {error}")
            return False
        return True

    def _save(self) -> None:
        # MLflow's store first, so that its copy never knows of a run that the study's does not.
        files = {STORE_FILE: self._tracker_file} if self._tracker_file else {}
        files |= {str(f.relative_to(self._directory)): f for f in _state_files(self._directory)}
        with self._saving, tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
            packed = Path(scratch, _FILE)
            with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                archive.comment = self._directory.parent.as_uri().encode()
                for name, file in files.items():
                    if file.suffix == ".db":
                        _back_up(file, file := Path(scratch, name))
                    archive.write(file, name)
            self._target.upload(packed)


def _state_files(directory: Path) -> list[Path]:
    return [file for pattern in _STATE for file in directory.glob(pattern)]


def _back_up(database: Path, copy: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(database, timeout=60)) as source,
        contextlib.closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)


def _move_artifact_paths(store: Path, old: str, new: str) -> None:
    """MLflow records absolute paths, and the new head may have another `--out`."""
    with contextlib.closing(sqlite3.connect(store)) as connection, connection:
        for table, column in (("experiments", "artifact_location"), ("runs", "artifact_uri")):
            connection.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old)) = :old",
                {"old": old, "new": new},
            )


def _copy(source: Path, target: Path) -> None:
    with atomic(target) as partial:
        shutil.copyfile(source, partial)
