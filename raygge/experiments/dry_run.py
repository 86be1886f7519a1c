"""`--dry-run`: the plan of a command with its likely cost. It leaves nothing behind."""

import math
import tempfile
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.cluster.connection import connect
from raygge.cluster.resources import allocate, this_machine
from raygge.cluster.survey import Node, on_nodes
from raygge.data.staging import stage
from raygge.experiments.doctor import survey_cluster
from raygge.experiments.estimate import Footprint, time_run
from raygge.experiments.folder import check_same_work, read_setup
from raygge.experiments.request import Request
from raygge.experiments.session import Work


def dry_run(request: Request, work: Work) -> dict[str, Any]:
    directory, runs = request.out / work.name, work.runs
    if found := read_setup(directory):
        check_same_work(found, work.kind, work.setup, directory)
    settings = work.example.settings()
    footprint = Footprint.of(work.example, request.info, work.kept_models)
    timed = None
    if address := None if work.in_process else request.cluster():
        with tempfile.TemporaryDirectory() as scratch, connect(address, Path(scratch, "ray.log")):
            preflight = survey_cluster(request, footprint, joined=True)
            allocation, data = preflight.require(), preflight.data
            # Only on a GPU that is already running: a dry run rents no machine.
            with_gpu = [node for node in preflight.nodes if node.gpus and allocation.gpus][:1]
            code = work.code

            def time_on(node: Node) -> tuple[float, str]:
                with plugins.provided(code):
                    return time_run(settings, stage(data, node.id), allocation)

            for result in on_nodes(with_gpu, time_on):
                timed = None if isinstance(result, Exception) else result
    else:
        allocation = allocate(request.demand, [this_machine()])
    seconds, device = timed or time_run(settings, request.dataset, allocation)
    concurrency = min(allocation.concurrency, runs)
    return {
        "dry_run": True,
        "directory": str(directory),
        "resumes": found is not None,
        "tracking_uri": str(request.tracker),
        "fingerprint": request.dataset.fingerprint,
        "presets": request.presets,
        "settings": settings,
        "runs": runs,
        "resources": vars(allocation) | {"concurrency": concurrency},
        "estimate": {
            "measured_on": device,
            "seconds_per_run": seconds,
            # As if several workers divided a run's time evenly, and nothing were pruned.
            "seconds": seconds / allocation.workers * math.ceil(runs / concurrency),
            "disk_bytes": footprint.total(concurrency),
        },
    }
