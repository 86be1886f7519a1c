"""Writes to MLflow from a thread, so that a slow or dead tracker never holds training up.

MLflow is a view of the driver's own records. Only each run's latest entry waits here, and whatever
could not be written by the end is written when the same command runs again.
"""

import contextlib
import logging
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from raygge.tracking.address import cause_of
from raygge.tracking.entries import Entry

if TYPE_CHECKING:
    from raygge.tracking.writer import Writer

log = logging.getLogger(__name__)

_RETRY_SECONDS = 2
_PATIENCE_SECONDS = 120


class BackgroundWriter:
    def __init__(self, make_writer: Callable[[], "Writer"]) -> None:
        self._make_writer = make_writer
        self._waiting: dict[str, Entry] = {}
        self._keys: set[str] = set()
        self._changed = threading.Condition()
        self._closed = False
        self._failing_since: float | None = None
        self._writer: Writer | None = None
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)
        self.run_ids: dict[str, str] = {}
        self.experiment_id: str | None = None

    @property
    def has_started(self) -> bool:
        return self._thread.ident is not None

    def record(self, entries: Sequence[Entry]) -> None:
        """Queue these entries. The first call must list every run so far, parents first."""
        with self._changed:
            self._waiting |= {entry.key: entry for entry in entries}
            self._keys.update(entry.key for entry in entries)
            self._changed.notify_all()
        if not self.has_started:
            self._thread.start()

    def flush(self, limit: float = float("inf")) -> bool:
        """Wait until all is written, `limit` seconds pass, or MLflow has stayed down too long."""
        started = time.monotonic()
        with self._changed:
            while self._waiting:
                now, failing = time.monotonic(), self._failing_since
                down = now - max(failing, started) if failing else 0
                if now - started > limit or down > _PATIENCE_SECONDS:
                    return False
                self._changed.wait(0.1)
        return True

    def close(self, limit: float = float("inf"), stamp: str | None = None) -> None:
        """Flush and stop. `stamp` is that of the folder, if the entries have told all of it."""
        if not self.flush(limit=limit):
            log.warning(
                f"{len(self._waiting)} runs are not up to date in MLflow. Nothing is lost: "
                "`raygge resume` fills them in."
            )
        elif stamp and self._writer:
            with contextlib.suppress(Exception):  # `raygge ui` then records the folder again.
                self._writer.mark_current(stamp)
        with self._changed:
            self._closed = True
            self._changed.notify_all()
        self._thread.join(1)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closed)
                if self._closed:
                    return
                entries = list(self._waiting.values())
            if (cause := self._write_all(entries)) is None:
                self._failing_since = None
                continue
            if self._failing_since is None:
                log.warning(f"MLflow failed ({cause}). Training goes on; it is filled in later.")
                self._failing_since = time.monotonic()
            time.sleep(_RETRY_SECONDS)

    def _write_all(self, entries: list[Entry]) -> str | None:
        """Return the first failure's cause. One refused entry does not hold the others back."""
        cause = None
        for entry in entries:
            if self._closed:
                break
            writer = None
            try:
                writer = self._writer = self._writer or self._connect()
                writer.write(entry)
            except Exception as error:  # each backend raises its own kinds
                cause = cause or cause_of(error)
                # A call that failed may still have taken effect, so MLflow's state is read again.
                self._writer = None
                if writer is None:  # Without a connection, the others would fail too.
                    break
                continue
            with self._changed:
                self.run_ids[entry.key] = writer.written[entry.key].run_id
                if self._waiting[entry.key] is entry:
                    del self._waiting[entry.key]
                self._changed.notify_all()
        return cause

    def _connect(self) -> "Writer":
        writer = self._make_writer()
        self.experiment_id = writer.experiment_id
        writer.discard_unknown(self._keys)
        return writer
