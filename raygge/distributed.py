"""Collectives for data parallelism. In a single process each one does nothing."""

from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

T = TypeVar("T")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if world_size() > 1 else 0


def shard(size: int) -> slice:
    """Return this rank's part of `size` rows. Parts are unpadded, and differ by one row at most."""
    return slice(size * rank() // world_size(), size * (rank() + 1) // world_size())


class _AllSum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        total = x.clone(memory_format=torch.contiguous_format)
        dist.all_reduce(total)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        # Every rank's loss depends on this rank's term.
        return all_sum(gradient)


def all_sum(x: Tensor) -> Tensor:
    """Return the sum over ranks. It is differentiable."""
    return _AllSum.apply(x) if world_size() > 1 else x


def gather(x: Tensor, size: int) -> Tensor:
    """Return all `size` rows, given this rank's `shard(size)` of them. It is differentiable."""
    if world_size() == 1:
        return x
    rows, rest = shard(size), x.shape[1:]
    return all_sum(
        torch.cat([x.new_zeros(rows.start, *rest), x, x.new_zeros(size - rows.stop, *rest)])
    )


def sum_in_place(tensors: list[Tensor]) -> None:
    """Sum each tensor over ranks, in one message."""
    if world_size() > 1:
        flat = torch.cat([tensor.flatten() for tensor in tensors])
        dist.all_reduce(flat)
        for tensor, total in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            tensor.copy_(total.view_as(tensor))


def from_first_rank(value: T) -> T:
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def moments(x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
    """Return the count, mean and biased variance of every rank's rows (N, D) in `mask`.

    They are differentiable.
    """

    def total(rows: Tensor) -> Tensor:
        # A product, since indexing by a mask would make the host wait for a GPU.
        return all_sum((rows if mask is None else rows * mask[:, None]).sum(0))

    count = all_sum(x.new_full((), len(x)) if mask is None else mask.sum(dtype=x.dtype))
    mean = total(x) / count
    return count, mean, total((x - mean).square()) / count
