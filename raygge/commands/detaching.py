"""`--detach`, `raygge logs` and `raygge stop`: a driver that outlives its terminal.

It is `raygge resume` in a session of its own, on a laptop and a head alike. A job of Ray's would
need the dashboard, would end with Ray, and is killed three seconds after it is asked to stop.
"""

import contextlib
import logging
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import psutil

from raygge.commands.status import status
from raygge.errors import InputError, RunError
from raygge.options import Where
from raygge.progress import step
from raygge.results import layout, lock
from raygge.results.status import Status
from raygge.storage import Location

log = logging.getLogger(__name__)

_UNATTENDED, _READY_PIPE = "RAYGGE_UNATTENDED", "RAYGGE_READY_PIPE"
_PATIENCE_SECONDS = 1800


def patience() -> float:
    """Return the seconds for which to wait out a fault. A driver with a user stops at once."""
    return _PATIENCE_SECONDS if os.environ.get(_UNATTENDED) else 0


def start(directory: Path, flags: Sequence[str], variables: Mapping[str, str]) -> int:
    """Start a driver for a folder, and return its process id once it has passed its checks."""
    reading, writing = os.pipe()
    own = {_UNATTENDED: "1", _READY_PIPE: str(writing), "PYTHONUNBUFFERED": "1"}
    own["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    with open(reading, "rb") as pipe, (directory / layout.LOG).open("ab") as output:
        before = output.tell()
        with open(writing, "wb"):
            driver = subprocess.Popen(
                [sys.executable, "-P", "-m", "raygge", "resume", str(directory), *flags],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env={**os.environ, **variables, **own},
                pass_fds=[writing],
                start_new_session=True,
            )
        try:
            with step("Starting the driver, which checks the hardware"):
                is_ready = bool(pipe.read(1))
        except KeyboardInterrupt as interruption:
            if type(interruption) is KeyboardInterrupt:  # A lost terminal is no wish to stop.
                driver.send_signal(signal.SIGINT)
                driver.wait()
            raise
    code = 0 if is_ready else driver.wait()
    said = (directory / layout.LOG).read_bytes()[before:].decode(errors="replace")
    if not is_ready:
        cause = f"\n{said}".rpartition("\nError: ")[2].strip()[-4000:]
        raise InputError(cause) if code == 2 else RunError(cause or "the driver did not start.")
    for line in said.splitlines():
        if line.startswith("Warning: "):
            log.warning(line.removeprefix("Warning: "))
    return driver.pid


def say_ready() -> None:
    """Let the command that started this driver return, if one is waiting."""
    if number := os.environ.pop(_READY_PIPE, None):
        with contextlib.suppress(OSError), open(int(number), "wb") as pipe:
            pipe.write(b"\n")


def logs(directory: Where, follow: bool) -> Iterator[str]:
    """Yield what a folder's detached drivers have printed, and if asked all that they add."""
    found = status(directory)
    driver, shown = _Driver(found), 0
    while True:
        is_last = not (follow and driver.is_alive())
        if (content := (driver.place / layout.LOG).read()) is None:
            raise InputError(
                f"{driver.place} has no log. Only work that began with --detach keeps one, on its "
                "own machine and in its storage. `raygge status` shows the progress of any work."
            )
        end = len(content) if is_last else content.rfind(b"\n") + 1
        if end > shown:
            yield content[shown:end].decode(errors="replace")
            shown = end
        if is_last:
            return
        driver.wait_a_moment()


def stop(directory: Where = "runs") -> Status:
    """Stop running work as Ctrl-C would, and return its `status` once it has stopped."""
    found = status(directory)
    was_running = found["state"] == "running"
    if was_running:
        driver = _Driver(found)
        with driver.interrupted(), step(f"Stopping {found['name']}"):
            while driver.is_alive():
                driver.wait_a_moment()
    return status(found["directory"]) | {"was_running": was_running}


class _Driver:
    """The driver of a results folder or a storage, as another process sees it."""

    def __init__(self, found: Status) -> None:
        self.place = place = Location(found["directory"])
        self._folder = place.path if place.path and layout.is_results_folder(place.path) else None
        holder = lock.holder(self._folder) if self._folder else None
        self._pid = holder[0] if holder else None
        self._host = holder[1] if holder else None
        self._process = None
        self._is_a_command = False
        """Whether the process is the `raygge` command, and not a program that calls the API."""
        if self._host == socket.gethostname():
            with contextlib.suppress(psutil.Error):
                self._process = psutil.Process(self._pid)
                names = [Path(word).name.partition(".")[0] for word in self._process.cmdline()]
                self._is_a_command = "raygge" in names[:4]

    def is_alive(self) -> bool:
        """Return whether it is at work. A command prints its results after it frees the folder."""
        if self._process and self._is_a_command:
            with contextlib.suppress(psutil.NoSuchProcess):
                return self._process.is_running() and self._process.status() != psutil.STATUS_ZOMBIE
            return False
        return lock.is_locked(self._folder) if self._folder else lock.is_leased(self.place)

    def wait_a_moment(self) -> None:
        time.sleep(0.2 if self.place.path else 2)

    @contextlib.contextmanager
    def interrupted(self) -> Iterator[None]:
        """Send it Ctrl-C, or leave a request in its storage for the block."""
        if self._process:
            try:
                self._process.send_signal(signal.SIGINT)
            except psutil.AccessDenied:
                raise InputError(f"the driver of {self.place} is another user's.") from None
            except psutil.NoSuchProcess:
                pass
            yield
        elif self._folder is None:
            (self.place / layout.STOP).write(b"raygge\n")
            try:
                yield
            finally:
                (self.place / layout.STOP).delete()
        elif self._host is not None:
            raise InputError(
                f"the driver of {self.place} is process {self._pid} on {self._host}. "
                "Run this command there, or name the work's folder in its --storage."
            )
        else:  # It has just ended.
            yield
