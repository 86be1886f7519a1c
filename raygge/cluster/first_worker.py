"""`doctor --start-worker`: asks the cluster for one worker as a run would, and tries it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import torch

from raygge.cluster import autoscaler, survey
from raygge.cluster.gpus import training_device
from raygge.cluster.probe import NodeStatus
from raygge.cluster.resources import Allocation
from raygge.errors import RunError, UnusableGpuError

_POLL_SECONDS = 3


@dataclass(frozen=True)
class Tried:
    node: survey.Node
    status: NodeStatus
    gpu: str | None
    """The name of the GPU on which a product worked."""


def try_worker(allocation: Allocation, probe: Callable[[], NodeStatus]) -> Tried:
    """Raise `RunError` if no worker comes, or if it cannot use its GPU."""
    import ray

    def on_worker() -> Tried | UnusableGpuError:
        try:
            has_gpu = training_device(allocation.gpus).type == "cuda"
        except UnusableGpuError as error:
            return error
        (node,) = (node for node in survey.nodes() if node.id == survey.this_node())
        return Tried(node, probe(), torch.cuda.get_device_name() if has_gpu else None)

    task = ray.remote(num_cpus=allocation.cpus, num_gpus=allocation.gpus, max_retries=0)
    call, started = task(on_worker).remote(), time.monotonic()
    try:
        while not ray.wait([call], timeout=_POLL_SECONDS)[0]:
            waited = time.monotonic() - started
            # The autoscaler would try for ever, and a failed set-up is billed each time.
            if (found := autoscaler.ask(waited)) and found.failure:
                raise RunError(f"no worker started. {found.outage or found.complaint}")
            if waited > survey.NEW_NODE_SECONDS:
                raise RunError(f"no worker came in {waited / 60:.0f} minutes. See `ray status`.")
        result = ray.get(call)
    except ray.exceptions.RayError as error:
        cause = str(error).strip().rpartition("\n")[2]
        raise RunError(f"the worker cannot run raygge: {cause}") from None
    finally:
        ray.cancel(call, force=True)
    if isinstance(result, UnusableGpuError):
        raise result
    return result
