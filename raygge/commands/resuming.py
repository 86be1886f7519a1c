"""Finds the work that a command began with its code at another place, or under older defaults."""

import contextlib
from collections.abc import Callable, Iterator

from raygge import plugins
from raygge.config import anchor_classes
from raygge.errors import InputError
from raygge.experiments.experiment import Experiment
from raygge.experiments.request import Request
from raygge.results import snapshots
from raygge.results.folder import ResultsFolder

Build = Callable[[Request], Experiment]


@contextlib.contextmanager
def build_or_resume(
    request: Request, build: Build, say: Callable[[str], None]
) -> Iterator[tuple[Request, Experiment]]:
    """Yield the experiment. The user's files have the paths under which its work began."""
    try:
        built = request, build(request)
    except InputError as error:
        # The user's file may be gone, and a folder that the command names has a copy of it.
        named = request.options.name
        if not (named and (earlier := _code_of(request.folder(named)))):
            raise
        with plugins.known_as(earlier, None):
            try:
                built = (again := _anchored_again(request)), build(again)
            except InputError:
                raise error from None
            say(f"Note: your code is not where the command says, so {named} runs its own copy.")
            yield built
        return
    code, own = built[1].code, request.folder(built[1].name)
    is_settled = not code or request.options.name or own.path.exists()
    for folder in [own] * bool(code) if is_settled else ResultsFolder.inside(request.out):
        earlier = _code_of(folder)
        if earlier.keys() != code.keys() and {*earlier.values()} & {*code.values()}:
            with plugins.known_as(earlier, code):
                moved = (again := _anchored_again(request)), build(again)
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
