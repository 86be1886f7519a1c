"""Layers that several backbones share, and a route for large ones through oneDNN on a CPU."""

from collections.abc import Callable, Container
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode


class NormedLinear(nn.Linear):
    """A linear layer with weight norm over the whole matrix: one gain, not one for each row.

    Written out because torch's parametrisation costs more than a small layer's arithmetic.
    """

    def __init__(self, in_features: int, out_features: int, relu: bool = False) -> None:
        super().__init__(in_features, out_features)
        self.gain = nn.Parameter(self.weight.detach().norm())
        self.relu = relu

    def matrix(self) -> Tensor:
        return self.weight * (self.gain / self.weight.norm())

    def forward(self, x: Tensor) -> Tensor:
        # As rows: on more axes the result is a view, and autograd copies a view that is edited.
        y = F.linear(x.reshape(-1, self.in_features), self.matrix(), self.bias)
        return (y.relu_() if self.relu else y).view(*x.shape[:-1], self.out_features)


def fully_connected(in_features: int, out_features: int) -> NormedLinear:
    """Return the papers' FC: weight norm, then ReLU."""
    return NormedLinear(in_features, out_features, relu=True)


@torch.no_grad()
def kaiming_(module: nn.Module, kept: Container[nn.Module] = ()) -> None:
    """Give every linear layer that is not among `kept` Kaiming-normal weights and zero biases."""
    for layer in module.modules():
        if layer in kept:
            continue
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                layer.bias.zero_()
        if isinstance(layer, NormedLinear):
            layer.gain.copy_(layer.weight.norm())


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Return a softmax over the last axis without the masked entries, or zeros if none is left."""
    if mask is None:
        return scores.softmax(-1)
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


class Chunks(nn.Module):
    """One side of BLOCK fusion: Ben-younes et al. (AAAI 2019).

    It projects (B, in_features) and cuts the result into chunks, (B, chunks, rank, n).
    """

    def __init__(self, in_features: int, width: int, chunks: int, rank: int) -> None:
        super().__init__()
        self.size = width // chunks
        self.projection = nn.Linear(in_features, width)
        self.chunks = nn.ModuleList(nn.Linear(self.size, self.size * rank) for _ in range(chunks))

    def forward(self, x: Tensor) -> Tensor:
        parts = zip(self.chunks, self.projection(x).split(self.size, 1), strict=True)
        return torch.stack([layer(part) for layer, part in parts], 1).unflatten(2, (-1, self.size))


def block(first: Tensor, second: Tensor) -> Tensor:
    """Return the fusion (B, width) of what two `Chunks` gave, by a bilinear map of low rank:

    chunk = unit(signed_sqrt(sum_rank Lin(first chunk) * Lin(second chunk)))
    """
    return F.normalize(_signed_root((first * second).sum(2)), dim=2).flatten(1)


def _signed_root(x: Tensor) -> Tensor:
    # The root's gradient is infinite at 0. This one's is 0 there.
    return x.sign() * x.abs().where(x != 0, 1).sqrt()


_FEWEST_ROWS = 256
_FEWEST_WEIGHTS = 2**18
"""Below these sizes, the copies to oneDNN's layout and back cost more than is gained."""


class ThroughOneDnn(TorchFunctionMode):
    """Sends large linear layers through oneDNN. What is so computed has no second derivative."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Any = (), named: Any = None
    ) -> Any:
        if function is F.linear and not named and _is_worth_it(*given[:2]):
            return F.linear(given[0].to_mkldnn(), *given[1:]).to_dense()
        return function(*given, **named or {})


def _is_worth_it(x: Tensor, weight: Tensor) -> bool:
    is_large = x.shape[:-1].numel() >= _FEWEST_ROWS and weight.numel() >= _FEWEST_WEIGHTS
    return is_large and x.is_cpu and x.dtype == torch.float32
