"""Finds the work that a command began under an earlier edition of the defaults."""

import contextlib
import copy
from collections.abc import Callable
from typing import TypeVar

from raygge.errors import InputError
from raygge.experiments import snapshots
from raygge.experiments.folder import SETUP_FILE, read_setup
from raygge.experiments.request import Observer, Request
from raygge.experiments.session import Work
from raygge.training.editions import EDITION

Details = TypeVar("Details")


def plan_or_resume(
    request: Request, observer: Observer, plan: Callable[[Request], tuple[Work, Details]]
) -> tuple[Request, Work, Details]:
    """Plan the command under the defaults that its folder began with, or else under today's.

    A folder's default name is a hash of its set-up, so older work is found only by planning it as
    it was planned then.
    """
    for edition in range(1, EDITION):
        if request.storage or _has_folders_of(request, edition):
            earlier = copy.copy(request)
            earlier.edition = edition
            with contextlib.suppress(InputError):  # then this command cannot have begun there
                work, details = plan(earlier)
                if _edition_of(request, work.name) == edition:
                    observer.say(
                        f"Note: {work.name} began under an earlier release, and keeps the presets, "
                        "ranges and objective that it began with. Another --name starts afresh "
                        "with today's."
                    )
                    return earlier, work, details
    return request, *plan(request)


def _has_folders_of(request: Request, edition: int) -> bool:
    for path in request.out.glob(f"*/{SETUP_FILE}"):
        with contextlib.suppress(InputError, OSError):
            if (read_setup(path.parent) or {}).get("format_version") == edition:
                return True
    return False


def _edition_of(request: Request, name: str) -> int | None:
    found = read_setup(request.out / name)
    if found is None and request.storage:
        # A storage that fails is reported when the session opens it.
        with contextlib.suppress(OSError):
            found = snapshots.stored_setup(request.storage / name)
    return int(found["format_version"]) if found else None
