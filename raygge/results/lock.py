"""Keeps a second driver out: by a file lock on this machine, and by a lease in the storage."""

import contextlib
import json
import logging
import os
import re
import signal
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock

from raygge.errors import InputError, RunError
from raygge.results import layout
from raygge.storage import Location

log = logging.getLogger(__name__)

_BEAT_SECONDS = 4
_SILENCE_SECONDS = 15
_REVIEW_SECONDS = 60
_CURE = "Wait for it, end it with `raygge stop`, or choose another --name."


@contextlib.contextmanager
def locked(directory: Path, is_driver: bool = True) -> Iterator[None]:
    """Be the folder's only writer. The system frees the lock even after `kill -9`.

    `raygge ui` is no driver. It holds the lock briefly and leaves no name, so others wait for it.
    """
    lock, owner = filelock.FileLock(directory / layout.LOCK), directory / layout.LOCK_OWNER
    try:
        try:
            lock.acquire(timeout=1)
        except filelock.Timeout:
            lock.acquire(timeout=0 if owner.exists() else _REVIEW_SECONDS)
    except filelock.Timeout:
        first = owner.read_text() if owner.exists() else "another process"
        raise InputError(f"{directory} is in use by {first}. {_CURE}") from None
    except OSError as error:
        raise InputError(
            f"cannot write to {directory}: {error.strerror}. It can still be read, by `raygge "
            "status` and `raygge report --out`, or copied to a disk that takes writes."
        ) from None
    try:
        if is_driver:
            owner.write_text(_this_driver())
        else:
            owner.unlink(missing_ok=True)  # A killed driver left it.
        yield
    finally:
        owner.unlink(missing_ok=True)
        lock.release()


def is_locked(directory: Path) -> bool:
    """Return whether a driver holds the folder. Only a killed one leaves its name behind."""
    if not (directory / layout.LOCK_OWNER).exists():
        return False
    try:
        with filelock.FileLock(directory / layout.LOCK, blocking=False):
            return False
    except OSError:  # The lock is held, or the folder is another user's and cannot be tried.
        return True


def holder(directory: Path) -> tuple[int, str] | None:
    """Return the process id and the host of the driver that holds the folder."""
    with contextlib.suppress(OSError):
        owner = (directory / layout.LOCK_OWNER).read_text()
        if (found := re.match(r"process (\d+) on (.*), started", owner)) and is_locked(directory):
            return int(found[1]), found[2]
    return None


def is_leased(storage: Location, except_by: Path | None = None) -> bool:
    """Return whether a driver has renewed its lease lately. This trusts the clocks, to a minute.

    A lease of the folder `except_by` on this machine does not count, as its lock tells exactly.
    """
    with contextlib.suppress(OSError, ValueError, TypeError, KeyError):
        lease = json.loads((storage / layout.LEASE).read() or "")
        is_exempt = except_by is not None and lease["folder"] == _place_of(except_by)
        return not is_exempt and bool(time.time() - lease["beat"] / 1e9 < 60)
    return False


class Lease:
    """A file in the storage that its holder rewrites every few seconds.

    It reaches where a file lock cannot. Only change is compared, and never two machines' clocks.
    """

    def __init__(self, storage: Location, directory: Path) -> None:
        self._file, self._stop_request = storage / layout.LEASE, storage / layout.STOP
        self._mine = {
            "token": uuid.uuid4().hex,
            "driver": _this_driver(),
            "folder": _place_of(directory),
        }
        self._taken_by: str | None = None
        self._stop = threading.Event()
        found = self._read()
        # The caller holds this folder's lock, so an earlier driver of the same folder is dead.
        if found and found["folder"] != self._mine["folder"]:
            log.info(f"Checking that the last driver ({found['driver']}) has stopped.")
            deadline = time.monotonic() + _SILENCE_SECONDS
            while time.monotonic() < deadline and (now := self._read()):
                if now != found:
                    raise InputError(f"{storage} is in use by {now['driver']}. {_CURE}")
                time.sleep(1)
        self._stop_request.delete()  # It was meant for an earlier driver.
        self._write()
        self._thread = threading.Thread(target=self._keep, name="lease", daemon=True)
        self._thread.start()

    @property
    def is_lost(self) -> bool:
        return self._taken_by is not None

    def check(self) -> None:
        """Raise `RunError` if another driver has taken the lease."""
        if self._taken_by:
            raise RunError(f"{self._taken_by} has taken this work over, so this driver stops.")

    def release(self) -> None:
        self._stop.set()
        self._thread.join(2)
        with contextlib.suppress(OSError, InputError):
            if (self._read() or {}).get("token") == self._mine["token"]:
                self._file.delete()

    def _keep(self) -> None:
        is_stopping = False
        while not self._stop.wait(_BEAT_SECONDS):
            # If the storage stays down, the workers report it.
            with contextlib.suppress(OSError, InputError):
                found = self._read()
                if found and found["token"] != self._mine["token"]:
                    self._taken_by = found["driver"]
                    return
                self._write()
                if not is_stopping and self._stop_request.size() is not None:
                    is_stopping = True
                    os.kill(os.getpid(), signal.SIGINT)

    def _read(self) -> dict[str, Any] | None:
        if not (content := self._file.read()):
            return None
        with contextlib.suppress(ValueError, TypeError):
            found = dict(json.loads(content))
            if found.keys() >= self._mine.keys():
                return found
        raise InputError(f"{self._file} is not raygge's. Move it away, or choose another --name.")

    def _write(self) -> None:
        self._file.write(json.dumps(self._mine | {"beat": time.time_ns()}).encode())


def _place_of(directory: Path) -> str:
    return f"{socket.gethostname()}:{directory}"


def _this_driver() -> str:
    return f"process {os.getpid()} on {socket.gethostname()}, started {time.strftime('%F %T')}"
