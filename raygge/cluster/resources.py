"""How many runs fit on a cluster at once, and what each of their workers gets."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import torch

from raygge.cluster.connection import usable_cores
from raygge.errors import InputError

if TYPE_CHECKING:  # Workers import this module, and need no command line.
    from raygge.options import Options


@dataclass(frozen=True)
class Machines:
    """`count` nodes of one shape, running or within the autoscaler's reach."""

    cpus: float
    gpus: float
    count: int = 1


def this_machine() -> Machines:
    return Machines(usable_cores(), torch.cuda.device_count())


@dataclass(frozen=True)
class Allocation:
    """How many runs train at once, with how many workers each."""

    workers: int
    cpus: float
    """This and `gpus` are what each worker gets."""
    gpus: float
    concurrency: int

    @property
    def threads(self) -> int:
        """How many threads each worker's torch may use."""
        return max(1, int(self.cpus))

    def __str__(self) -> str:
        gpus = f" and {self.gpus:g} GPU" if self.gpus else ""
        workers = "1 worker" if self.workers == 1 else f"{self.workers} workers, each"
        return f"{self.concurrency} at once, with {workers} on {self.cpus:g} CPU{gpus}"


@dataclass(frozen=True)
class Launch:
    """How each job is started."""

    allocation: Allocation
    embedded: bool
    may_capture: bool = True
    """False once a worker has failed to capture a CUDA graph."""
    spare: int = 0
    """How many workers may find their GPU unusable before the work stops."""


def workers_per_gpu(share: float) -> int:
    """Return how many workers with this share of a GPU fit on one."""
    return int(1 / share + 1e-6)


def spans_nodes(allocation: Allocation, cluster: Sequence[Machines]) -> bool:
    """Return whether some run must have its GPUs on several nodes."""
    within = sum(machines.gpus // allocation.workers * machines.count for machines in cluster)
    return allocation.workers > 1 and allocation.gpus > 0 and within < allocation.concurrency


def allocate(asked: "Options", cluster: Sequence[Machines]) -> Allocation:
    """Fill the hardware, but never start more runs than can all have their workers at once.

    Tune cannot see the demand of Ray Train's workers, so nothing else would stop runs from each
    waiting for resources that another holds.
    """
    total_gpus = sum(machines.gpus * machines.count for machines in cluster)
    gpus = asked.gpus_per_worker
    if gpus is None:
        gpus = 1.0 if total_gpus else 0.0
    if gpus and not total_gpus:
        raise InputError(
            f"--gpus-per-worker is {gpus:g}, but the cluster has no GPU. Leave the flag out to "
            "train on CPUs. If a running cluster can start GPU nodes, give --concurrency too."
        )

    def places(machines: Machines) -> int:
        """Return how many workers fit on one such node. A fraction never spans two cards."""
        return int(machines.gpus) * workers_per_gpu(gpus) if gpus else int(machines.cpus)

    usable = [machines for machines in cluster if machines.cpus > 0 and places(machines)]
    total = sum(places(machines) * machines.count for machines in usable)
    if total < asked.workers:
        raise InputError(
            f"a run needs {asked.workers} {'GPUs' if gpus else 'CPUs'} (--workers), but the "
            f"cluster has at most {total}. Lower --workers, or add nodes."
        )
    concurrency = min(asked.concurrency or total, total // asked.workers)
    if gpus:
        share = min(machines.cpus / places(machines) for machines in usable)
        cpus = 1 if share >= 1 else math.floor(share * 100) / 100
    else:
        # Spare cores become threads: the most with which all workers still fit.
        cpus = max(
            threads
            for threads in range(1, max(map(places, usable)) + 1)
            if sum(places(m) // threads * m.count for m in usable) >= concurrency * asked.workers
        )
    return Allocation(asked.workers, cpus, gpus, concurrency)
