"""`raygge doctor`: every check that a sweep makes before it starts, with all findings shown."""

import contextlib
import tempfile
from pathlib import Path

from raygge.cluster.connection import connect
from raygge.errors import InputError, RunError
from raygge.experiments.estimate import Footprint
from raygge.experiments.preflight import Check, Preflight
from raygge.experiments.request import Request
from raygge.storage import Location
from raygge.training.presets import resolve


def examine(request: Request) -> list[Check]:
    from raygge.tracking.tracker import check_reachable

    # The largest built-in method stands for the disk that a sweep needs.
    method = "hqd_em" if request.info.regions else "question_only"
    config = resolve({"method.name": method} | request.overrides, request.presets, request.info)
    try:
        address = request.cluster()
        with tempfile.TemporaryDirectory() as scratch, connect(address, Path(scratch, "ray.log")):
            preflight = survey_cluster(
                request, Footprint.of(config, request.info, 8), bool(address)
            )
        where = (
            f"joined {address}" if address else "no cluster is running; a private one starts here"
        )
        checks = [Check("ray", "ok", where), *preflight.checks]
    except (InputError, RunError) as error:
        checks = [Check("ray", "failed", str(error))]
    tracker = request.tracker
    try:
        if tracker.file is None or tracker.file.exists():
            check_reachable(tracker)
        return [*checks, Check("tracker", "ok", str(tracker))]
    except InputError as error:
        return [*checks, Check("tracker", "failed", str(error))]


def survey_cluster(request: Request, footprint: Footprint, joined: bool) -> Preflight:
    """The preflight, without leaving a results folder behind."""
    root = request.storage or Location(str(request.out))
    absent = [p for p in (root.path, *root.path.parents) if not p.exists()] if root.path else []
    try:
        return Preflight(request, root, footprint, joined)
    finally:
        for path in absent:
            with contextlib.suppress(OSError):
                path.rmdir()
