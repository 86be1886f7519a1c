"""Chooses how many runs share a GPU, from the memory that a few real steps take."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from raygge import plugins
from raygge.cluster.survey import this_node
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.data.resident import fits_in
from raygge.data.staging import DataSource, stage
from raygge.training.config import RunConfig
from raygge.training.rehearsal import try_stages

_MOST = 4
"""More would only queue for the GPU, and TPE learns nothing from trials that have not ended."""
_MARGIN = 1.5
_PATIENCE_SECONDS = 1200  # the autoscaler may have to start a node, which then copies the data


@dataclass(frozen=True)
class GpuMemory:
    """How many bytes a GPU has, and how many a run and the features take."""

    gpu: int
    run: int
    """The peak of the largest run, with CUDA's own memory and without stored features."""
    features: int

    def runs_per_gpu(self, wanted: int) -> int:
        """Return how many fit, up to `wanted`. Sharing never pushes the features off the GPU."""
        resident = fits_in(self.features, self.gpu)

        def fit(runs: int) -> bool:
            share = self.gpu / runs
            stay = not resident or fits_in(self.features, share)
            return stay and _MARGIN * self.run + resident * self.features <= share

        return max((n for n in range(1, min(wanted, _MOST) + 1) if fit(n)), default=1)


def share_for(runs: int) -> float:
    """Return the fraction to ask Ray for, so that exactly `runs` fit on a GPU."""
    return math.floor(100 / runs) / 100


def measure(runs: Sequence[Settings], dataset: Dataset) -> GpuMemory:
    """Measure the runs on this process's GPU, which nothing else should be using."""
    device, peak = torch.device("cuda"), 0
    for settings in runs:
        config = RunConfig.from_settings(settings)
        torch.cuda.empty_cache()
        try_stages(config, dataset, device, config.train.batch_size)
        free, gpu = torch.cuda.mem_get_info()  # torch keeps what it has reserved
        peak = max(peak, gpu - free)
    return GpuMemory(gpu, peak, dataset.images.features.nbytes if dataset.images else 0)


def measure_on_cluster(
    runs: Sequence[Settings], data: DataSource, code: plugins.Sources
) -> GpuMemory | None:
    """Return None if measuring fails. Each run then has a GPU, and reports any fault itself."""
    import ray

    def on_gpu() -> GpuMemory | None:
        if not torch.cuda.is_available():
            return None
        with plugins.provided(code):
            return measure(runs, stage(data, this_node()))

    # Ray ends a GPU task's process afterwards, which frees the GPU.
    call = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(on_gpu).remote()
    try:
        return ray.get(call, timeout=_PATIENCE_SECONDS)
    except ray.exceptions.RayError:
        ray.cancel(call, force=True)
        return None
