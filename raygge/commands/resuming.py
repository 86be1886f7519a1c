"""Finds the work that a command began under an earlier edition of the defaults."""

import contextlib
from collections.abc import Callable

from raygge.errors import DamagedFileError, InputError
from raygge.experiments.experiment import Experiment
from raygge.experiments.request import Request
from raygge.results import snapshots
from raygge.results.folder import ResultsFolder
from raygge.training.editions import EDITION


def build_or_resume(
    request: Request, build: Callable[[Request], Experiment], say: Callable[[str], None]
) -> tuple[Request, Experiment]:
    """Build the experiment under the defaults that its folder began with, or else under today's.

    A folder's default name is a hash of its set-up, so older work is found only by building it as
    it was built then.
    """
    for edition in range(1, EDITION):
        if request.storage or edition in map(_edition_of, ResultsFolder.inside(request.out)):
            earlier = request.in_edition(edition)
            with contextlib.suppress(InputError):  # Then this command cannot have begun there.
                experiment = build(earlier)
                if _edition_of(request.folder(experiment.name)) == edition:
                    say(
                        f"Note: {experiment.name} began under an earlier release, and keeps the "
                        "presets, ranges and objective that it began with. Another --name starts "
                        "afresh with today's."
                    )
                    return earlier, experiment
    return request, build(request)


def _edition_of(folder: ResultsFolder) -> int | None:
    """A folder or a storage that cannot be read is reported later, when a driver claims it."""
    with contextlib.suppress(InputError, OSError):
        found = None
        with contextlib.suppress(DamagedFileError):
            found = folder.manifest()
        if found := found or snapshots.stored_manifest(folder):
            return found.format_version
    return None
