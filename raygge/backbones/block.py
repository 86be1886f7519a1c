"""BLOCK fusion: Ben-younes et al. (AAAI 2019).

Two vectors are projected and cut into chunks, and each pair of chunks meets in a bilinear map of
low rank:

    chunk = unit(signed_sqrt(sum_rank Lin(first chunk) * Lin(second chunk)))
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Chunks(nn.Module):
    """One side of BLOCK: from (B, in_features) to (B, chunks, rank, n)."""

    def __init__(self, in_features: int, width: int, chunks: int, rank: int) -> None:
        super().__init__()
        self.size = width // chunks
        self.projection = nn.Linear(in_features, width)
        self.chunks = nn.ModuleList(nn.Linear(self.size, self.size * rank) for _ in range(chunks))

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(self.chunks, self.projection(x).split(self.size, 1), strict=True)
        return torch.stack([layer(part) for layer, part in parts], 1).unflatten(2, (-1, self.size))


def block(first: Tensor, second: Tensor) -> Tensor:
    """Return the fusion (B, width) of what two `Chunks` gave."""
    return F.normalize(_signed_root((first * second).sum(2)), dim=2).flatten(1)


def _signed_root(x: Tensor) -> Tensor:
    # The root's gradient is infinite at 0. This one's is 0 there.
    return x.sign() * x.abs().where(x != 0, 1).sqrt()
