"""The side of `methods.Step` that trials in lock step see. Each is clipped and moved by itself."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from raygge.errors import unknown
from raygge.training.loop import Training
from raygge.training.optimizers import make_optimizer
from raygge.training.per_trial import PerTrial, current_trial
from raygge.training.step import Stepper
from raygge.trial_axis import on_all_trials


class Together(Stepper):
    """One optimiser serves all trials. It finds the move at a rate of 1, which each scales."""

    def __init__(self, members: Sequence[Training], stacked: dict[str, Tensor]) -> None:
        """`stacked` has each weight by its name, with the trial as its first axis."""
        first, config = members[0].method, members[0].config
        super().__init__(first, config.train, config.seed, torch.device("cpu"))
        self._members = [own.stepper for own in members]
        self._stacked = {weight: stacked[name] for name, weight in first.named_parameters()}
        self._moves = {weight: torch.zeros_like(own) for weight, own in self._stacked.items()}
        self._finite = torch.ones(len(members), dtype=torch.bool)
        self._values: dict[str, list[tuple[Tensor | list[float], int]]] = {}

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self._rates: dict[Tensor, Tensor] = {}
        self._movers: dict[str, torch.optim.Optimizer] = {}
        for name in self._current:
            weights = self._weights[name]
            moves: list[Any] = [self._moves[weight] for weight in weights]
            self._movers[name] = mover = make_optimizer(self._train, moves, 1, {}, self._device)
            for weight, theirs in zip(weights, self._theirs(name), strict=True):
                rates = [_full_rate(optimizer, own) for optimizer, own in theirs]
                shape = (-1, *[1] * weight.ndim)
                self._rates[weight] = torch.tensor(rates, dtype=weight.dtype).view(shape)
                if states := [
                    optimizer.state[own] for optimizer, own in theirs if own in optimizer.state
                ]:
                    mover.state[self._moves[weight]] = {
                        key: value.clone()
                        if key == "step"
                        else torch.stack([s[key] for s in states])
                        for key, value in states[0].items()
                    }

    def _theirs(self, group: str) -> list[Sequence[tuple[torch.optim.Optimizer, Tensor]]]:
        """Return, for each weight of a group, every member's optimiser and its own such weight."""
        each = [[(own._current[group], w) for w in own._weights[group]] for own in self._members]
        return [*zip(*each, strict=True)]

    def _set_rates(self, factor: float) -> None:
        for mover in self._movers.values():
            mover.param_groups[0]["lr"] = factor

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        for name in groups:
            if name not in self._groups:
                raise unknown("group", name, self._groups)
        on_all_trials(
            lambda losses, _: self._move(losses, groups, clip_apart), loss, current_trial.get()[0]
        )

    def _move(self, losses: Tensor, groups: tuple[str, ...], clip_apart: bool) -> None:
        weights = [weight for name in groups for weight in self._weights[name]]
        found = torch.autograd.grad(
            losses.sum(), [self._stacked[w] for w in weights], allow_unused=True
        )
        gradients = {w: g for w, g in zip(weights, found, strict=True) if g is not None}
        reached = {n: ws for n in groups if (ws := [w for w in self._weights[n] if w in gradients])}
        flat = {
            name: torch.cat([gradients[w].reshape(len(losses), -1) for w in own], 1)
            for name, own in reached.items()
        }
        norms = {name: gradient.norm(dim=1) for name, gradient in flat.items()}
        clipped = [name for name in reached if self._groups[name].clip]
        with torch.no_grad():
            for name, own in reached.items():
                self._finite &= norms[name].isfinite()
                scale = torch.ones_like(norms[name])
                if (limit := self._train.grad_clip_norm) is not None and name in clipped:
                    norm = torch.stack(
                        [norms[n] for n in ([name] if clip_apart else clipped)]
                    ).norm(dim=0)
                    scale = (limit / (norm + 1e-6)).clamp(max=1)
                for weight in own:
                    move = self._moves[weight].zero_()
                    shaped = scale.view(self._rates[weight].shape)
                    move.grad = torch.mul(gradients[weight], shaped, out=torch.empty_like(move))
                self._movers[name].step()
                for weight in own:
                    self._stacked[weight].addcmul_(self._moves[weight], self._rates[weight])
                    self._moves[weight].grad = None

    def log(self, **values: Tensor | float) -> None:
        tensors = {name: v.detach() for name, v in values.items() if isinstance(v, Tensor)}

        def keep(*found: Tensor) -> None:
            given: dict[str, Any] = values | dict(zip(tensors, found, strict=False))
            for name, value in given.items():
                if not isinstance(value, Tensor):
                    value = (
                        value.values
                        if isinstance(value, PerTrial)
                        else [value] * len(self._members)
                    )
                self._values.setdefault(name, []).append((value, self._size))

        on_all_trials(keep, *tensors.values(), current_trial.get()[0])

    def hand_back(self) -> list[dict[str, float] | None]:
        """Give each member its optimisers' state, and return its outcome."""
        for name, mover in self._movers.items():
            for weight, theirs in zip(self._weights[name], self._theirs(name), strict=True):
                state = mover.state.get(self._moves[weight], {})
                for number, (optimizer, own) in enumerate(theirs if state else ()):
                    optimizer.state[own] = {
                        key: (value if key == "step" else value[number]).clone()
                        for key, value in state.items()
                    }
        means = {}
        for name, entries in self._values.items():
            values = torch.stack([torch.as_tensor(own, dtype=torch.float64) for own, _ in entries])
            sizes = values.new_tensor([size for _, size in entries])
            means[f"train/{name}"] = (sizes @ values / sizes.sum()).tolist()
        outcomes: list[dict[str, float] | None] = []
        for number, is_finite in enumerate(self._finite):
            own_means = {name: each[number] for name, each in means.items()}
            is_sound = is_finite and np.isfinite([*own_means.values()]).all()
            outcomes.append(own_means if is_sound else None)
        return outcomes


def _full_rate(optimizer: torch.optim.Optimizer, weight: Tensor) -> float:
    parts = (part for part in optimizer.param_groups if any(w is weight for w in part["params"]))
    return next(parts)["full_rate"]
