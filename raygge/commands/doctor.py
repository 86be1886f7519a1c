"""`raygge doctor`: every check that a sweep makes before it starts, with all findings shown."""

import contextlib

from raygge.cluster import waiting
from raygge.cluster.checks import Check
from raygge.cluster.connection import connect, find_cluster
from raygge.cluster.estimate import Footprint
from raygge.cluster.preflight import Preflight
from raygge.cluster.resources import ResourceRequest
from raygge.errors import InputError, RunError, UnknownSettingError, UnsuitedDataError
from raygge.experiments.request import Request
from raygge.methods import METHODS
from raygge.options import Options
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress
from raygge.training.config import RunConfig


def examine(options: Options, start_worker: bool) -> list[Check]:
    """Return every finding. No node is started unless `start_worker` asks for one."""
    from raygge.tracking.tracker import artifact_problem, check_reachable

    ResourceRequest.of(options)  # A wrong flag is refused before anything starts.
    request = Request(options)
    tracker, config = TrackerAddress.choose(options.tracking_uri, request.out), _example(request)
    try:
        address = find_cluster(options.address)
        footprint = Footprint.of(config, request.info, 8)
        with connect(address), waiting.explained() if start_worker else contextlib.nullcontext():
            preflight = survey_cluster(request, footprint, bool(address), start_worker)
        where = (
            f"joined {address}" if address else "no cluster is running; a private one starts here"
        )
        checks = [Check("ray", "ok", where), *preflight.checks]
    except (InputError, RunError) as error:
        checks = [Check("ray", "failed", str(error))]
    try:
        if tracker.file is None or tracker.file.exists():
            check_reachable(tracker)
        if not tracker.is_database and (problem := artifact_problem(tracker)):
            detail = f"{tracker} answers, but took no artifact from here: {problem}"
            return [*checks, Check("tracker", "warning", detail)]
        return [*checks, Check("tracker", "ok", str(tracker))]
    except InputError as error:
        return [*checks, Check("tracker", "failed", str(error))]


def _example(request: Request) -> RunConfig:
    """Return a run that stands for the sweep's in its need of disk.

    No space is named here, so it is of the first method that takes the user's `--set`. The largest
    method is tried first.
    """
    errors = []
    for method in dict.fromkeys(["hqd_em", *METHODS]):
        try:
            return request.resolve({"method.name": method} | request.overrides)
        except InputError as error:
            errors.append(error)
    # A method that has the setting knows best what is wrong with its value.
    raise min(errors, key=lambda e: isinstance(e, UnsuitedDataError | UnknownSettingError))


def survey_cluster(
    request: Request, footprint: Footprint, joined: bool, start_worker: bool = False
) -> Preflight:
    """Run the preflight, without leaving a results folder behind."""
    root = request.storage or Location(str(request.out))
    absent = [p for p in (root.path, *root.path.parents) if not p.exists()] if root.path else []
    try:
        return Preflight(request, root, footprint, joined, start_worker)
    finally:
        for path in absent:
            with contextlib.suppress(OSError):
                path.rmdir()
