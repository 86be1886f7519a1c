"""A store in the making, which a later run of the same import carries on with.

The draft is the final file with its features still blank. Images are written into place, so they
are never on disk twice, and a journal keeps a stamp of the source of each one that is finished.
"""

import contextlib
import functools
import hashlib
import logging
import os
import re
import shutil
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import filelock
import h5py
import numpy as np
from rich.filesize import decimal

from raygge.data import store
from raygge.data.importing.features import DamagedImagesError, Entry, Regions, Source
from raygge.data.records import WrittenIds
from raygge.errors import InputError
from raygge.files import atomic, check_not_read, put_in_place
from raygge.progress import step

logger = logging.getLogger(__name__)

_FOLDER = ".unfinished"
_SAVE_SECONDS = 10
# The names that an import gives its files in that folder. It leaves any other alone.
_JOURNAL = r"[0-9a-f]{16}\.journal"
_DRAFT = r"[0-9a-f]{16}\.draft"
_SCRATCH = rf"outline|\.{_JOURNAL}\.[0-9a-f]{{8}}\.partial"


class Draft:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._folder = directory / _FOLDER
        self.outline = self._folder / "outline"
        """The file to which everything but the features is written."""

    def check_space(self, size: int) -> None:
        """Refuse a store of `size` bytes that would not fit, counting an earlier draft as free."""
        earlier = _named(self._folder, _JOURNAL, _DRAFT, _SCRATCH)
        written = sum(path.stat().st_blocks * 512 for path in earlier)
        free = shutil.disk_usage(self._folder).free
        if size - written > free:
            raise InputError(
                f"the dataset needs {decimal(size - written)} in {self._directory}, which has "
                f"{decimal(free)} free. Make room, choose another --out, or halve the features "
                "with --dtype float16."
            )

    def finish(
        self, images: Mapping[str, Entry], source: Mapping[str, Any], written: WrittenIds | None
    ) -> None:
        """Fill the outline with the features of `images`, and move it into place."""
        path = self._adopt_outline()
        if images:
            self._fill(path, images)
        with step("Fingerprinting"):
            store.seal(path, source, written)
        put_in_place(path, self._directory / store.FILE_NAME)

    def _adopt_outline(self) -> Path:
        """Return an earlier draft if it has the same outline, and otherwise the new one."""
        path = self._folder / f"{_outline_digest(self.outline)}.draft"
        with contextlib.suppress(OSError, KeyError, RuntimeError):
            if _outline_digest(path) == path.stem:
                self.outline.unlink()
                return path
        # Journals go first: one that outlived its draft would vouch for blank features.
        for old in _named(self._folder, _JOURNAL, _DRAFT):
            old.unlink()
        return self.outline.replace(path)

    def _fill(self, path: Path, images: Mapping[str, Entry]) -> None:
        names, entries = list(images), list(images.values())
        stamps = _stamps(entries)
        journal = path.with_suffix(".journal")
        done = np.fromfile(journal, np.uint64) if journal.exists() else np.zeros_like(stamps)
        done[done != stamps] = 0
        pending: dict[Source, list[int]] = defaultdict(list)
        unfinished = np.flatnonzero(done == 0).tolist()
        for row in sorted(unfinished, key=lambda row: entries[row].position):
            pending[entries[row].source].append(row)
        if finished := np.count_nonzero(done):
            logger.info(f"Resuming: {finished:,} of {len(names):,} images are done.")

        damaged = {}
        with path.open("r+b") as stream, step("Storing features", len(unfinished)) as advance:
            slots = _Slots(path, stream)
            saved = slots.save(done, journal)
            try:
                for source, rows in pending.items():
                    read = source.read([entries[row] for row in rows])
                    for row, regions in zip(rows, read, strict=True):
                        problem = regions if isinstance(regions, str) else slots.put(row, regions)
                        if problem:
                            damaged[names[row]] = entries[row].path, problem
                        else:
                            done[row] = stamps[row]
                        advance(1)
                        if time.monotonic() - saved > _SAVE_SECONDS:
                            saved = slots.save(done, journal)
            finally:
                slots.save(done, journal)
        if damaged:
            raise DamagedImagesError(damaged)


