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
"""More would only queue for the card, and TPE learns nothing from trials that have not ended."""
_MARGIN = 1.5
_PATIENCE_SECONDS = 1200  # the autoscaler may have to start a node, which then copies the data


@dataclass(frozen=True)
class CardUse:
    """In bytes."""

    card: int
    run: int
    """The peak of the largest run, with CUDA's own memory and without stored features."""
    features: int

    def runs_per_card(self, wanted: int) -> int:
        """The most, up to `wanted`, that fit. Sharing never pushes the features off the card."""
        resident = fits_in(self.features, self.card)

        def fit(runs: int) -> bool:
            share = self.card / runs
            stay = not resident or fits_in(self.features, share)
            return stay and _MARGIN * self.run + resident * self.features <= share

        return max((n for n in range(1, min(wanted, _MOST) + 1) if fit(n)), default=1)


def share_for(runs: int) -> float:
    """The fraction to ask Ray for, so that exactly `runs` fit on a card."""
    return math.floor(100 / runs) / 100


def measure(runs: Sequence[Settings], dataset: Dataset) -> CardUse:
    """On this process's card, which nothing else should be using."""
    device, peak = torch.device("cuda"), 0
    for settings in runs:
        config = RunConfig.from_settings(settings)
        torch.cuda.empty_cache()
        try_stages(config, dataset, device, config.train.batch_size)
        free, card = torch.cuda.mem_get_info()  # torch keeps what it has reserved
        peak = max(peak, card - free)
    return CardUse(card, peak, dataset.images.features.nbytes if dataset.images else 0)


def measure_on_cluster(
    runs: Sequence[Settings], data: DataSource, code: plugins.Sources
) -> CardUse | None:
    """None if that fails. The runs then have a card each, and tell of any fault themselves."""
    import ray

    def on_card() -> CardUse | None:
        if not torch.cuda.is_available():
            return None
        with plugins.provided(code):
            return measure(runs, stage(data, this_node()))

    # Ray ends a GPU task's process afterwards, which frees the card.
    call = ray.remote(num_cpus=0, num_gpus=1, max_retries=0)(on_card).remote()
    try:
        return ray.get(call, timeout=_PATIENCE_SECONDS)
    except ray.exceptions.RayError:
        ray.cancel(call, force=True)
        return None
