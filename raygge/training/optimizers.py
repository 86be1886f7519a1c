"""The optimiser of one group of weights, some of which may have a rate of their own."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from raygge.backbones import Backbone
from raygge.training.config import TrainConfig


def own_rates(method: nn.Module) -> dict[nn.Parameter, float]:
    """Return the weights that a backbone trains at another rate than the rest."""
    backbones = (module for module in method.modules() if isinstance(module, Backbone))
    return {weight: rate for own in backbones for weight, rate in own._own_rates().items()}


def make_optimizer(
    train: TrainConfig,
    weights: Sequence[nn.Parameter],
    rate: float | None,
    rates: Mapping[nn.Parameter, float],
    device: torch.device,
) -> torch.optim.Optimizer:
    """Return an optimiser whose parts each name the `full_rate` that the schedule multiplies."""
    alike: dict[tuple[float, float], list[nn.Parameter]] = {}
    for weight in weights:
        own = rates.get(weight, train.learning_rate if rate is None else rate)
        alike.setdefault((own, train.weight_decay * (weight.ndim > 1)), []).append(weight)
    parts: list[dict[str, Any]] = [
        {"params": members, "full_rate": own, "weight_decay": decay}
        for (own, decay), members in alike.items()
    ]
    if train.optimizer == "adamax":
        return torch.optim.Adamax(parts, foreach=True)
    kind = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return kind(parts, fused=device.type in ("cpu", "cuda"))
