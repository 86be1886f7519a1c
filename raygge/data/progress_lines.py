"""Progress on its way from a worker to the driver.

Ray forwards whatever a worker writes to the driver's standard error. A worker therefore only marks
its lines, and the driver picks them out, whichever task or trial they come from.
"""

import contextlib
import functools
import logging
import re
import socket
import sys
from typing import Any, TextIO

from raygge.progress import in_lines, shown_by

logger = logging.getLogger(__name__)

_MARK = "[raygge progress] "
_MARKED = re.compile(re.escape(_MARK) + r"([^\n\x1b]*)")  # Ray appends its own remarks in colour.


def to_driver() -> contextlib.AbstractContextManager[None]:
    """Mark a worker's progress during the block, so that `from_workers` shows it on the driver."""

    def write(text: str) -> None:
        sys.stderr.write(f"{_MARK}{socket.gethostname()}: {text}\n")
        sys.stderr.flush()

    return shown_by(functools.partial(in_lines, write=write))


def from_workers() -> contextlib.AbstractContextManager[object]:
    """Log the workers' marked lines during the block. Ray's own thread does that."""
    listener: Any = _Listener(sys.stderr)
    return contextlib.redirect_stderr(listener)


class _Listener:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        for line in _MARKED.findall(text):
            logger.info(line.strip())
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
