"""Tells the user why work is waiting for workers.

It reads Ray's own queue, so it sees a trial, the workers that Ray Train asks for inside one, and
a lone task alike.
"""

import contextlib
import logging
import re
import threading
import time
from collections.abc import Callable, Iterator

from raygge.cluster import autoscaler

log = logging.getLogger(__name__)

_POLL_SECONDS = 5
_PATIENCE_SECONDS = 30
"""A wait with nothing amiss is not worth a line until it has lasted this long."""
_REPEAT_SECONDS = 600


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Watch the connected cluster from a thread, for the block."""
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
        waited = now - self._since
        recent = min(waited, _PATIENCE_SECONDS) + _POLL_SECONDS
        found = autoscaler.ask(recent)
        # The status alone knows of a launch that was never answered.
        failed = [f for f in status.failed_launches if (f.failed_ts_s or 0) > time.time() - recent]
        if found and (not found.is_running or found.failure):
            reason = found.complaint if found.is_running else found.outage
        elif failed:
            reason = f"Ray's autoscaler reports: {failed[-1].details}"
        elif waited < _PATIENCE_SECONDS:
            return
        elif status.pending_launches or status.pending_nodes:
            reason = "Ray's autoscaler is starting nodes, which takes some minutes."
        elif found and not found.has_config:
            reason = "The nodes are busy, and this head has no autoscaler. See `ray status`."
        else:
            reason = "No node is free, and none is starting. See `ray status`."
        # Each attempt's failure has its own counts and ids.
        kind = re.sub(r"[\w-]*\d[\w-]*", "", str(reason))
        if kind not in self._said or now - self._said[kind] >= _REPEAT_SECONDS:
            self._said[kind] = now
            log.info(f"Waiting for workers. {reason}")