@contextlib.contextmanager
def open_draft(directory: Path, overwrite: bool, inputs: Iterable[Path] = ()) -> Iterator[Draft]:
    """Hold `directory` for one import, which reads the files `inputs`.

    After a failure, only finished features are left there.
    """
    folder, is_new = directory / _FOLDER, not directory.exists()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(folder / "lock")
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(f"another import is writing to {directory}. Wait for it.") from None
    except OSError as error:
        raise InputError(f"cannot write to {directory}: {error.strerror}.") from None
    try:
        _check_target(directory / store.FILE_NAME, overwrite, inputs)
        yield Draft(directory)
    finally:
        # This is done under the lock, so that the files cannot be those of the next import.
        try:
            if not _named(folder, _DRAFT):
                with contextlib.suppress(OSError):
                    for path in _named(folder, _JOURNAL, _SCRATCH, "lock"):
                        path.unlink()
        finally:
            lock.release()
        with contextlib.suppress(OSError):  # a folder that holds anything stays
            folder.rmdir()
            if is_new:
                directory.rmdir()


def _check_target(path: Path, overwrite: bool, inputs: Iterable[Path]) -> None:
    if not os.path.lexists(path):
        return
    check_not_read("--out", path, inputs, "dataset")
    if _is_foreign(path):
        raise InputError(
            f"{path} is not a raygge dataset, so it is not replaced. Move it, or choose another "
            "--out."
        )
    if not overwrite:
        raise InputError(
            f"{path.parent} already holds a dataset. Choose another --out, or pass --overwrite. "
            "To add a test set to it, give --test-set without --train and --test."
        )


def _is_foreign(path: Path) -> bool:
    """Return whether `path` is plainly no store. A file that does not open may be a damaged one."""
    try:
        with h5py.File(path, "r", locking=False) as file:
            return "fingerprint" not in file.attrs and "names/question_types" not in file
    except (OSError, KeyError, RuntimeError):
        return path.is_dir()


def _named(folder: Path, *patterns: str) -> list[Path]:
    """Return the files whose names match a pattern, in the order of the patterns."""
    paths = list(folder.glob("*"))
    return [path for pattern in patterns for path in paths if re.fullmatch(pattern, path.name)]


class _Slots:
    """Writes images past HDF5, whose own structures a killed process could leave broken."""

    def __init__(self, path: Path, stream: IO[bytes]) -> None:
        self._file = stream
        with h5py.File(path, "r", locking=False) as file:
            group = file["images"]
            self._offsets, self._dtype = group["offsets"][:], group["features"].dtype
            self._feature_size = group["features"].shape[1]
            self._features_at = group["features"].id.get_offset()
            self._boxes_at = group["boxes"].id.get_offset() if "boxes" in group else None

    def put(self, row: int, regions: Regions) -> str | None:
        """Store one image, or say what is wrong with it."""
        start, end = self._offsets[row : row + 2]
        with np.errstate(over="ignore"):
            features = np.ascontiguousarray(regions.features, self._dtype)
        if features.shape != (end - start, self._feature_size):
            return "it changed while it was being read"
        if not np.isfinite(features).all():
            overflows = np.isfinite(regions.features).all()
            return f"too large for {self._dtype}" if overflows else "not finite"
        if not features.any():
            return "all zero"
        if self._boxes_at is not None:
            if regions.boxes is None or not np.isfinite(regions.boxes).all():
                return "its boxes are not finite, or its size is zero"
            self._write(self._boxes_at, start, regions.boxes.astype(np.float32).clip(0, 1))
        self._write(self._features_at, start, features)
        return None

    def save(self, done: np.ndarray, journal: Path) -> float:
        """Record progress, once what it describes is on disk, and return the time."""
        self._file.flush()
        os.fsync(self._file.fileno())
        with atomic(journal) as partial:
            done.tofile(partial)
        return time.monotonic()

    def _write(self, array_at: int, first_row: int, rows: np.ndarray) -> None:
        self._file.seek(array_at + int(first_row) * rows[0].nbytes)
        self._file.write(np.ascontiguousarray(rows).data)


def _outline_digest(path: Path) -> str:
    with h5py.File(path, "r", locking=False) as file:
        return store.fingerprint(file, blank=("images/features", "images/boxes"))


def _stamps(images: list[Entry]) -> np.ndarray:
    """Return for each image a number that is not zero and changes when its source does."""

    @functools.cache
    def version(path: Path | None) -> object:
        return path and (str(path.absolute()), path.stat().st_size, path.stat().st_mtime_ns)

    texts = (
        ascii((i.source.recipe, version(i.path), i.position, version(i.box_path))) for i in images
    )
    digests = b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in texts)
    return np.frombuffer(digests, np.uint64) | np.uint64(1)
