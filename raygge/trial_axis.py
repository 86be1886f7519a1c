"""Lets code that runs under `torch.vmap`, as trials in lock step do, see all trials at once."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def is_batched(tensor: Tensor) -> bool:
    return torch.func.debug_unwrap(tensor) is not tensor


def on_all_trials(function: Callable[..., Tensor | None], *tensors: Tensor) -> Tensor:
    """Call `function` outside `vmap`, where autograd can run, with the trial as each first axis.

    At least one of `tensors` must be batched. Any result must have the trial as its first axis too.
    """
    return _Outside.apply(function, *tensors)


class _Outside(torch.autograd.Function):
    """A function's own rule for `vmap` is the public way to reach the tensors beneath it."""

    @staticmethod
    def forward(*given: Any) -> Tensor:
        raise RuntimeError("no tensor is batched")

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, output: Any) -> None:
        pass

    @staticmethod
    def vmap(info: Any, axes: Any, function: Callable[..., Any], *tensors: Tensor) -> Any:
        found = function(
            *(
                x.expand(info.batch_size, *x.shape) if axis is None else x.movedim(axis, 0)
                for x, axis in zip(tensors, axes[1:], strict=True)
            )
        )
        return (torch.zeros(()), None) if found is None else (found, 0)
