"""The loop's side of `methods.Step`: optimisers, random draws and logged values.

There is no DistributedDataParallel, which fails when an update leaves weights unused and silently
stops synchronising when its `forward` is bypassed. `update` sums the gradients itself.
"""

import contextlib
import functools
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from raygge import distributed
from raygge.backbones import Backbone
from raygge.config import section
from raygge.errors import DivergedError, InputError, unknown
from raygge.methods import Method
from raygge.methods.base import checked_stages
from raygge.training import devices
from raygge.training.config import TrainConfig
from raygge.training.optimizers import Optimizer


class _Update(NamedTuple):
    """One call of `update` in a method's step."""

    number: int
    groups: tuple[str, ...]
    clip_apart: bool


@dataclass
class _Pending:
    """The gradients of one `_Update`, summed over the batches so far."""

    gradients: dict[nn.Parameter, Tensor] = field(default_factory=dict)
    questions: int = 0


def _has_graphs(device: torch.device) -> bool:
    """Tests replace this, to try a stand-in for CUDA graphs on a CPU."""
    return device.type == "cuda"


class Stepper:
    """Takes the updates that a method asks for. `methods.Step` documents what a method may use."""

    stage: str
    run_epoch: int
    """Counted from 0 over all stages, while `epoch` starts again in each."""
    epoch: int
    epochs: int
    batch_index: int
    progress: float
    shared_rng: random.Random
    batch_size: int
    hinted_only: bool

    def __init__(self, method: Method, train: TrainConfig, seed: int, device: torch.device) -> None:
        devices.prepare(device, train.precision)
        self._seed, self._device = seed, device
        is_plain = train.accumulate == 1 and distributed.world_size() == 1
        self.is_capturable = train.cuda_graph and is_plain and _has_graphs(device)
        stages = [(stage, train.during(stage)) for stage in checked_stages(method.config)]
        self._epochs = [(stage, own, n) for stage, own in stages for n in range(own.epochs)]
        self._groups = method.groups()
        self._weights = {
            name: [weight for weight in group.module.parameters() if weight.requires_grad]
            for name, group in self._groups.items()
        }
        every = [weight for weights in self._weights.values() for weight in weights]
        if len(every) != len(set(every)):
            raise InputError(f"the groups of {type(method).__name__} share weights.")
        self._own_rates: dict[nn.Parameter, float] = {}
        for module in method.modules():
            if isinstance(module, Backbone):
                self._own_rates |= module._own_rates()
        self._by_stage = {stage.name: self._new_optimizers(own) for stage, own in stages}
        # Every stage's, by the names that checkpoints use: the last stage's are the groups' own.
        self.optimizers = {
            name if stage == stages[-1][0].name else f"{stage}/{name}": optimizer
            for stage, optimizers in self._by_stage.items()
            for name, optimizer in optimizers.items()
        }

    def _new_optimizers(self, train: TrainConfig) -> dict[str, Optimizer]:
        """Return one for each group that has weights to train."""
        optimizers = {}
        for name, group in self._groups.items():
            rate = train.learning_rate if group.learning_rate is None else group.learning_rate
            rates = {weight: self._own_rates.get(weight, rate) for weight in self._weights[name]}
            if rates:
                optimizers[name] = Optimizer(train, rates, self.is_capturable)
        return optimizers

    def start_epoch(self, epoch: int) -> None:
        """Begin `epoch`, counted over all stages."""
        stage, self._train, self.epoch = self._epochs[epoch]
        self.stage, self.hinted_only, self.run_epoch = stage.name, stage.hinted_only, epoch
        self.epochs, self.batch_size = self._train.epochs, self._train.batch_size
        self._current = self._by_stage[stage.name]
        for optimizer in self.optimizers.values():
            if optimizer not in self._current.values():
                optimizer.state.clear()  # so that checkpoints do not carry a finished stage
        # Reseeded from (seed, epoch), so that a resumed run needs no saved random state.
        seeds = np.random.SeedSequence([self._seed, epoch]).generate_state(2 + distributed.rank())
        self._shared_seed = int(seeds[0])
        torch.manual_seed(int(seeds[-1]))  # Dropout differs between workers.
        self.shared_rng = random.Random(self._shared_seed)
        self.noise = torch.Generator(self._device).manual_seed(self._shared_seed)
        self._are_finite: dict[tuple[str, ...], Tensor] = {}
        self._pending: dict[_Update, _Pending] = {}
        self._logged: defaultdict[str, list[tuple[Tensor | float, int]]] = defaultdict(list)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state of every optimiser, by `GROUP.WEIGHT_NUMBER.STATE`."""
        return {
            f"{group}.{number}.{name}": value
            for group, optimizer in self.optimizers.items()
            for number, weight in enumerate(optimizer.weights)
            for name, value in optimizer.state.get(weight, {}).items()
        }

    def load_state_dict(self, saved: dict[str, Tensor]) -> None:
        for group, optimizer in self.optimizers.items():
            for number, weight in enumerate(optimizer.weights):
                if f"{group}.{number}.step" in saved:
                    optimizer.load(weight, section(saved, f"{group}.{number}"))

    @contextlib.contextmanager
    def same_on_every_worker(self) -> Iterator[None]:
        """Give torch's draws a seed that all workers share, and then go on as before."""
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(self._shared_seed + 1)
            yield

    def start_batch(self, index: int, batches: int, size: int) -> None:
        """Begin batch `index` of the epoch's `batches`, with `size` questions over all workers."""
        if size < (workers := distributed.world_size()):
            raise InputError(
                f"a batch of the stage {self.stage!r} has only {size} questions for {workers} "
                "workers. Change its batch size, or lower --workers."
            )
        self.batch_index = index
        self.progress = (self.epoch + index / batches) / self.epochs
        self._size, self._rows = size, distributed.shard(size)
        accumulate = self._train.accumulate
        window, place = divmod(index, accumulate)
        self._updates = 0
        self._ends_window = place + 1 == accumulate or index + 1 == batches
        if place > 0:  # The rates change only when a window of accumulated batches begins.
            return
        self._flush()
        windows = math.ceil(batches / accumulate)
        done = (self.epoch + window / windows) / self.epochs
        factor = self._train.rate_factor(done, 1 / windows / self.epochs)
        for optimizer in self._current.values():
            optimizer.set_rates(factor)

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        for name in groups:
            if name not in self._groups:
                raise unknown("group", name, self._groups)
        weights = [weight for name in groups for weight in self._weights[name]]
        # Each worker's mean counts for its share of the batch, so uneven shards add up exactly.
        share = (self._rows.stop - self._rows.start) / self._size
        (loss * share).backward(inputs=weights)
        if self._train.accumulate == 1:
            self._apply(groups, clip_apart)
            return
        # A step's first update joins the first of the other steps, its second their second.
        key = _Update(self._updates, groups, clip_apart)
        self._updates += 1
        pending = self._pending.setdefault(key, _Pending())
        pending.questions += self._size
        for weight in weights:
            if weight.grad is not None:
                total = pending.gradients.setdefault(weight, torch.zeros_like(weight))
                total.add_(weight.grad, alpha=self._size)
                weight.grad = None
        if self._ends_window:
            self._release(key)

    def _release(self, key: _Update) -> None:
        pending = self._pending.pop(key)
        for weight, total in pending.gradients.items():
            weight.grad = total.div_(pending.questions)
        self._apply(key.groups, key.clip_apart)

    def _flush(self) -> None:
        """Take the updates that the last batch of a window did not repeat."""
        for key in [*self._pending]:
            self._release(key)

    def _apply(self, groups: tuple[str, ...], clip_apart: bool) -> None:
        # Weights that the loss does not reach keep a gradient of None, and do not move.
        reached: dict[str, list[nn.Parameter]] = {}
        gradients: dict[str, list[Tensor]] = {}
        for name in dict.fromkeys(groups):
            for weight in self._weights[name]:
                if weight.grad is not None:
                    reached.setdefault(name, []).append(weight)
                    gradients.setdefault(name, []).append(weight.grad)
        if not reached:
            return
        distributed.sum_in_place([g for group in gradients.values() for g in group])
        norms = {name: nn.utils.get_total_norm(g) for name, g in gradients.items()}
        # After the sum every worker holds the same gradients, so all stop together.
        self._check_finite(torch.stack(list(norms.values())), groups)

        limit = self._train.grad_clip_norm
        clipped = [name for name in reached if self._groups[name].clip]
        if limit is not None and clipped:
            together = torch.stack([norms[name] for name in clipped]).norm(dim=0)
            for name in clipped:
                norm = norms[name] if clip_apart else together
                nn.utils.clip_grads_with_norm_(reached[name], limit, norm)
        for name, weights in reached.items():
            self._current[name].step()
            for weight in weights:
                weight.grad = None

    def _check_finite(self, norms: Tensor, groups: tuple[str, ...]) -> None:
        """Stop at once on a CPU. A GPU is asked at the epoch's end, before anything is saved."""
        is_finite = norms.isfinite().all()
        # In place, because a CUDA graph repeats no assignment.
        self._are_finite.setdefault(groups, is_finite).logical_and_(is_finite)
        if norms.is_cpu and not self.is_capturable:
            self._stop_if_diverged(at_once=True)

    def _stop_if_diverged(self, at_once: bool = False) -> None:
        while self._are_finite:
            groups, is_finite = self._are_finite.popitem()
            if not is_finite:
                raise self._diverged(f"the gradient of {' and '.join(groups)}", at_once)

    def gather(self, x: Tensor) -> Tensor:
        return distributed.gather(x, self._size)

    def randn(self, *shape: int) -> Tensor:
        return self._draw(torch.randn, shape)

    def rand(self, *shape: int) -> Tensor:
        return self._draw(torch.rand, shape)

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        # Every worker draws for the whole batch and keeps its own rows.
        return sampler(
            self._size, *shape, generator=self.noise, device=self._device, dtype=self._train.dtype
        )[self._rows]

    def log(self, **values: Tensor | float) -> None:
        rows = self._rows.stop - self._rows.start
        for name, value in values.items():
            self._logged[name].append(
                (value.detach() if isinstance(value, Tensor) else value, rows)
            )

    def finish_epoch(self) -> dict[str, float]:
        """Return each logged value's mean over the epoch. Only now does it leave the GPU."""
        self._flush()
        self._stop_if_diverged()
        float64 = functools.partial(torch.as_tensor, dtype=torch.float64, device=self._device)
        means = {}
        for name, entries in self._logged.items():
            values = torch.stack([float64(value) for value, _ in entries])
            rows = float64([count for _, count in entries])
            total, questions = distributed.all_sum(torch.stack([values @ rows, rows.sum()]))
            mean = float(total / questions)
            if not math.isfinite(mean):
                raise self._diverged(name)
            means[f"train/{name}"] = mean
        return means

    def _diverged(self, what: str, at_once: bool = False) -> DivergedError:
        """Return the error. With `at_once`, the step under way is the one that diverged."""
        when = f"epoch {self.run_epoch + 1}"
        if at_once:
            when += f", step {self.batch_index + 1}"
        advice = "Try a lower learning rate or smaller loss weights."
        if at_once and self.run_epoch == self.batch_index == 0:
            advice = "That is the first step, so look for a log or a division of 0 in the loss."
        return DivergedError(f"training diverged in {when}: {what} is not finite. {advice}")
