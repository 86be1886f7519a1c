"""The checks behind `raygge doctor`, which also run before each sweep."""

import functools
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch

from raygge.cluster import autoscaler, survey
from raygge.cluster.estimate import Footprint, in_units
from raygge.cluster.gpus import training_device
from raygge.cluster.job import SHARE_STORAGE
from raygge.cluster.probe import NodeStatus, probe
from raygge.cluster.resources import Allocation, allocate, spans_nodes
from raygge.data.dataset import Dataset
from raygge.data.staging import DataSource
from raygge.data.store import FILE_NAME
from raygge.data.transfers import free_bytes
from raygge.errors import Check, InputError, RunError, UnusableGpuError
from raygge.experiments.request import Request
from raygge.installation import versions
from raygge.storage import Location

_RECENT_SECONDS = 600
_CACHED_SHARE = 0.8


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
        self.nodes = survey.nodes()
        self._driver = survey.this_node()
        self._config = survey.launch_config(self.nodes) if joined else {}
        self.machines = survey.reachable_machines(self.nodes, self._config)
        asked = request.options
        self._promised = survey.promised_machines(self.nodes, self._config, asked)
        self.machines += self._promised
        self.gpu_node_type = survey.gpu_node_type(self._config)
        self._can_grow = len(self.machines) > len(self.nodes)
        self.allocation: Allocation | None = None
        self.statuses: dict[survey.Node, NodeStatus] = {}
        self.needs_upload = False
        self.checks = [*self._check_nodes(), *self._check_autoscaler()]
        self.checks += [*self._probe(start_worker)]
        if self.statuses:
            self.checks += [self._check_versions(), *self._check_gpus(), self._check_storage()]
            self.checks += [self._check_data(), *self._check_memory(), self._check_disk(footprint)]

    def require(self) -> Allocation:
        """Raise the first failure, if there is one."""
        for check in self.checks:
            if check.status == "failed":
                raise InputError(check.detail)
        assert self.allocation
        return self.allocation

    @property
    def data(self) -> DataSource:
        request = self._request
        source = DataSource.of(request.dataset, self._driver, lambda s: (self.shared_copy(s),))
        return replace(source, builtin=request.options.data is None)

    @property
    def has_other_nodes(self) -> bool:
        return len(self.nodes) > 1 or self._can_grow

    @property
    def uploads(self) -> list[Dataset]:
        """The stores that go through the storage. No node is asked whether it sees a test set."""
        dataset = self._request.dataset
        test_sets = list(dataset.test_sets.values())
        if self.needs_upload:
            return [dataset, *test_sets]
        return test_sets if self.has_other_nodes and not dataset.file.origin else []

    def shared_copy(self, store: Dataset) -> Location:
        """Return where the driver puts a store that other nodes cannot read at its own path."""
        root = self._request.storage or Location(str(self._request.out))
        return root / "datasets" / store.fingerprint / FILE_NAME

    def _check_nodes(self) -> Iterator[Check]:
        cpus, gpus = sum(n.cpus for n in self.nodes), sum(n.gpus for n in self.nodes)
        detail = f"{len(self.nodes)} running, with {cpus:g} CPUs and {gpus:g} GPUs"
        if self._promised:
            detail += "; the flags ask for more, so runs will wait until the cluster adds them"
        elif self._can_grow:
            detail += (
                f"; the autoscaler can add {sum(m.count for m in self.machines) - len(self.nodes)}"
            )
        if len(self.nodes) < (promised := survey.promised_nodes(self._config)):
            detail += f", but the cluster file asks for {promised}: see `ray status`"
        is_short = len(self.nodes) < promised or bool(self._promised)
        yield Check("nodes", "warning" if is_short else "ok", detail)
        asked = self._request.options
        try:
            self.allocation = allocate(asked, self.machines)
        except InputError as error:
            yield Check("resources", "failed", str(error))
        else:
            fewer = self.allocation.concurrency < (asked.concurrency or 0)
            note = f"; --concurrency {asked.concurrency} does not fit" if fewer else ""
            yield Check("resources", "warning" if fewer else "ok", f"{self.allocation}{note}")
            if spans_nodes(self.allocation, self.machines) and not self._promised:
                most = max(machines.gpus for machines in self.machines)
                yield Check(
                    "network",
                    "warning",
                    f"runs of {asked.workers} workers will span nodes, which have at most "
                    f"{most:g} GPU each, and sum their gradients over the network in every step. "
                    "That is often slower than one worker. Lower --workers, or use nodes with "
                    f"{asked.workers} GPUs or a multiple of that.",
                )

    def _check_autoscaler(self) -> Iterator[Check]:
        if not self._config.get("max_workers") or not (found := autoscaler.ask(_RECENT_SECONDS)):
            return
        if found.outage:
            # A sweep is sized for the nodes that may come. If all are up, it can do without.
            yield Check("autoscaler", "failed" if self._can_grow else "warning", found.outage)
        elif found.complaint:
            yield Check("autoscaler", "warning", found.complaint)
        else:
            yield Check("autoscaler", "ok", "running, with no failure in the last ten minutes")

    def _probe(self, start_worker: bool) -> Iterator[Check]:
        marker = self._folder / f".probe-{uuid.uuid4().hex}"
        try:
            marker.write(b"probe")
        except OSError as error:
            yield Check("storage", "failed", f"cannot write to {self._folder}: {error}")
            return
        args = (marker, self._folder, self.data.candidates(), self.data.fingerprint)
        try:
            others = [node for node in self.nodes if node.id != self._driver]
            results = survey.on_nodes(others, lambda node: probe(node.gpus, *args))
            self.statuses = {n: probe(n.gpus, *args) for n in self.nodes if n.id == self._driver}
            if start_worker:
                yield self._check_worker(functools.partial(probe, 0, *args))
        finally:
            marker.delete()
        for node, result in zip(others, results, strict=True):
            if isinstance(result, NodeStatus):
                self.statuses.setdefault(node, result)
            elif node in survey.nodes():  # one that has just left is no reason to refuse
                cause = str(result).strip().rpartition("\n")[2]
                yield Check(
                    "nodes",
                    "failed",
                    f"{node.name} cannot run raygge {versions()['raygge']}: {cause}",
                )

    def _check_worker(self, probe_there: Callable[[], NodeStatus]) -> Check:
        """Its node then has the later checks too, like those that were already running."""
        if not self.allocation or any(check.status == "failed" for check in self.checks):
            return Check("worker", "warning", "none was asked for, since a check above failed")
        try:
            tried = try_worker(self.allocation, probe_there)
        except RunError as error:
            return Check("worker", "failed", str(error))
        self.statuses[tried.node] = tried.status
        if problem := tried.status.storage_problem:
            return Check("worker", "failed", f"{self._folder}: {tried.node.name} {problem}.")
        product = f"multiplied matrices on its {tried.gpu} and " if tried.gpu else ""
        return Check("worker", "ok", f"{tried.node.name} {product}wrote to {self._folder}")

    def _check_versions(self) -> Check:
        # A CPU head and its GPU workers have different builds of one torch release.
        def release(version: str) -> str:
            return version.partition("+")[0]

        ours = versions()
        for node, found in self.statuses.items():
            for name in ("raygge", "ray", "torch"):
                if release(theirs := found.versions.get(name, "missing")) != release(ours[name]):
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

        def takes_a_copy(node: survey.Node) -> bool:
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
        unknown = self._can_grow and not (mount and request.dataset.path.is_relative_to(mount))
        self.needs_upload = bool(
            request.options.data and (unseen or (unknown and not request.remote_data))
        )
        if self.needs_upload:
            detail += "; it is shared through the storage"
        return Check("data", "ok", detail)

    def _check_memory(self) -> Iterator[Check]:
        """Each epoch reads all features several times, at random, so they should stay cached."""
        if not (images := self._request.dataset.images) or not self.allocation:
            return
        memories: dict[str, float] = {
            node.name: found.memory_bytes
            for node, found in self.statuses.items()
            if node.cpus and node.gpus >= self.allocation.gpus
        }
        if (kind := self.gpu_node_type) and kind.memory_bytes and self.allocation.gpus:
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
