"""The side of `methods.Step` that trials in lock step see. Each is clipped and moved by itself."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from raygge.training.config import TrainConfig
from raygge.training.loop import Training
from raygge.training.optimizers import Optimizer
from raygge.training.per_trial import PerTrial, current_trial
from raygge.training.step import Stepper
from raygge.trial_axis import on_all_trials


class _Weight(NamedTuple):
    stacked: Tensor
    """The trial is its first axis."""
    members: Sequence[tuple[Optimizer, Tensor]]
    """Each trial's optimiser, and that trial's own such weight."""

    @property
    def steps(self) -> float:
        optimizer, own = self.members[0]
        return float(optimizer.state[own]["step"]) if own in optimizer.state else 0


class _Bundle:
    """Weights that have had the same updates, as one (trials, numbers) array for the optimiser.

    The optimiser finds the move at a rate of 1, which each trial's own rate then scales.
    """

    def __init__(self, weights: list[_Weight], train: TrainConfig) -> None:
        self.weights, trials = weights, len(weights[0].stacked)
        self._sizes = [weight.stacked[0].numel() for weight in weights]
        self._move = weights[0].stacked.new_zeros(trials, sum(self._sizes))
        self._moves = self._apart(self._move)
        rates = [[_full_rate(*member) for member in weight.members] for weight in weights]
        self._rates = self._move.new_tensor(rates).T.repeat_interleave(torch.tensor(self._sizes), 1)
        self.optimizer = Optimizer(train, [self._move], 1)
        if weights[0].steps:
            states = [[o.state[own] for o, own in weight.members] for weight in weights]
            state = {
                name: _flat([torch.stack([own[name] for own in each]) for each in states])
                for name in states[0][0].keys() - {"step"}
            }
            self.optimizer.load(self._move, state | {"step": states[0][0]["step"]})

    def step(self, gradient: Tensor) -> None:
        self._move.zero_().grad = gradient
        self.optimizer.step()
        self._move.mul_(self._rates).grad = None
        for weight, move in zip(self.weights, self._moves, strict=True):
            weight.stacked.add_(move)

    def hand_back(self) -> None:
        """Give each trial's optimiser its part of the state."""
        if not (state := self.optimizer.state.get(self._move)):
            return
        moments = {name: self._apart(own) for name, own in state.items() if name != "step"}
        for place, weight in enumerate(self.weights):
            for trial, (optimizer, own) in enumerate(weight.members):
                optimizer.load(own, state | {n: each[place][trial] for n, each in moments.items()})

    def _apart(self, flat: Tensor) -> list[Tensor]:
        parts = zip(flat.split(self._sizes, 1), self.weights, strict=True)
        return [part.view(weight.stacked.shape) for part, weight in parts]


class Together(Stepper):
    def __init__(self, members: Sequence[Training], stacked: Mapping[str, Tensor]) -> None:
        """`stacked` has each weight by its name, with the trial as its first axis."""
        first, config = members[0].method, members[0].config
        super().__init__(first, config.train, config.seed, torch.device("cpu"))
        self._members = [own.stepper for own in members]
        self._stacked = {weight: stacked[name] for name, weight in first.named_parameters()}
        self.are_finite = torch.ones(len(members), dtype=torch.bool)
        """Whether each trial's gradients have all been finite."""

    def start_epoch(self, epoch: int) -> None:
        super().start_epoch(epoch)
        self._bundles: dict[str, list[_Bundle]] = {name: [] for name in self._groups}
        for name in self._current:
            each = [[(own._current[name], w) for w in own._weights[name]] for own in self._members]
            weights = [_Weight(self._stacked[own[0][1]], own) for own in zip(*each, strict=True)]
            self._bundles[name] = self._bundled(weights, lambda weight: weight.steps)

    def _bundled(self, weights: list[_Weight], key: Callable[[_Weight], object]) -> list[_Bundle]:
        alike: dict[object, list[_Weight]] = {}
        for weight in weights:
            alike.setdefault(key(weight), []).append(weight)
        return [_Bundle(own, self._train) for own in alike.values()]

    def _set_rates(self, factor: float) -> None:
        self._factor = factor

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        weights = [self._stacked[weight] for weight in self._weights_of(groups)]

        def move(losses: Tensor, _: Tensor) -> None:
            found = torch.autograd.grad(losses.sum(), weights, allow_unused=True)
            gradients = {w: g for w, g in zip(weights, found, strict=True) if g is not None}
            self._move({name: self._reached(name, gradients) for name in groups}, clip_apart)

        on_all_trials(move, loss, current_trial.get()[0])

    def _reached(self, group: str, gradients: Mapping[Tensor, Tensor]) -> dict[_Bundle, Tensor]:
        """Return each bundle's gradient, after splitting those that the loss reaches in part."""
        bundles = self._bundles[group]
        for bundle in [*bundles]:
            if len({weight.stacked in gradients for weight in bundle.weights}) > 1:
                bundle.hand_back()
                bundles.remove(bundle)
                bundles += self._bundled(bundle.weights, lambda weight: weight.stacked in gradients)
        return {
            bundle: _flat([gradients[weight.stacked] for weight in bundle.weights])
            for bundle in bundles
            if bundle.weights[0].stacked in gradients
        }

    @torch.no_grad()
    def _move(self, reached: Mapping[str, Mapping[_Bundle, Tensor]], clip_apart: bool) -> None:
        norms = {
            name: torch.stack([gradient.norm(dim=1) for gradient in own.values()]).norm(dim=0)
            for name, own in reached.items()
            if own
        }
        for norm in norms.values():
            self.are_finite &= norm.isfinite()
        for name, limit, norm in self._clipping(norms, clip_apart):
            for gradient in reached[name].values():
                gradient.mul_((limit / (norm[:, None] + 1e-6)).clamp(max=1))
        for bundle, gradient in (pair for own in reached.values() for pair in own.items()):
            bundle.optimizer.set_rates(self._factor)
            bundle.step(gradient)

    def log(self, **values: Tensor | float) -> None:
        super().log(**{n: v.tensor() if isinstance(v, PerTrial) else v for n, v in values.items()})

    def hand_back(self) -> None:
        """Give each member its optimisers' state."""
        for bundles in self._bundles.values():
            for bundle in bundles:
                bundle.hand_back()


def _flat(stacked: Sequence[Tensor]) -> Tensor:
    return torch.cat([own.reshape(len(own), -1) for own in stacked], 1)


def _full_rate(optimizer: Optimizer, weight: Tensor) -> float:
    return next(p.full_rate for p in optimizer.parts if any(w is weight for w in p.weights))
