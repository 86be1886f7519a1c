"""Keeps two heads off one folder in `--storage`, where a file lock cannot reach."""

import contextlib
import json
import socket
import threading
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from raygge.errors import InputError, RunError
from raygge.experiments.folder import this_driver
from raygge.storage import Location

_BEAT_SECONDS = 4
_SILENCE_SECONDS = 15


class Lease:
    """A file that its holder rewrites every few seconds. Only change is compared, never clocks."""

    def __init__(self, remote: Location, directory: Path, say: Callable[[str], None]) -> None:
        self._file = remote / "driver.json"
        self._mine = {
            "token": uuid.uuid4().hex,
            "driver": this_driver(),
            "folder": f"{socket.gethostname()}:{directory}",
        }
        self._taken_by: str | None = None
        self._stop = threading.Event()
        found = self._read()
        # The caller holds this folder's lock, so an earlier driver of the same folder is dead.
        if found and found["folder"] != self._mine["folder"]:
            say(f"Checking that the last driver ({found['driver']}) has stopped.")
            deadline = time.monotonic() + _SILENCE_SECONDS
            while time.monotonic() < deadline and (now := self._read()):
                if now != found:
                    raise InputError(
                        f"{remote} is in use by {now['driver']}. Wait for it, stop it, or choose "
                        "another --name."
                    )
                time.sleep(1)
        self._write()
        self._thread = threading.Thread(target=self._keep, name="lease", daemon=True)
        self._thread.start()

    @property
    def is_lost(self) -> bool:
        return self._taken_by is not None

    def check(self) -> None:
        if self._taken_by:
            raise RunError(f"{self._taken_by} has taken this work over, so this driver stops.")

    def release(self) -> None:
        self._stop.set()
        self._thread.join(2)
        if not self._taken_by:
            with contextlib.suppress(OSError):
                self._file.delete()

    def _keep(self) -> None:
        while not self._stop.wait(_BEAT_SECONDS):
            with contextlib.suppress(OSError):  # workers will report storage that stays down
                found = self._read()
                if found and found["token"] != self._mine["token"]:
                    self._taken_by = found["driver"]
                    return
                self._write()

    def _read(self) -> dict[str, Any] | None:
        content = self._file.read()
        return json.loads(content) if content else None

    def _write(self) -> None:
        # A number of constant width: a bucket's reader asks for the size first, then the bytes.
        self._file.write(json.dumps(self._mine | {"beat": time.time_ns()}).encode())
