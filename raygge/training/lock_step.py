"""Trains an epoch of several small trials as one batched model, from the method's own `train_step`.

Most of a small model's step is the cost of calling torch, and `torch.vmap` pays that once for all
trials. They share their seed, and so their batches and random draws. Between epochs each has its
own weights and optimisers again, so scoring, checkpoints and resuming know nothing of this.
"""

import contextlib
import dataclasses
import math
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from raygge.data.dataset import Dataset
from raygge.errors import DivergedError
from raygge.files import digest
from raygge.methods import Method, method_class
from raygge.methods.base import IN_SUMS_ONLY
from raygge.training.config import RunConfig
from raygge.training.lock_step_updates import Together
from raygge.training.loop import Training, is_small, learn_batches, stage_batches, threads_for
from raygge.training.per_trial import current_trial, per_trial

_CPU = torch.device("cpu")
_TIMED_STEPS = 3


def shape_of(config: RunConfig) -> str | None:
    """Return what runs must share to train in lock step, or None if this one must train alone."""
    train, kind = config.train, method_class(config.method.name)
    is_plain = train.accumulate == 1 and not (train.weight_decay or train.compile)
    if not is_plain or train.precision == "bfloat16" or config.outside_files():
        return None
    if kind.plan_epoch is not Method.plan_epoch:
        return None
    settings = config.settings() | {"train.learning_rate": None}
    for name in _numbers(config):
        # A weight of 0 often switches a part of a method off.
        is_off = name.endswith("weight") and not getattr(config.method, name)
        settings[f"method.{name.lower()}"] = is_off
    return digest([settings, config.stage_epochs], 16)


def _numbers(config: RunConfig) -> list[str]:
    """Return the method's settings that may differ between the trials."""
    fields = type(config.method).model_fields
    return [
        n for n, v in config.method if isinstance(v, float) or IN_SUMS_ONLY in fields[n].metadata
    ]


def fit_together(trainings: Sequence[Training]) -> Iterator[list[Training]]:
    """Train runs of one shape from the same epoch to their last, and yield them after each.

    One that diverges drops out, with its last checkpoint intact.
    """
    left, first = [*trainings], trainings[0]
    # Once glibc has freed so large a block, it stops handing smaller ones back to the system.
    # Fetching their pages again in each step would take a tenth of the time.
    torch.empty(30 << 20, dtype=torch.uint8)
    with threads_for(first.method, 1):
        for epoch in range(len(first.history), first.config.epochs):
            started, scored = time.perf_counter(), []
            for own, means in zip(left, _train_epoch(left, epoch), strict=True):
                with contextlib.suppress(DivergedError):
                    scored += [] if means is None else [(own, means | own.validate())]
            seconds = time.perf_counter() - started
            for own, metrics in scored:
                own.end_epoch(metrics, seconds)
                own.copy_checkpoint()()
            if not (left := [own for own, _ in scored]):
                return
            yield left


def gain(config: RunConfig, dataset: Dataset, trials: int) -> float:
    """Return how many times as fast so many trials are in lock step, from a few steps each way.

    It is 0 if the method cannot be batched, or if its losses then differ.
    """
    with torch.random.fork_rng([]):
        alone = Training(config, dataset, None, None, "never", _CPU)
        if not is_small(alone.method):
            return 0
        group = [Training(config, dataset, None, None, "never", _CPU) for _ in range(trials)]
        epoch = config.epochs - 1

        def one(batches: int) -> list[Any]:
            alone.stepper.start_epoch(epoch)
            parts = stage_batches(alone.stepper, alone.loader, config, epoch)[:batches]
            learn_batches(alone.method.train(), alone.stepper, alone.loader, parts)
            return [alone.stepper.finish_epoch()]

        def timed(train: Callable[[int], list[Any]]) -> tuple[dict[str, float], float]:
            """Return the first step's losses, and the time of further steps without the set-up."""
            found, seconds = train(1)[0], []
            for batches in (1, 1 + _TIMED_STEPS):
                started = time.thread_time()
                train(batches)
                seconds.append(time.thread_time() - started)
            return found, seconds[1] - seconds[0]

        try:
            with threads_for(alone.method, 1):
                ours, together = timed(lambda batches: _train_epoch(group, epoch, batches))
                theirs, apart = timed(one)
            is_close = np.allclose([ours[name] for name in theirs], [*theirs.values()], 1e-3, 1e-4)
            if ours.keys() != theirs.keys() or not is_close:
                return 0
        except Exception:  # Each op that `vmap` lacks has an error of its own.
            return 0
    return trials * apart / max(together, apart, 1e-9)


def _train_epoch(
    trainings: Sequence[Training], epoch: int, batches: int | None = None
) -> list[dict[str, float] | None]:
    """Return each run's logged means, or None if it diverged. An error changes no run."""
    configs, loader = [own.config for own in trainings], trainings[0].loader
    for own in trainings:
        own.stepper.start_epoch(epoch)
    shared = {n: per_trial([getattr(c.method, n) for c in configs]) for n in _numbers(configs[0])}
    method = configs[0].method.model_copy(update=shared)
    template = dataclasses.replace(configs[0], method=method).build(trainings[0].data).train()
    each = [dict([*t.method.named_parameters(), *t.method.named_buffers()]) for t in trainings]
    saved = template.state_dict().keys()
    stacked = {
        name: torch.stack([own[name].detach() for own in each]).requires_grad_(first.requires_grad)
        for name, first in each[0].items()
        if name in saved
    }
    stepper = Together(trainings, stacked)
    stepper.start_epoch(epoch)
    parts = stage_batches(stepper, loader, configs[0], epoch)[:batches]
    running = _Running(template, lambda: learn_batches(template, stepper, loader, parts))

    def one_trial(weights: dict[str, Tensor], number: Tensor) -> dict[str, Tensor]:
        token = current_trial.set((number, configs[0].train.dtype))
        try:
            inner = {f"method.{name}": weight for name, weight in weights.items()}
            torch.func.functional_call(running, inner)
        finally:
            current_trial.reset(token)
        return stepper.means() | {"": number}  # `vmap` needs at least one result

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")  # a loop, for a rare op
        means = torch.vmap(one_trial, randomness="same")(stacked, torch.arange(len(trainings)))
    with torch.no_grad():
        for number, tensors in enumerate(each):
            for name, weights in stacked.items():
                tensors[name].copy_(weights[number])
    stepper.hand_back()
    found = [{name: float(own[n]) for name, own in means.items() if name} for n in means[""]]
    return [
        own if is_finite and all(map(math.isfinite, own.values())) else None
        for own, is_finite in zip(found, stepper.are_finite, strict=True)
    ]


class _Running(nn.Module):
    """`functional_call` swaps weights only for the length of a `forward`."""

    def __init__(self, method: Method, work: Callable[[], None]) -> None:
        super().__init__()
        self.method, self._work = method, work

    def forward(self) -> None:
        self._work()
