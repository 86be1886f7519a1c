"""The loop's side of `methods.Step`: optimisers, random draws and logged values.

There is no DistributedDataParallel, which fails when an update leaves weights unused and silently
stops synchronising when its `forward` is bypassed. `update` sums the gradients itself.
"""

import random
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn

from raygge import distributed
from raygge.errors import DivergedError, InputError, unknown
from raygge.methods import Method
from raygge.methods.base import checked_stages
from raygge.training.config import TrainConfig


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
        self._seed, self._device = seed, device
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
        self._by_stage = {
            stage.name: {name: self._optimizer(own, w) for name, w in self._weights.items()}
            for stage, own in stages
        }
        # Every stage's, by the names that checkpoints use: the last stage's are the groups' own.
        self.optimizers = {
            name if stage == stages[-1][0].name else f"{stage}/{name}": optimizer
            for stage, optimizers in self._by_stage.items()
            for name, optimizer in optimizers.items()
        }

    def _optimizer(self, train: TrainConfig, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        if train.optimizer == "adam":
            return torch.optim.Adam(weights, fused=self._device.type in ("cpu", "cuda"))
        return torch.optim.Adamax(weights, foreach=True)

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
        self.shared_rng = random.Random(int(shared))
        self._noise = torch.Generator(self._device).manual_seed(int(shared))
        self._logged: defaultdict[str, list[tuple[Tensor | float, int]]] = defaultdict(list)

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
        factor = self._train.rate_factor(self.progress)
        for name, optimizer in self._current.items():
            rate = self._groups[name].learning_rate
            optimizer.param_groups[0]["lr"] = factor * (
                self._train.learning_rate if rate is None else rate
            )

    def update(self, loss: Tensor, *groups: str, clip_apart: bool = False) -> None:
        for name in groups:
            if name not in self._groups:
                raise unknown("group", name, self._groups)
        # Each worker's mean counts for its share of the batch, so uneven shards add up exactly.
        share = (self._rows.stop - self._rows.start) / self._size
        (loss * share).backward(inputs=[w for name in groups for w in self._weights[name]])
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

        clipped = [name for name in reached if self._groups[name].clip]
        if (limit := self._train.grad_clip_norm) is not None and clipped:
            together = torch.stack([norms[name] for name in clipped]).norm()
            for name in clipped:
                norm = norms[name] if clip_apart else together
                nn.utils.clip_grads_with_norm_(reached[name], limit, norm)
        for name, weights in reached.items():
            self._current[name].step()
            for weight in weights:
                weight.grad = None

    def _check_finite(self, norms: Tensor, groups: tuple[str, ...]) -> None:
        """The one point in a step at which the host waits for a GPU."""
        if not norms.isfinite().all():
            raise self._diverged(f"the gradient of {' and '.join(groups)}")

    def gather(self, x: Tensor) -> Tensor:
        return distributed.gather(x, self._size)

    def randn(self, *shape: int) -> Tensor:
        return self._draw(torch.randn, shape)

    def rand(self, *shape: int) -> Tensor:
        return self._draw(torch.rand, shape)

    def _draw(self, sampler: Callable[..., Tensor], shape: tuple[int, ...]) -> Tensor:
        # Every worker draws for the whole batch and keeps its own rows.
        return sampler(
            self._size, *shape, generator=self._noise, device=self._device, dtype=self._train.dtype
        )[self._rows]

    def log(self, **values: Tensor | float) -> None:
        rows = self._rows.stop - self._rows.start
        for name, value in values.items():
            self._logged[name].append(
                (value.detach() if isinstance(value, Tensor) else value, rows)
            )

    def finish_epoch(self) -> dict[str, float]:
        """Each logged value's mean over the epoch's questions. Only now does it leave the GPU."""
        means = {}
        for name, entries in self._logged.items():
            values = torch.stack(
                [
                    torch.as_tensor(value, dtype=torch.float64, device=self._device)
                    for value, _ in entries
                ]
            )
            rows = values.new_tensor([rows for _, rows in entries])
            total, count = distributed.all_sum(torch.stack([values @ rows, rows.sum()]))
            if not total.isfinite():
                raise self._diverged(name)
            means[f"train/{name}"] = float(total / count)
        return means

    def _diverged(self, what: str) -> DivergedError:
        return DivergedError(
            f"training diverged in epoch {self._run_epoch + 1}: {what} is not finite. "
            "Try a lower learning rate or smaller loss weights."
        )
