"""Chooses how many runs share a GPU, from the memory and the GPU time of a few real steps."""

import logging
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import torch

from raygge import plugins
from raygge.cluster.estimate import in_units
from raygge.cluster.gpus import training_device
from raygge.cluster.job import fetch_outside_files
from raygge.cluster.resources import Machines
from raygge.cluster.survey import NEW_NODE_SECONDS, this_node
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.loading import fits_in
from raygge.data.staging import DataSource, stage
from raygge.errors import UnusableGpuError
from raygge.training.config import RunConfig
from raygge.training.rehearsal import try_stages

if TYPE_CHECKING:  # The GPU tests import this module on machines that lack Optuna.
    from raygge.experiments.plan import Plan
    from raygge.options import Options

log = logging.getLogger(__name__)

_MOST_RUNS = 4
_MEMORY_MARGIN = 1.5
_MOST_BLIND = 1 / 3
"""Packing never raises the share of a search that is drawn at random above this."""
_STEPS = 4


@dataclass(frozen=True)
class GpuUse:
    """How many bytes a GPU has, how many a run and the features take, and how busy a run is."""

    gpu: int
    run: int
    """The peak of the largest run, with CUDA's own memory and without stored features."""
    features: int
    busy: float
    """The share of a step's time in which the GPU works. For the rest it waits for the host."""

    def runs_per_gpu(self, wanted: int) -> int:
        """Return how many fit and gain, up to `wanted`.

        Runs take turns on a GPU, so another gains only the time that the rest leave idle. It is
        added if that is at least half of what it needs, and if the features can stay on the GPU.
        """
        resident = self.features if fits_in(self.features, self.gpu) else 0

        def fit(runs: int) -> bool:
            share = self.gpu / runs
            stay = not resident or fits_in(self.features, share)
            gains = 1 - (runs - 1) * self.busy >= self.busy / 2
            return gains and stay and _MEMORY_MARGIN * self.run + resident <= share

        return max((n for n in range(1, min(wanted, _MOST_RUNS) + 1) if fit(n)), default=1)


def with_measured_share(
    asked: "Options", plan: "Plan", cluster: Sequence[Machines], data: DataSource
) -> "Options":
    """Return options that put several runs on each GPU, if the user left that open and it gains."""
    wanted = worth_packing(plan, asked, cluster)
    if wanted < 2:
        return asked
    log.info("Measuring a run's use of a GPU. --gpus-per-worker skips this.")
    runs = [config.settings() for config in plan.largest()]
    use = _measure_on_cluster(runs, data, plan.experiment.code)
    if use is None:
        return asked
    log.info(
        f"A run takes {in_units(use.run)} of a GPU's {in_units(use.gpu)}, and the features "
        f"{in_units(use.features)}. It keeps the GPU busy {use.busy:.0%} of the time."
    )
    return replace(asked, gpus_per_worker=share_for(use.runs_per_gpu(wanted)))


def worth_packing(plan: "Plan", asked: "Options", cluster: Sequence[Machines]) -> int:
    """Return the most runs that are worth putting on one GPU, before anything is measured."""
    with_gpus = [machines for machines in cluster if machines.gpus and machines.cpus]
    if not with_gpus or asked.gpus_per_worker is not None or asked.workers > 1:
        return 1
    if plan.example.train.cuda_graph:  # It keeps a card busy, and takes unmeasured memory.
        return 1
    gpus = int(sum(machines.gpus * machines.count for machines in with_gpus))
    wanted = math.ceil(min(plan.most_runs, asked.concurrency or math.inf) / gpus)
    # A run that leaves its GPU idle is one that keeps a core busy.
    cores = int(min(machines.cpus / machines.gpus for machines in with_gpus))

    def search_learns(runs: int) -> bool:
        blind = blind_trials(plan, runs * gpus)
        return bool(asked.concurrency) or blind <= _MOST_BLIND * plan.experiment.trials

    return max(filter(search_learns, range(1, min(wanted, cores, _MOST_RUNS) + 1)), default=1)


