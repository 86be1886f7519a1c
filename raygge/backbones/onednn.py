"""Sends large float32 linear layers to oneDNN, which uses AVX-512 on AMD's CPUs too."""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

_FEWEST_ROWS = 256
_FEWEST_WEIGHTS = 2**18
"""Below these sizes, the copies to oneDNN's layout and back cost more than is gained."""


class ThroughOneDnn(TorchFunctionMode):
    """What is computed in this block has no second derivative."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, given: Any = (), named: Any = None
    ) -> Any:
        if function is F.linear and not named and _gains(*given[:2]):
            return F.linear(given[0].to_mkldnn(), *given[1:]).to_dense()
        return function(*given, **named or {})


def _gains(x: Tensor, weight: Tensor) -> bool:
    is_large = x.shape[:-1].numel() >= _FEWEST_ROWS and weight.numel() >= _FEWEST_WEIGHTS
    return is_large and x.is_cpu and x.dtype == torch.float32
