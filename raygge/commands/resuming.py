"""Finds the work that a command began with its code at another place, or under older defaults."""

import contextlib
from collections.abc import Callable, Iterator

from raygge import plugins
from raygge.config import anchor_classes
from raygge.errors import DamagedFileError, InputError
from raygge.experiments.experiment import Experiment
from raygge.experiments.request import Request
from raygge.results import snapshots
from raygge.results.folder import ResultsFolder
from raygge.training.editions import EDITION

Build = Callable[[Request], Experiment]


@contextlib.contextmanager
def build_or_resume(
    request: Request, build: Build, say: Callable[[str], None]
) -> Iterator[tuple[Request, Experiment]]:
    """Yield the experiment. The user's files have the paths under which its work began."""
    try:
        built = _in_its_edition(request, build, say)
    except InputError as error:
        # The user's file may be gone, and a folder that the command names has a copy of it.
        named = request.options.name
        if not (named and (earlier := _code_of(request.folder(named)))):
            raise
        with plugins.known_as(earlier, None):
            try:
                built = _in_its_edition(_anchored_again(request), build, say)
            except InputError:
                raise error from None
            say(f"Note: your code is not where the command says, so {named} runs its own copy.")
            yield built
        return
    code, own = built[1].code, request.folder(built[1].name)
    is_settled = not code or request.options.name or _edition_of(own)
    for folder in [own] * bool(code) if is_settled else ResultsFolder.inside(request.out):
        earlier = _code_of(folder)
        if earlier.keys() != code.keys() and {*earlier.values()} & {*code.values()}:
            with plugins.known_as(earlier, code):
                moved = _in_its_edition(_anchored_again(request), build, lambda message: None)
                if moved[1].name == folder.path.name:
                    yield moved
                    return
    yield built


def _anchored_again(request: Request) -> Request:
    return request.with_overrides(anchor_classes(request.overrides))


def _code_of(folder: ResultsFolder) -> plugins.Sources:
    with contextlib.suppress(InputError, OSError):
        return folder.provenance().code or snapshots.stored_provenance(folder).code
    return {}


def _in_its_edition(
    request: Request, build: Build, say: Callable[[str], None]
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
