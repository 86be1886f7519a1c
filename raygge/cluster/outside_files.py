"""Brings a run's pretrained model or first checkpoint from the driver to a node that lacks it."""

from collections.abc import Iterable

import ray
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raygge.backbones import pinned
from raygge.files import cache_directory


def bring(wanted: Iterable[pinned.Pinned], driver_node: str) -> None:
    """The bytes go through Ray, so that a node needs neither the hub nor a shared disk."""
    there = NodeAffinitySchedulingStrategy(driver_node, soft=False)
    for file in (file for file in wanted if not pinned.is_here(file)):
        # The first run to ask brings it while the node's others wait.
        with FileLock(cache_directory() / "models.lock"):
            if not pinned.is_here(file):
                read = ray.remote(pinned.content).options(num_cpus=0, scheduling_strategy=there)
                pinned.receive(file, ray.get(read.remote(file)))
