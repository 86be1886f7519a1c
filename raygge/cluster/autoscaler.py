"""What Ray's autoscaler is doing, as told by its process and its log on the head.

Ray's status is not enough. It has no sign of life, lists a failed launch without the cloud's
reason, and leaves out a node whose set-up failed.

The reason for a wait comes from Ray's own queue, which shows a trial, the workers that Ray Train
asks for inside one, and a lone task alike.
"""

import contextlib
import logging
import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from raygge.cluster import survey

log = logging.getLogger(__name__)

_TAIL_BYTES = 1 << 20
_RECORD = re.compile(r"^(\d{4}-\d\d-\d\d \d\d:\d\d:\d\d),\d+\t(\w+) \S+ -- ", re.MULTILINE)
_FAILURE = re.compile(r"Failed to launch|Ray installation failed")
"""The autoscaler logs these below the level of an error."""
_TRACEBACK = "Traceback (most recent call last):\n"
_POLL_SECONDS = 5
_PATIENCE_SECONDS = 30
"""A wait with nothing amiss is not worth a line until it has lasted this long."""
_REPEAT_SECONDS = 600


@dataclass(frozen=True)
class Autoscaler:
    """The state of a cluster's autoscaler."""

    logs: Path
    is_running: bool
    has_config: bool
    """A head that was started without a cluster file runs one that only watches."""
    failure: str | None
    """The newest failure in the time that was asked about. For one that has ended, its last."""

    @property
    def outage(self) -> str | None:
        """Why no node will be added or removed, and the cure; None if the autoscaler is at work."""
        if not self.is_running:
            last = f" Its last error was: {self.failure}." if self.failure else ""
            return (
                f"Ray's autoscaler is not running, so no node will start or stop.{last} See "
                f"{self.logs}/monitor.* on the head. `ray up` restarts Ray, and it too."
            )
        if not self.has_config:
            return (
                "Ray's head was started without --autoscaling-config, so no node will start or "
                "stop. Start it with `ray up`, or remove the head's ~/ray_bootstrap_config.yaml "
                "if that no longer describes this cluster."
            )
        return None

    @property
    def complaint(self) -> str | None:
        """The failure, in a sentence that says where to read more."""
        more = f"See {self.logs}/monitor.* on the head."
        return self.failure and f"Ray's autoscaler reports: {self.failure}. {more}"


def ask(seconds: float) -> Autoscaler | None:
    """Return its state with any failure of the last `seconds`, or None if the head cannot tell."""
    import ray

    def inspect_here() -> Autoscaler:
        context = ray.get_runtime_context()
        return inspect(Path(context.get_temp_dir(), context.get_session_name(), "logs"), seconds)

    is_on_head = any(node.is_head and node.id == survey.this_node() for node in survey.nodes())
    return inspect_here() if is_on_head else survey.on_head(inspect_here)


def inspect(logs: Path, seconds: float) -> Autoscaler:
    """Look on this machine for the autoscaler of the cluster that writes to `logs`."""
    command = _monitor_command(logs)
    # KubeRay's is in a container of its own, and shares only the logs.
    is_kuberays = (
        not command and "KUBERNETES_SERVICE_HOST" in os.environ and (logs / "monitor.log").exists()
    )
    if command or is_kuberays:
        has_config = is_kuberays or any(w.startswith("--autoscaling-config=") for w in command)
        failure = _newest_failure(_tail(logs / "monitor.log"), since=time.time() - seconds)
        return Autoscaler(logs, is_running=True, has_config=has_config, failure=failure)
    # A crash outside its loop, as on a wrong cluster file, reaches only its standard error.
    errors = _tail(logs / "monitor.err")
    if _TRACEBACK in errors:
        failure = _cause(errors)
    else:
        failure = _newest_failure(_tail(logs / "monitor.log"), since=0)
    return Autoscaler(logs, is_running=False, has_config=False, failure=failure)


def _monitor_command(logs: Path) -> list[str]:
    """Return the command line of the autoscaler's process, which is empty if none runs."""
    for process in psutil.process_iter(["cmdline"]):
        words = process.info["cmdline"] or []
        if f"--logs-dir={logs}" in words and any(Path(w).name == "monitor.py" for w in words):
            return words
    return []


def _tail(log: Path) -> str:
    try:
        with log.open("rb") as file:
            file.seek(max(0, log.stat().st_size - _TAIL_BYTES))
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def _newest_failure(log: str, since: float) -> str | None:
    _, *parts = _RECORD.split(log)
    records = [*zip(parts[::3], parts[1::3], parts[2::3], strict=True)]
    for stamp, level, message in reversed(records):
        if time.mktime(time.strptime(stamp, "%Y-%m-%d %H:%M:%S")) < int(since):
            break
        if level in ("ERROR", "CRITICAL") or _FAILURE.match(message):
            return _cause(message)
    return None


def _cause(text: str) -> str | None:
    """Return the first line, or after a traceback the first that is not one of its frames."""
    lines = text.rpartition(_TRACEBACK)[2].splitlines()
    return next((line[:500].rstrip(". ") for line in lines if line[:1].strip()), None)


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """During the block, tell the user from a thread why work waits for the connected cluster."""
    stop, wait = threading.Event(), Wait()

    def watch() -> None:
        while not stop.wait(_POLL_SECONDS):
            try:
                wait.poll()
            except Exception:  # A head that does not answer is for the work itself to report.
                logging.getLogger("ray").exception("raygge could not read the cluster's status.")

    thread = threading.Thread(target=watch, name="waiting", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join(_POLL_SECONDS)


class Wait:
    """Says each reason when it first holds, and again every ten minutes while it does."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._since: float | None = None
        self._said: dict[str, float] = {}

    def poll(self) -> None:
        import ray
        from ray.autoscaler.v2.sdk import get_cluster_status

        status = get_cluster_status(ray.get_runtime_context().gcs_address)
        demands, now = status.resource_demands, self._clock()
        if not (demands.placement_group_demand or demands.ray_task_actor_demand):
            self._since = None
            return
        if self._since is None:  # All work is in the queue for a moment.
            self._since = now
            return
        reason = _reason(status, waited=now - self._since)
        if reason is None:
            return
        # Each attempt's failure has its own counts and ids.
        kind = re.sub(r"[\w-]*\d[\w-]*", "", reason)
        if kind not in self._said or now - self._said[kind] >= _REPEAT_SECONDS:
            self._said[kind] = now
            log.info(f"Waiting for workers. {reason}")


def _reason(status: Any, waited: float) -> str | None:
    """Return why work waits, or None while the wait is short and nothing is amiss."""
    recent = min(waited, _PATIENCE_SECONDS) + _POLL_SECONDS
    found = ask(recent)
    if found and not found.is_running:
        return found.outage
    if found and found.failure:
        return found.complaint
    # The status alone knows of a launch that was never answered.
    failed = [f for f in status.failed_launches if (f.failed_ts_s or 0) > time.time() - recent]
    if failed:
        return f"Ray's autoscaler reports: {failed[-1].details}"
    if waited < _PATIENCE_SECONDS:
        return None
    if status.pending_launches or status.pending_nodes:
        return "Ray's autoscaler is starting nodes, which takes some minutes."
    if found and not found.has_config:
        return "The nodes are busy, and this head has no autoscaler. See `ray status`."
    return "No node is free, and none is starting. See `ray status`."
