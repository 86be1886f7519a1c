"""The loop's side of `methods.EpochPlan`."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from raygge import distributed
from raygge.data.batch import Batch
from raygge.data.loading import Loader
from raygge.errors import InputError
from raygge.methods import Method
from raygge.training.step import Stepper


def plan_epoch(method: Method, stepper: Stepper, loader: Loader) -> np.ndarray | None:
    """Let the method prepare the epoch that has begun, and return any sampling weights."""
    plan = _Plan(method, stepper, loader)
    with stepper.same_on_every_worker():
        method.plan_epoch(plan)
    return plan.weights


class _Plan:
    def __init__(self, method: Method, stepper: Stepper, loader: Loader) -> None:
        self.stage, self.epoch, self.epochs = stepper.stage, stepper.epoch, stepper.epochs
        self.weights: np.ndarray | None = None
        self._method, self._loader, self._stepper = method, loader, stepper

    @torch.no_grad()
    def over_train(self, measure: Callable[[Batch], Tensor]) -> Tensor:
        size, batch_size = len(self._loader.split), self._stepper.batch_size
        rows = np.arange(size)[distributed.shard(size)]
        modes = {module: module.training for module in self._method.modules()}
        self._method.eval()
        found = []
        # The workers may have unequal numbers of batches, so their draws must leave no trace.
        with self._stepper.same_on_every_worker():
            for batch in self._loader.batches(
                np.split(rows, range(batch_size, len(rows), batch_size))
            ):
                found.append(measure(batch))
                if getattr(found[-1], "shape", ())[:1] != (len(batch.labels),):
                    raise InputError("over_train needs a tensor with one row for each question.")
        for module, mode in modes.items():
            module.training = mode
        values = torch.cat(found)
        wide = values.long() if values.dtype == torch.bool else values  # Truth values have no sum.
        return distributed.gather(wide, size).to(values.dtype)

    def sample_by(self, weights: Tensor) -> None:
        given, size = torch.as_tensor(weights).detach().cpu().double(), len(self._loader.split)
        if given.shape != (size,):
            raise InputError(
                f"sample_by needs one weight for each of the {size:,} training questions, and got "
                f"the shape {tuple(given.shape)}."
            )
        if not (given.isfinite().all() and given.min() >= 0 and given.sum() > 0):
            raise InputError("sample_by needs finite weights from 0, and at least one above 0.")
        self.weights = given.numpy().copy()
