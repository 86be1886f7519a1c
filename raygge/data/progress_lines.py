"""Progress as occasional lines, for a log or for the way from a worker to the driver.

Ray forwards whatever a worker writes to the driver's standard error. A worker therefore only marks
its lines, and the driver picks them out, whichever task or trial they come from.
"""

import contextlib
import re
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from raygge.data.importing.reporting import Reporter

_SECONDS_BETWEEN_LINES = 30
_MARK = "[raygge progress] "
_MARKED = re.compile(re.escape(_MARK) + r"([^\n\x1b]*)")  # Ray appends its own remarks in colour.


@contextlib.contextmanager
def in_lines(
    say: Callable[[str], None], title: str, total: int | None
) -> Iterator[Callable[[int], None]]:
    """Do as `Reporter.step` does, by saying the title and then now and again the share done."""
    say(title)
    done, shown = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        if total and time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            say(f"{title}: {done / total:.0%}")
            shown = time.monotonic()

    yield advance


class ToDriver(Reporter):
    """A worker's progress, which `from_workers` shows on the driver."""

    @contextlib.contextmanager
    def step(self, title: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
        with in_lines(self.note, title, total) as advance:
            yield advance

    def note(self, text: str) -> None:
        sys.stderr.write(f"{_MARK}{socket.gethostname()}: {text}\n")
        sys.stderr.flush()


def from_workers(say: Callable[[str], None]) -> contextlib.AbstractContextManager[object]:
    """Pass the workers' marked lines to `say` during the block. Ray's own thread does that."""
    listener: Any = _Listener(sys.stderr, say)
    return contextlib.redirect_stderr(listener)


class _Listener:
    def __init__(self, stream: TextIO, say: Callable[[str], None]) -> None:
        self._stream, self._say = stream, say

    def write(self, text: str) -> int:
        for line in _MARKED.findall(text):
            self._say(line.strip())
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