def blind_trials(plan: "Plan", concurrency: int) -> int:
    """Return how many trials a search draws before enough have ended to learn from.

    A search that would never learn anyway counts none.
    """
    # Searches take turns, so each has its share of the slots.
    running = math.ceil(concurrency / max(1, len(plan.spaces)))
    searches = [space.search for space in plan.spaces.values()]
    return max(
        (
            min(search.startup_trials + running - 1, plan.experiment.trials)
            for search in searches
            if search.learns and search.startup_trials < plan.experiment.trials
        ),
        default=0,
    )


def warn_if_blind(plan: "Plan", concurrency: int) -> None:
    """Warn if so many runs at once leave most of a search to chance."""
    trials, blind = plan.experiment.trials, blind_trials(plan, concurrency)
    if blind_trials(plan, 1) <= trials / 2 < blind:
        log.warning(
            f"at {concurrency} at once, about {blind} of {trials} trials start before the search "
            "has results to learn from, and are drawn at random. Lower --concurrency, or raise "
            "--trials."
        )


def share_for(runs: int) -> float:
    """Return the fraction to ask Ray for, so that exactly `runs` fit on a GPU."""
    return math.floor(100 / runs) / 100


def measure(runs: Sequence[Settings], dataset: Dataset) -> GpuUse:
    """Measure the runs on this process's GPU, which nothing else should be using."""
    device, peak, busy = torch.device("cuda"), 0, list[float]()
    for settings in runs:
        config = RunConfig.from_settings(settings)
        torch.cuda.empty_cache()
        size = config.train.batch_size
        try_stages(config, dataset, device, size, lambda step: busy.append(busy_share(step)))
        free, gpu = torch.cuda.mem_get_info()  # torch keeps what it has reserved
        peak = max(peak, gpu - free)
    features = dataset.images.features.nbytes if dataset.images else 0
    return GpuUse(gpu, peak, features, max(busy, default=1))


def busy_share(step: Callable[[], None]) -> float:
    """Return the share of a step's time that its kernels take, or 1 if torch cannot trace them."""

    def seconds() -> float:
        started = time.perf_counter()
        for _ in range(_STEPS):
            step()
        torch.cuda.synchronize()
        return time.perf_counter() - started

    seconds()  # The first steps allocate, and choose their kernels.
    whole = seconds()  # The profiler would slow the host.
    with torch.profiler.profile(activities=torch.profiler.supported_activities()) as profile:
        seconds()
    microseconds = sum(
        event.time_range.elapsed_us()
        for event in profile.events() or ()
        if event.device_type == torch.autograd.DeviceType.CUDA and not event.is_user_annotation
    )
    return min(microseconds / 1e6 / whole, 1) or 1


def _measure_on_cluster(
    runs: Sequence[Settings], data: DataSource, code: plugins.Sources
) -> GpuUse | None:
    """Measure the runs on one of the cluster's GPUs, or return None if that fails.

    Each run then has a whole GPU, and reports any fault itself. But if the worker cannot use its
    GPU at all, that is raised, before more nodes are rented.
    """
    import ray

    def on_gpu() -> GpuUse | UnusableGpuError:
        try:
            training_device(gpus=1)
        except UnusableGpuError as error:
            return error
        with plugins.provided(code):
            for settings in runs:
                fetch_outside_files(RunConfig.from_settings(settings), data.driver_node)
            return measure(runs, stage(data, this_node()))

    # Ray ends a GPU task's process afterwards, which frees the GPU.
    call = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(on_gpu).remote()
    try:
        found = ray.get(call, timeout=NEW_NODE_SECONDS)
    except ray.exceptions.GetTimeoutError:
        ray.cancel(call, force=True)
        return None
    except ray.exceptions.RayError:  # Cancelling a task that has ended can abort this process.
        return None
    if isinstance(found, UnusableGpuError):
        raise found
    return found
