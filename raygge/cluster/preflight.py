"""The checks behind `raygge doctor`, which also run before each sweep."""

import time
from collections.abc import Iterator
from dataclasses import replace

import torch

from raygge import __version__
from raygge.cluster import autoscaler, survey
from raygge.cluster.estimate import Footprint, in_units
from raygge.cluster.gpus import training_device
from raygge.cluster.job import SHARE_STORAGE
from raygge.cluster.node_types import LaunchConfig
from raygge.cluster.resources import Allocation, allocate, spans_nodes
from raygge.cluster.survey import Node, NodeStatus
from raygge.data.dataset import Dataset
from raygge.data.staging import DataSource, fetched, share_store
from raygge.data.store import FILE_NAME
from raygge.data.transfers import free_bytes
from raygge.errors import Check, InputError, RunError, UnusableGpuError
from raygge.experiments.request import Request
from raygge.installation import versions
from raygge.storage import Location

_RECENT_SECONDS = 600
_CACHED_SHARE = 0.8
"""The share of a node's memory that can hold features in the page cache."""
_POLL_SECONDS = 3


class Preflight:
    """Surveys the connected cluster. `checks` says what it found."""

    def __init__(
        self,
        request: Request,
        folder: Location,
        footprint: Footprint,
        joined: bool,
        start_worker: bool = False,
    ) -> None:
        self._request, self._folder = request, folder
        self.nodes, self._driver = survey.nodes(), survey.this_node()
        config = survey.launch_config() if joined else None
        self._config = config or LaunchConfig()
        self.gpu_node_type = self._config.gpu_node_type
        self._promised = []
        if config:
            self._promised = survey.promised_machines(self.nodes, config, request.options)
        self.machines = survey.reachable_machines(self.nodes, self._config) + self._promised
        self._can_grow = len(self.machines) > len(self.nodes)

        # The checks fill these in, and later ones read them.
        self.allocation: Allocation | None = None
        self.statuses: dict[Node, NodeStatus] = {}
        self._needs_upload = False
        self.checks = [self._check_nodes(), *self._check_resources(), *self._check_autoscaler()]
        self.checks += [*self._probe(start_worker)]
        if self.statuses:
            self.checks += [self._check_versions(), *self._check_gpus(), self._check_storage()]
            self.checks += [self._check_data(), *self._check_memory(), self._check_disk(footprint)]

    @property
    def data(self) -> DataSource:
        """Where the nodes find the dataset."""
        request = self._request
        source = DataSource.of(request.dataset, self._driver, lambda s: (self._shared_copy(s),))
        return replace(source, builtin=request.options.data is None)

    def require(self) -> Allocation:
        """Return the allocation, or raise the first failed check."""
        for check in self.checks:
            if check.has_failed:
                raise InputError(check.detail)
        assert self.allocation
        return self.allocation

    def share_data(self) -> None:
        """Bring the dataset within reach of every node that may train."""
        dataset = self._request.dataset
        has_other_nodes = len(self.nodes) > 1 or self._can_grow
        if not has_other_nodes:
            fetched(dataset)
        uploads = [dataset] if self._needs_upload else []
        # No node is asked whether it sees a test set.
        if self._needs_upload or (has_other_nodes and not dataset.file.origin):
            uploads += dataset.test_sets.values()
        for store in uploads:
            share_store(store.file, self._shared_copy(store))

    def _shared_copy(self, store: Dataset) -> Location:
        """Return where the driver puts a store that other nodes cannot read at its own path."""
        root = self._request.storage or Location(str(self._request.out))
        return root / "datasets" / store.fingerprint / FILE_NAME

    def _check_nodes(self) -> Check:
        running, fewest = len(self.nodes), 1 + self._config.min_workers
        cpus, gpus = sum(n.cpus for n in self.nodes), sum(n.gpus for n in self.nodes)
        detail = f"{running} running, with {cpus:g} CPUs and {gpus:g} GPUs"
        if self._promised:
            detail += "; the flags ask for more, so runs will wait until the cluster adds them"
        elif self._can_grow:
            detail += f"; the autoscaler can add {sum(m.count for m in self.machines) - running}"
        if running < fewest:
            detail += f", but the cluster file asks for {fewest}: see `ray status`"
        return Check("nodes", "warning" if running < fewest or self._promised else "ok", detail)

    def _check_resources(self) -> Iterator[Check]:
        asked = self._request.options
        try:
            self.allocation = allocate(asked, self.machines)
        except InputError as error:
            yield Check("resources", "failed", str(error))
            return
        if self.allocation.concurrency < (asked.concurrency or 0):
            detail = f"{self.allocation}; --concurrency {asked.concurrency} does not fit"
            yield Check("resources", "warning", detail)
        else:
            yield Check("resources", "ok", str(self.allocation))
        if spans_nodes(self.allocation, self.machines) and not self._promised:
            most = max(machines.gpus for machines in self.machines)
            yield Check(
                "network",
                "warning",
                f"runs of {asked.workers} workers will span nodes, which have at most {most:g} GPU "
                "each, and sum their gradients over the network in every step. That is often "
                "slower than one worker. Lower --workers, or use nodes with "
                f"{asked.workers} GPUs or a multiple of that.",
            )

    def _check_autoscaler(self) -> Iterator[Check]:
        found = autoscaler.ask(_RECENT_SECONDS) if self._config.max_workers else None
        if found is None:
            return
        if found.outage:
            # A sweep is sized for the nodes that may come. If all are up, it can do without.
            yield Check("autoscaler", "failed" if self._can_grow else "warning", found.outage)
        elif found.complaint:
            yield Check("autoscaler", "warning", found.complaint)
        else:
            yield Check("autoscaler", "ok", "running, with no failure in the last ten minutes")

    def _probe(self, start_worker: bool) -> Iterator[Check]:
        """Get the status of each node, and yield a failed check for any that gives none."""
        try:
            marker = survey.write_marker(self._folder)
        except OSError as error:
            yield Check("storage", "failed", f"cannot write to {self._folder}: {error}")
            return
        data = self.data  # The functions that go to other nodes must not hold `self`.
        others = [node for node in self.nodes if node.id != self._driver]
        try:
            results = survey.on_nodes(others, lambda node: survey.probe(node.gpus, marker, data))
            for node in self.nodes:
                if node.id == self._driver:
                    self.statuses[node] = survey.probe(node.gpus, marker, data)
            if start_worker:
                yield self._check_worker(marker)
        finally:
            marker.delete()
        for node, result in zip(others, results, strict=True):
            if isinstance(result, NodeStatus):
                self.statuses.setdefault(node, result)
            elif node in survey.nodes():  # one that has just left is no reason to refuse
                cause = survey.last_line(result)
                detail = f"{node.name} cannot run raygge {__version__}: {cause}"
                yield Check("nodes", "failed", detail)

    def _check_worker(self, marker: Location) -> Check:
        """Start one worker. Its node then gets the later checks, like those that were running."""
        if not self.allocation or any(check.has_failed for check in self.checks):
            return Check("worker", "warning", "none was asked for, since a check above failed")
        try:
            node, status, gpu = _try_worker(self.allocation, marker, self.data)
        except RunError as error:
            return Check("worker", "failed", str(error))
        self.statuses[node] = status
        if problem := status.storage_problem:
            return Check("worker", "failed", f"{self._folder}: {node.name} {problem}.")
        product = f"multiplied matrices on its {gpu} and " if gpu else ""
        return Check("worker", "ok", f"{node.name} {product}wrote to {self._folder}")

    def _check_versions(self) -> Check:
        # A CPU head and its GPU workers have different builds of one torch release.
        def release(version: str) -> str:
            return version.partition("+")[0]

        ours = versions()
        for node, found in self.statuses.items():
            for name in ("raygge", "ray", "torch"):
                theirs = found.versions.get(name, "missing")
                if release(theirs) != release(ours[name]):
                    detail = f"{node.name} has {name} {theirs}, and the driver {ours[name]}."
                    return Check("versions", "failed", f"{detail} Install the same on every node.")
        return Check("versions", "ok", ", ".join(f"{name} {v}" for name, v in ours.items()))

    def _check_gpus(self) -> Iterator[Check]:
        problems = [found.gpu_problem for found in self.statuses.values() if found.gpu_problem]
        if problems and self.allocation and self.allocation.gpus:
            yield Check("gpus", "failed", problems[0])

    def _check_storage(self) -> Check:
        for node, found in self.statuses.items():
            if found.storage_problem:
                detail = f"{self._folder}: {node.name} {found.storage_problem}. To share it, "
                return Check("storage", "failed", f"{detail}{SHARE_STORAGE}.")
        return Check("storage", "ok", f"every node can write to {self._folder}")

    def _check_data(self) -> Check:
        request = self._request
        file, is_here = request.dataset.file, bool(self.data.path)
        size, gpus = file.stamp.size, self.allocation.gpus if self.allocation else 0

        def takes_a_copy(node: Node) -> bool:
            trains = node.cpus > 0 and node.gpus >= gpus
            return node.id != self._driver or (trains and not is_here)

        needy = {
            node: found
            for node, found in self.statuses.items()
            if takes_a_copy(node) and not found.has_cached_data
        }
        for node, found in needy.items():
            if found.free_cache_bytes < size:
                return Check(
                    "data",
                    "failed",
                    f"{node.name} has {in_units(found.free_cache_bytes)} free for a copy of "
                    f"{in_units(size)}. Free some, or set RAYGGE_CACHE there to a larger disk.",
                )
        detail = f"{file.place} ({in_units(size)}, fingerprint {file.fingerprint})"
        unseen = any(not found.sees_data for found in needy.values())
        # Nodes that do not exist yet cannot be asked, but they will have the storage.
        mount = request.storage.path if request.storage else None
        is_shared = file.origin or (mount and request.dataset.path.is_relative_to(mount))
        if request.options.data and (unseen or (self._can_grow and not is_shared)):
            self._needs_upload = True
            detail += "; it is shared through the storage"
        return Check("data", "ok", detail)

    def _check_memory(self) -> Iterator[Check]:
        """Warn if the features cannot stay cached. Each epoch reads them all, in random order."""
        images, kind = self._request.dataset.images, self.gpu_node_type
        if not images or not self.allocation:
            return
        memories: dict[str, float] = {
            node.name: found.memory_bytes
            for node, found in self.statuses.items()
            if node.cpus and node.gpus >= self.allocation.gpus
        }
        if kind.memory_bytes and self.allocation.gpus:
            memories[f"a {kind.instance_type}"] = kind.memory_bytes
        size = images.features.nbytes
        for name, memory in memories.items():
            if size > _CACHED_SHARE * memory:
                cure = "Use nodes with more memory"
                if images.features.dtype != "float16":
                    cure += ", or import with --dtype float16, which halves them"
                detail = (
                    f"the features take {in_units(size)}, and {name} has {in_units(memory)} of "
                    f"memory, so each epoch will wait for the disk. {cure}."
                )
                yield Check("memory", "warning", detail)
                return

    def _check_disk(self, footprint: Footprint) -> Check:
        need = footprint.total(self.allocation.concurrency if self.allocation else 1)
        if self._folder.path is None:
            return Check("disk", "ok", f"checkpoints take up to {in_units(need)} in the bucket")
        free = free_bytes(self._folder.path)
        detail = (
            f"{in_units(free)} free in {self._folder}, and checkpoints take up to {in_units(need)}"
        )
        if free < need:
            return Check("disk", "failed", f"{detail}. Free some, or choose another --storage.")
        return Check("disk", "ok", detail)


def _try_worker(
    allocation: Allocation, marker: Location, data: DataSource
) -> tuple[Node, NodeStatus, str | None]:
    """Return a new worker's node, its status and its GPU's name.

    Raise `RunError` if no worker comes, or if it cannot use its GPU.
    """
    import ray

    def on_worker() -> tuple[Node, NodeStatus, str | None] | UnusableGpuError:
        try:
            has_gpu = training_device(allocation.gpus).type == "cuda"
        except UnusableGpuError as error:
            return error
        (node,) = (node for node in survey.nodes() if node.id == survey.this_node())
        gpu = torch.cuda.get_device_name() if has_gpu else None
        return node, survey.probe(0, marker, data), gpu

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
    except BaseException:
        # Only here: cancelling a task that has just ended can make Ray abort this process.
        ray.cancel(call, force=True)
        raise
    try:
        result = ray.get(call)
    except ray.exceptions.RayError as error:
        raise RunError(f"the worker cannot run raygge: {survey.last_line(error)}") from None
    if isinstance(result, UnusableGpuError):
        raise result
    return result
