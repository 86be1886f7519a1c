"""`raygge doctor` and `--dry-run`, which check work and leave nothing behind."""

import contextlib
import math
from typing import Any

from raygge import plugins
from raygge.cluster import autoscaler
from raygge.cluster.connection import connect, find_cluster, is_on_a_head
from raygge.cluster.estimate import Footprint, count_workload, time_workload
from raygge.cluster.preflight import Preflight
from raygge.cluster.resources import allocate, this_machine
from raygge.cluster.survey import Node, on_nodes
from raygge.data.staging import stage
from raygge.errors import Check, InputError, RunError, UnknownSettingError, UnsuitedDataError
from raygge.experiments.plan import Plan
from raygge.experiments.request import Request
from raygge.methods import METHODS
from raygge.options import Options
from raygge.progress import from_workers
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress
from raygge.training.config import RunConfig


def open_request(options: Options) -> tuple[Request, TrackerAddress]:
    """Check the flags that every command shares, and open the dataset."""
    tracker = TrackerAddress.choose(options.tracking_uri, options.out.expanduser().absolute())
    return Request(options), tracker


def examine(options: Options, start_worker: bool) -> list[Check]:
    """Return the checks of `raygge doctor`. Only `start_worker` may start a node."""
    from raygge.tracking.store import artifact_problem, check_reachable

    request, tracker = open_request(options)
    config = _example(request)
    try:
        address = find_cluster(options.address)
        footprint = Footprint.of(config, request.info, 8)
        with connect(address), autoscaler.explained() if start_worker else contextlib.nullcontext():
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


def runs_in_process(experiment: Experiment, options: Options) -> bool:
    """Return whether the work trains in this process, without Ray."""
    is_alone = options.workers == 1 and options.address is None and not is_on_a_head()
    return experiment.is_single_run and is_alone


def estimate(plan: Plan, folder: ResultsFolder, request: Request) -> dict[str, Any]:
    """Return what `--dry-run --json` prints: the plan, and the cost of the runs that are left."""
    experiment, options = plan.experiment, request.options
    with folder:
        left = plan.workload(folder.runs())
    runs = sum(count for _, count in left)
    # Finished work is still timed, since its plan says what one run takes.
    workload = [(config.settings(), count) for config, count in left if count]
    workload = workload or [(plan.example.settings(), 1)]
    footprint = Footprint.of(plan.example, request.info, plan.kept_models)
    timed = node_type = None
    address = None if runs_in_process(experiment, options) else find_cluster(options.address)
    if address:
        with connect(address), from_workers():
            preflight = survey_cluster(request, footprint, joined=True)
            allocation, data, code = preflight.require(), preflight.data, experiment.code
            # A dry run rents no machine, so it uses a GPU only if one is already running.
            with_gpu = [node for node in preflight.nodes if node.gpus and allocation.gpus][:1]

            def time_on(node: Node) -> tuple[float, str]:
                with plugins.provided(code):
                    return time_workload(workload, stage(data, node.id), allocation)

            for result in on_nodes(with_gpu, time_on):
                timed = None if isinstance(result, Exception) else result
            if allocation.gpus:
                node_type = preflight.gpu_node_type
    else:
        allocation = allocate(options, [this_machine()])
    if node_type and not timed:
        seconds, device = count_workload(workload, request.dataset, node_type.card), None
    else:
        seconds, device = timed or time_workload(workload, request.dataset, allocation)
    gpu_hours = seconds * runs * allocation.workers * allocation.gpus / 3600
    price = node_type and node_type.usd_per_gpu_hour
    concurrency = min(allocation.concurrency, max(1, runs))
    return {
        "dry_run": True,
        "directory": str(folder.path),
        "resumes": experiment.starts > 0,
        "fingerprint": request.dataset.fingerprint,
        "presets": experiment.presets,
        "settings": plan.example.settings(),
        "runs": runs,
        "resources": vars(allocation) | {"concurrency": concurrency},
        "estimate": {
            "measured_on": device,
            "counted_for": node_type.card.name if node_type and not timed else None,
            "seconds_per_run": seconds,
            # Several workers may spend all that they save on summing their gradients.
            "seconds": seconds * math.ceil(runs / concurrency),
            "gpu_hours": gpu_hours,
            "usd": price and price * gpu_hours,
            "disk_bytes": footprint.total(concurrency),
        },
        **_what_varies(experiment),
    }


def _what_varies(experiment: Experiment) -> dict[str, Any]:
    objectives, searches = experiment.objectives, experiment.searches
    if len(searches) > 1:
        return {"objectives": objectives, "rows": list(searches)}
    if searches:
        (search,) = searches.values()
        oracle = experiment.marks.oracle
        return {"objectives": objectives, "oracle": oracle, "space": search.describe()}
    return {} if experiment.is_single_run else {"rows": list(experiment.rows)}
