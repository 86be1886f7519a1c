"""The optimiser of one group of weights, some of which may have a rate of their own."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamax import adamax

from raygge.training.config import TrainConfig

_TORCH_DEFAULTS = {"beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "maximize": False}


@dataclass
class Part:
    """Weights with one learning rate and one decay, as in a torch optimiser's `param_groups`."""

    weights: list[Tensor]
    weight_decay: float
    full_rate: float
    rate: Tensor | float
    """What the schedule leaves of `full_rate`. A CUDA graph needs it on the card."""


class Optimizer:
    """Keeps the state for torch's functional Adam, AdamW or Adamax.

    torch's own classes import its compiler, which costs each worker as much as torch itself.
    """

    def __init__(
        self, train: TrainConfig, rates: Mapping[nn.Parameter, float], capturable: bool
    ) -> None:
        """`rates` has each weight with its learning rate."""
        self._kind, self._capturable = train.optimizer, capturable
        device = next(iter(rates)).device
        self._is_fused = self._kind != "adamax" and device.type in ("cpu", "cuda")
        self._steps_at = device if self._is_fused or capturable else torch.device("cpu")
        self._moments = "exp_avg", "exp_inf" if self._kind == "adamax" else "exp_avg_sq"
        alike: dict[tuple[float, float], list[Tensor]] = {}
        for weight, rate in rates.items():
            decay = train.weight_decay if weight.ndim > 1 else 0.0
            alike.setdefault((rate, decay), []).append(weight)
        self.parts = [Part(weights, decay, rate, rate) for (rate, decay), weights in alike.items()]
        if capturable:
            for part in self.parts:
                part.rate = torch.full((), part.full_rate, dtype=torch.float32, device=device)
        self.weights = [weight for part in self.parts for weight in part.weights]
        """In the order by which checkpoints number them."""
        self.state: dict[Tensor, dict[str, Tensor]] = {}
        """Each weight that has had a gradient has its `step` and its two moments here."""

    def set_rates(self, factor: float) -> None:
        for part in self.parts:
            if isinstance(part.rate, Tensor):
                part.rate.fill_(factor * part.full_rate)
            else:
                part.rate = factor * part.full_rate

    def load(self, weight: Tensor, state: Mapping[str, Tensor]) -> None:
        """Take a copy of one weight's state, which may come from another device."""
        self.state[weight] = {n: torch.empty_like(weight).copy_(state[n]) for n in self._moments}
        self.state[weight]["step"] = state["step"].to(self._steps_at, torch.float32, copy=True)

    @torch.no_grad()
    def step(self) -> None:
        """Move the weights that have a gradient."""
        for part in self.parts:
            weights = [weight for weight in part.weights if weight.grad is not None]
            if not weights:
                continue
            gradients: list[Any] = [weight.grad for weight in weights]
            states = [self.state.get(weight) or self._start(weight) for weight in weights]
            first, second, steps = ([own[n] for own in states] for n in (*self._moments, "step"))
            options: dict[str, Any] = _TORCH_DEFAULTS | {
                "lr": part.rate,
                "weight_decay": part.weight_decay,
                "capturable": self._capturable,
            }
            if self._kind == "adamax":
                adamax(weights, gradients, first, second, steps, foreach=True, **options)
            else:
                options |= {"decoupled_weight_decay": self._kind == "adamw", "amsgrad": False}
                adam(weights, gradients, first, second, [], steps, fused=self._is_fused, **options)

    def _start(self, weight: Tensor) -> dict[str, Tensor]:
        self.state[weight] = {name: torch.zeros_like(weight) for name in self._moments}
        self.state[weight]["step"] = torch.zeros((), dtype=torch.float32, device=self._steps_at)
        return self.state[weight]
