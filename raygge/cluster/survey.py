"""Asks a running Ray cluster what it has, and each node what it can reach."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeVar

from raygge.cluster.cards import GpuNodeType
from raygge.cluster.connection import cluster_file
from raygge.cluster.resources import Machines
from raygge.errors import InputError

if TYPE_CHECKING:
    from raygge.options import Options

T = TypeVar("T")
_PATIENCE_SECONDS = 180
NEW_NODE_SECONDS = 1200
"""Long enough for the autoscaler to start a node, and for that node to copy the data."""


@dataclass(frozen=True)
class Node:
    id: str
    name: str
    cpus: float
    gpus: float
    is_head: bool


def nodes() -> list[Node]:
    import ray

    return [
        Node(
            id=node["NodeID"],
            name=node["NodeManagerHostname"],
            cpus=node["Resources"].get("CPU", 0),
            gpus=node["Resources"].get("GPU", 0),
            is_head="node:__internal_head__" in node["Resources"],
        )
        for node in ray.nodes()
        if node["Alive"]
    ]


def on_nodes(chosen: list[Node], function: Callable[..., T], *args: Any) -> list[T | Exception]:
    """The result of `function(node, *args)` on each node, or the error in its place."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task = ray.remote(num_cpus=0, max_retries=0)(lambda *given: function(*given))
    calls = [
        task.options(
            scheduling_strategy=NodeAffinitySchedulingStrategy(node.id, soft=False)
        ).remote(node, *args)
        for node in chosen
    ]
    if calls:
        ray.wait(calls, num_returns=len(calls), timeout=_PATIENCE_SECONDS)
    results: list[T | Exception] = []
    for call in calls:
        try:
            results.append(ray.get(call, timeout=1))
        except ray.exceptions.RayError as error:
            results.append(error)
    return results


def launch_config(running: list[Node]) -> dict[str, Any]:
    """What the head knows of how the cluster was started, mostly from the file of `ray up`."""

    def read(_: object) -> dict[str, Any]:
        config = cluster_file()
        # Only what is needed: the rest may hold keys.
        wanted = ("resources", "min_workers", "max_workers")
        return {
            # KubeRay sets this on each pod, and leaves no file.
            "is_launched": "RAY_CLOUD_INSTANCE_ID" in os.environ,
            "head_node_type": config.get("head_node_type"),
            "max_workers": config.get("max_workers"),
            "available_node_types": {
                name: {key: kind[key] for key in wanted if key in kind}
                | {"node_config": {"InstanceType": kind.get("node_config", {}).get("InstanceType")}}
                for name, kind in config.get("available_node_types", {}).items()
            },
        }

    found = on_nodes([node for node in running if node.is_head], read)
    return found[0] if found and isinstance(found[0], dict) else {}


def reachable_machines(running: list[Node], config: dict[str, Any]) -> list[Machines]:
    """The running nodes, and those that the autoscaler may add."""
    machines = [Machines(node.cpus, node.gpus) for node in running]
    workers = [(node.cpus, node.gpus) for node in running if not node.is_head]
    room = (config.get("max_workers") or 0) - len(workers)
    shapes = [
        (kind["resources"]["CPU"], kind["resources"].get("GPU", 0), kind.get("max_workers", room))
        for kind in config.get("available_node_types", {}).values()
        if kind.get("resources", {}).get("CPU")
    ]
    for cpus, gpus, most in sorted(shapes, key=lambda shape: -shape[1]):
        if (count := min(room, most - workers.count((cpus, gpus)))) > 0:
            machines.append(Machines(cpus, gpus, count))
            room -= count
    return machines


def promised_machines(
    running: list[Node], config: dict[str, Any], asked: "Options"
) -> list[Machines]:
    """The nodes that the flags say will come, where no cluster file tells what can."""
    if config.get("available_node_types") or not config:
        return []
    gpus, cpus = sum(node.gpus for node in running), sum(node.cpus for node in running)
    share, is_launched = asked.gpus_per_worker, config["is_launched"]
    if share is None and is_launched and not gpus:
        raise InputError(
            "no GPU node is running, and raygge cannot see which nodes this cluster can start. "
            "Say what to ask for, such as --gpus-per-worker 1 --concurrency 4. With "
            "--gpus-per-worker 0, runs train on CPUs."
        )
    if share is None or not (is_launched or (asked.concurrency and not gpus)):
        return []
    workers = (asked.concurrency or 1) * asked.workers
    if not share:
        return [] if cpus else [Machines(1, 0, workers)]
    sharing = int(1 / share + 1e-6)
    missing = math.ceil(workers / sharing) - int(gpus)
    return [Machines(sharing, 1, missing)] if missing > 0 else []


def gpu_node_type(config: dict[str, Any]) -> GpuNodeType | None:
    """Return the first kind of GPU worker in the cluster file."""
    for kind in config.get("available_node_types", {}).values():
        if gpus := (resources := kind.get("resources", {})).get("GPU"):
            instance_type = kind.get("node_config", {}).get("InstanceType") or ""
            return GpuNodeType(instance_type, resources.get("CPU", 0), gpus)
    return None


def promised_nodes(config: dict[str, Any]) -> int:
    """How many nodes `ray up` was told to keep running, the head included."""
    return 1 + sum(k.get("min_workers", 0) for k in config.get("available_node_types", {}).values())


def this_node() -> str:
    import ray

    return ray.get_runtime_context().get_node_id()
