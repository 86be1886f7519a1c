"""What raygge tells its user while it works: log messages, and the progress of long steps.

Each module logs progress as info, and doubts as warnings. Steps go to the log too, unless the
command line shows bars.
"""

import contextlib
import contextvars
import functools
import logging
import re
import socket
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, TextIO

log = logging.getLogger(__name__)

Advance = Callable[[int], None]
"""Takes the amount of work just finished."""
Display = Callable[[str, int | None], contextlib.AbstractContextManager[Advance]]

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def in_lines(
    title: str, total: int | None, write: Callable[[str], None] = log.info
) -> Iterator[Advance]:
    """Write the title, and then now and again the share that is done."""
    write(title)
    done, shown = 0, time.monotonic()

    def advance(amount: int) -> None:
        nonlocal done, shown
        done += amount
        if total and time.monotonic() - shown > _SECONDS_BETWEEN_LINES:
            write(f"{title}: {done / total:.0%}")
            shown = time.monotonic()

    yield advance


_display = contextvars.ContextVar[Display]("display", default=in_lines)


def step(title: str, total: int | None = None) -> contextlib.AbstractContextManager[Advance]:
    """Show one step of work, of `total` units if that is known, during the block."""
    return _display.get()(title, total)


@contextlib.contextmanager
def shown_by(display: Display) -> Iterator[None]:
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


_logger = logging.getLogger("raygge")


class _Handler(logging.Handler):
    def __init__(self, show: Callable[[str], None], level: int) -> None:
        super().__init__(level)
        self._show, self._warnings = show, set[str]()

    def emit(self, record: logging.LogRecord) -> None:
        text = record.getMessage()
        if record.levelno >= logging.WARNING:
            if text in self._warnings:  # Each of a folder's models may give the same one.
                return
            self._warnings.add(text)
            text = f"Warning: {text}"
        self._show(text)


@contextlib.contextmanager
def handled_by(show: Callable[[str], None], level: int = logging.INFO) -> Iterator[None]:
    """Pass each message to `show`, and to nothing else, for the block."""
    handlers, before, propagate = _logger.handlers, _logger.level, _logger.propagate
    _logger.handlers, _logger.propagate = [_Handler(show, level)], False
    _logger.setLevel(level)
    try:
        yield
    finally:
        _logger.handlers, _logger.propagate = handlers, propagate
        _logger.setLevel(before)


_MARK = "[raygge progress] "
_MARKED = re.compile(re.escape(_MARK) + r"([^\n\x1b]*)")  # Ray appends its own remarks in colour.


def to_driver() -> contextlib.AbstractContextManager[None]:
    """Mark a worker's progress during the block, so that `from_workers` shows it on the driver.

    Ray forwards whatever a worker writes to the driver's standard error, from any task or trial.
    """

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
            log.info(line.strip())
        return self._stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)
