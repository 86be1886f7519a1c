"""The progress of long work. It goes to the log, unless the command line shows bars."""

import contextlib
import contextvars
import logging
import time
from collections.abc import Callable, Iterator

logger = logging.getLogger(__name__)

Advance = Callable[[int], None]
"""Takes the amount of work just finished."""
Display = Callable[[str, int | None], contextlib.AbstractContextManager[Advance]]

_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def in_lines(
    title: str, total: int | None, write: Callable[[str], None] = logger.info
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
