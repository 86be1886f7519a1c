"""`--dry-run`: the plan of a command with its likely cost. It leaves nothing behind."""

import math
from typing import Any

from raygge import plugins
from raygge.cluster.cards import GpuNodeType
from raygge.cluster.connection import connect, find_cluster
from raygge.cluster.estimate import Footprint, count_workload, time_workload
from raygge.cluster.resources import ResourceRequest, allocate, this_machine
from raygge.cluster.survey import Node, on_nodes
from raygge.commands.doctor import survey_cluster
from raygge.data.progress_lines import from_workers
from raygge.data.staging import stage
from raygge.experiments.experiment import Experiment
from raygge.experiments.request import Options, Request


def runs_in_process(experiment: Experiment, options: Options) -> bool:
    return experiment.is_single_run and options.workers == 1 and options.address is None


def estimate(experiment: Experiment, request: Request) -> dict[str, Any]:
    folder, runs, options = request.folder(experiment.name), experiment.most_runs, request.options
    if found := folder.manifest():
        found.check_same_work(experiment.kind, experiment.setup, folder.path)
    workload = [(config.settings(), count) for config, count in experiment.workload if count]
    footprint = Footprint.of(experiment.example, request.info, experiment.kept_models)
    timed = node_type = None
    if address := None if runs_in_process(experiment, options) else find_cluster(options.address):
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
                node_type = preflight.gpu_node_type or GpuNodeType("", 0, 1)
    else:
        allocation = allocate(ResourceRequest.of(options), [this_machine()])
    if node_type and not timed:
        seconds, device = count_workload(workload, request.dataset, node_type.card), None
    else:
        seconds, device = timed or time_workload(workload, request.dataset, allocation)
    gpu_hours = seconds * runs * allocation.workers * allocation.gpus / 3600
    price = node_type and node_type.usd_per_gpu_hour
    concurrency = min(allocation.concurrency, runs)
    return {
        "dry_run": True,
        "directory": str(folder.path),
        "resumes": found is not None,
        "fingerprint": request.dataset.fingerprint,
        "presets": request.presets,
        "settings": experiment.example.settings(),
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
    objectives = list(experiment.objectives)
    if experiment.kind == "tune":
        space = experiment.setup["space"]
        return {"objectives": objectives, "oracle": experiment.oracle, "space": space}
    if experiment.kind == "compare":
        return {"objectives": objectives, "rows": list(experiment.searches)}
    return {} if experiment.is_single_run else {"rows": list(experiment.rows)}
