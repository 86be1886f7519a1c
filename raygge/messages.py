"""Where raygge's log messages go. Each module logs progress as info, and doubts as warnings."""

import contextlib
import logging
from collections.abc import Callable, Iterator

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
