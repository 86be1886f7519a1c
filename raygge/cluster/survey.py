"""Asks a running Ray cluster what it has, and each node what it can reach."""

import math
import os
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import psutil

from raygge.cluster.connection import cluster_file
from raygge.cluster.gpus import gpu_problem
from raygge.cluster.node_types import LaunchConfig
from raygge.cluster.resources import Machines, workers_per_gpu
from raygge.data.staging import DataSource, partial_bytes
from raygge.data.transfers import find, free_bytes
from raygge.errors import InputError
from raygge.files import cache_directory
from raygge.installation import versions
from raygge.storage import Location

if TYPE_CHECKING:
    from raygge.options import Options

T = TypeVar("T")
_PATIENCE_SECONDS = 180
NEW_NODE_SECONDS = 1200
"""Long enough for the autoscaler to start a node, and for that node to copy the data."""


@dataclass(frozen=True)
class Node:
    """A node that is running."""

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


def this_node() -> str:
    import ray

    return ray.get_runtime_context().get_node_id()


def on_nodes(chosen: list[Node], function: Callable[[Node], T]) -> list[T | Exception]:
    """Call `function` on each node, and return its result or the error in its place."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    task, calls = ray.remote(num_cpus=0, max_retries=0)(function), []
    for node in chosen:
        there = NodeAffinitySchedulingStrategy(node.id, soft=False)
        calls.append(task.options(scheduling_strategy=there).remote(node))
    if calls:
        ray.wait(calls, num_returns=len(calls), timeout=_PATIENCE_SECONDS)
    results: list[T | Exception] = []
    for call in calls:
        try:
            results.append(ray.get(call, timeout=1))
        except ray.exceptions.RayError as error:
            results.append(error)
    return results


def on_head(function: Callable[[], T]) -> T | None:
    """Call `function` in a worker on the head, and return None if that fails."""
    results = on_nodes([node for node in nodes() if node.is_head], lambda node: function())
    return next((result for result in results if not isinstance(result, Exception)), None)


def last_line(error: object) -> str:
    """Return the cause in an error of Ray's, whose text begins with a traceback."""
    return str(error).strip().rpartition("\n")[2]


def launch_config() -> LaunchConfig | None:
    """Return how the cluster was started, or None if its head cannot tell."""
    return on_head(lambda: LaunchConfig.of(cluster_file(), "RAY_CLOUD_INSTANCE_ID" in os.environ))


def reachable_machines(running: list[Node], config: LaunchConfig) -> list[Machines]:
    """Return the running nodes, and those that the autoscaler may add, with GPUs first."""
    machines = [Machines(node.cpus, node.gpus) for node in running]
    workers = [(node.cpus, node.gpus) for node in running if not node.is_head]
    room = all_room = config.max_workers - len(workers)
    for kind in sorted(config.node_types, key=lambda kind: -kind.gpus):
        most = all_room if kind.max_workers is None else kind.max_workers
        count = min(room, most - workers.count((kind.cpus, kind.gpus)))
        if kind.cpus and count > 0:
            machines.append(Machines(kind.cpus, kind.gpus, count))
            room -= count
    return machines


def promised_machines(
    running: list[Node], config: LaunchConfig, asked: "Options"
) -> list[Machines]:
    """Return the nodes that the flags say will come, where no cluster file tells what can."""
    if config.node_types:
        return []
    gpus, cpus = sum(node.gpus for node in running), sum(node.cpus for node in running)
    share = asked.gpus_per_worker
    if share is None and config.is_launched and not gpus:
        raise InputError(
            "no GPU node is running, and raygge cannot see which nodes this cluster can start. "
            "Say what to ask for, such as --gpus-per-worker 1 --concurrency 4. With "
            "--gpus-per-worker 0, runs train on CPUs."
        )
    may_grow = config.is_launched or (asked.concurrency and not gpus)
    if share is None or not may_grow:
        return []
    workers = (asked.concurrency or 1) * asked.workers
    if not share:
        return [] if cpus else [Machines(1, 0, workers)]
    sharing = workers_per_gpu(share)
    missing = math.ceil(workers / sharing) - int(gpus)
    return [Machines(sharing, 1, missing)] if missing > 0 else []


@dataclass(frozen=True)
class NodeStatus:
    """What one node can see and do."""

    versions: dict[str, str]
    gpu_problem: str | None
    storage_problem: str | None
    sees_data: bool
    has_cached_data: bool
    free_cache_bytes: int
    memory_bytes: int


def probe(gpus: float, marker: Location, data: DataSource) -> NodeStatus:
    """Return this node's status. The driver has just written `marker` in the storage."""
    cache = cache_directory()
    return NodeStatus(
        versions=versions(),
        gpu_problem=gpu_problem() if gpus else None,
        storage_problem=_storage_problem(marker),
        sees_data=any(map(_is_readable, data.candidates())),
        has_cached_data=any(cache.glob(f"datasets/{data.fingerprint}/*.h5")),
        free_cache_bytes=free_bytes(cache) + partial_bytes(data.fingerprint),
        memory_bytes=psutil.virtual_memory().total,
    )


def write_marker(folder: Location) -> Location:
    """Write a small file with a new name, which the caller deletes."""
    marker = folder / f".probe-{uuid.uuid4().hex}"
    marker.write(b"probe")
    return marker


def _storage_problem(marker: Location) -> str | None:
    try:
        if marker.read() is None:
            return "does not see what the driver wrote there"
        write_marker(marker.parent).delete()
    except OSError as error:
        return f"cannot write there ({error})"
    return None


def _is_readable(file: Location) -> bool:
    try:
        found = find(file)
        return bool(found and found.read(0, 1))
    except OSError:
        return False
