"""The loop's side of `methods.Step`: optimisers, random draws and logged values.

There is no DistributedDataParallel, which fails when an update leaves weights unused and silently
stops synchronising when its `forward` is bypassed. `update` sums the gradients itself.
"""

import contextlib
import math
import random
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from raygge import distributed
from raygge.errors import DivergedError, InputError, unknown
from raygge.methods import Method
from raygge.methods.base import checked_stages
from raygge.training import devices
from raygge.training.config import TrainConfig
from raygge.training.optimizers import Optimizer, own_rates


@dataclass
class _Pending:
    """The gradients of one `update` in a method's step, summed over the batches so far."""

    gradients: dict[nn.Parameter, Tensor] = field(default_factory=dict)
    questions: int = 0


def _has_graphs(device: torch.device) -> bool:
    return device.type == "cuda"


class Stepper:
    stage: str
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
        self._plan = [(stage, own, n) for stage, own in stages for n in range(own.epochs)]
        self._groups = method.groups()
        self._weights = {
            name: [weight for weight in group.module.parameters() if weight.requires_grad]
            for name, group in self._groups.items()
        }
        every = [id(weight) for weights in self._weights.values() for weight in weights]
        if len(every) != len(set(every)):
            raise InputError(f"the groups of {type(method).__name__} share weights.")
        rates = own_rates(method)
        self._by_stage = {
            stage.name: {
                name: Optimizer(own, weights, group.learning_rate, rates, self.is_capturable)
                for name, group in self._groups.items()
                if (weights := self._weights[name])
            }
            for stage, own in stages
        }
        # Every stage's, by the names that checkpoints use: the last stage's are the groups' own.
        self.optimizers = {
            name if stage == stages[-1][0].name else f"{stage}/{name}": optimizer
            for stage, optimizers in self._by_stage.items()
            for name, optimizer in optimizers.items()
        }

    def start_epoch(self, epoch: int) -> None:
        """Begin `epoch`, counted over all stages."""
        stage, self._train, self.epoch = self._plan[epoch]
        self.stage, self.hinted_only, self._run_epoch = stage.name, stage.hinted_only, epoch
        self.epochs, self.batch_size = self._train.epochs, self._train.batch_size
        self._current = self._by_stage[stage.name]
        for optimizer in self.optimizers.values():
            if optimizer not in self._current.values():
                optimizer.state.clear()  # so that checkpoints do not carry a finished stage
        # Reseeded from (seed, epoch), so that a resumed run needs no saved random state.
        shared, *own = np.random.SeedSequence([self._seed, epoch]).generate_state(
            2 + distributed.rank()
        )
        torch.manual_seed(int(own[-1]))  # dropout differs between workers
        self._shared = int(shared)
        self._are_finite: dict[tuple[str, ...], Tensor] = {}
        self._pending: dict[tuple[int, tuple[str, ...], bool], _Pending] = {}
        self.shared_rng = random.Random(int(shared))
        self.noise = torch.Generator(self._device).manual_seed(int(shared))
        self._logged: defaultdict[str, list[tuple[Tensor | float, int]]] = defaultdict(list)

    @contextlib.contextmanager
    def same_on_every_worker(self) -> Iterator[None]:
        """Give torch's draws a seed that all workers share, and then go on as before."""
        with torch.random.fork_rng([self._device] if self._device.type == "cuda" else []):
            torch.manual_seed(self._shared + 1)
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
        window, place = divmod(index, accumulate := self._train.accumulate)
        self._updates, self._ends_window = 0, place + 1 == accumulate or index + 1 == batches
        if place:
            return
        self._flush()
        windows = math.ceil(batches / accumulate)
        done = (self.epoch + window / windows) / self.epochs
        factor = self._train.rate_factor(done, 1 / windows / self.epochs)
        for optimizer in self._current.values():
            optimizer.set_rates(factor)

    def _weights_of(self, groups: Sequence[str]) -> list[nn.Parameter]:
        for name in groups:
            if name not in self._groups:
                raise unknown("group", name, self._groups)
        return [weight for name in groups for weight in self._weights[name]]

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        weights = self._weights_of(groups)
        # Each worker's mean counts for its share of the batch, so uneven shards add up exactly.
        share = (self._rows.stop - self._rows.start) / self._size
        (loss * share).backward(inputs=weights)
        if self._train.accumulate == 1:
            return self._apply(groups, clip_apart)
        # A step's first update joins the first of the other steps, its second their second.
        key, self._updates = (self._updates, groups, clip_apart), self._updates + 1
        pending = self._pending.setdefault(key, _Pending())
        pending.questions += self._size
        for weight in weights:
            if weight.grad is not None:
                total = pending.gradients.setdefault(weight, torch.zeros_like(weight))
                total.add_(weight.grad, alpha=self._size)
                weight.grad = None
        if self._ends_window:
            self._release(key)

    def _release(self, key: tuple[int, tuple[str, ...], bool]) -> None:
        pending = self._pending.pop(key)
        for weight, total in pending.gradients.items():
            weight.grad = total.div_(pending.questions)
        self._apply(*key[1:])

    def _flush(self) -> None:
        """Take the updates that the last batch of a window did not repeat."""
        for key in [*self._pending]:
            self._release(key)

    def _apply(self, groups: tuple[str, ...], clip_apart: bool) -> None:
        # Weights that the loss does not reach keep a gradient of None, and do not move.
        reached = {
            name: weights
            for name in groups
            if (weights := [weight for weight in self._weights[name] if weight.grad is not None])
        }
        if not reached:
            return
        gradients = {
            name: [w.grad for w in ws if w.grad is not None] for name, ws in reached.items()
        }
        distributed.sum_in_place([g for group in gradients.values() for g in group])
        norms = {name: nn.utils.get_total_norm(g) for name, g in gradients.items()}
        # After the sum every worker holds the same gradients, so all stop together.
        self._check_finite(torch.stack(list(norms.values())), groups)

        for name, limit, norm in self._clipping(norms, clip_apart):
            nn.utils.clip_grads_with_norm_(reached[name], limit, norm)
        for name, weights in reached.items():
            self._current[name].step()
            for weight in weights:
                weight.grad = None

    def _clipping(
        self, norms: Mapping[str, Tensor], clip_apart: bool
    ) -> Iterator[tuple[str, float, Tensor]]:
        """Yield each group that is clipped, with the limit and the norm that is held to it."""
        clipped = [name for name in norms if self._groups[name].clip]
        if (limit := self._train.grad_clip_norm) is not None and clipped:
            together = torch.stack([norms[name] for name in clipped]).norm(dim=0)
            for name in clipped:
                yield name, limit, norms[name] if clip_apart else together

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
        """Each logged value's mean over the epoch's questions. Only now does it leave the GPU."""
        self._flush()
        self._stop_if_diverged()
        means = self._means()
        for name, mean in means.items():
            if not mean.isfinite():
                raise self._diverged(name.removeprefix("train/"))
        return {name: float(mean) for name, mean in means.items()}

    def _means(self) -> dict[str, Tensor]:
        means = {}
        for name, entries in self._logged.items():
            values = torch.stack(
                [
                    torch.as_tensor(value, dtype=torch.float64, device=self._device)
                    for value, _ in entries
                ]
            )
            rows = torch.tensor([n for _, n in entries], dtype=values.dtype, device=self._device)
            total, count = distributed.all_sum(torch.stack([values @ rows, rows.sum()]))
            means[f"train/{name}"] = total / count
        return means

    def _diverged(self, what: str, at_once: bool = False) -> DivergedError:
        """`at_once` says that the step which is under way is the one that diverged."""
        when = f"epoch {self._run_epoch + 1}"
        if at_once:
            when += f", step {self.batch_index + 1}"
        advice = "Try a lower learning rate or smaller loss weights."
        if at_once and self._run_epoch == self.batch_index == 0:
            advice = "That is the first step, so look for a log or a division of 0 in the loss."
        return DivergedError(f"training diverged in {when}: {what} is not finite. {advice}")
