"""A setting that differs between trials in lock step, and still behaves as one number."""

import operator
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

import torch
from torch import Tensor

current_trial: ContextVar[tuple[Tensor, torch.dtype]] = ContextVar("current_trial")
"""Inside `torch.vmap`, this is each trial's own number, and the type of the run's tensors."""


class TrialsDisagreeError(Exception):
    """The code needs one plain value, where each trial has its own."""


def _arithmetic(operation: Callable[[Any, Any], Any], flipped: bool = False) -> Callable[..., Any]:
    def apply(self: "PerTrial", other: Any) -> Any:
        pair: tuple[Any, Any]
        if isinstance(other, Tensor):
            pair = (other, self.tensor()) if flipped else (self.tensor(), other)
            return operation(*pair)
        theirs = other.values if isinstance(other, PerTrial) else [other] * len(self.values)
        pair = (theirs, self.values) if flipped else (self.values, theirs)
        return per_trial([*map(operation, *pair)])

    return apply


class PerTrial:
    """Sums with other numbers are done in Python, as one trial does them. Torch gets a tensor."""

    def __init__(self, values: Sequence[Any]) -> None:
        self.values = values
        self._tensor: Tensor | None = None

    def tensor(self) -> Tensor:
        if (found := current_trial.get(None)) is None:
            raise TrialsDisagreeError
        if self._tensor is None:
            self._tensor = torch.tensor(self.values, dtype=found[1])[found[0]]
        return self._tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, given: Any = (), named: Any = None
    ) -> Any:
        def plain(value: Any) -> Any:
            return value.tensor() if isinstance(value, PerTrial) else value

        return function(*map(plain, given), **{k: plain(v) for k, v in (named or {}).items()})

    def __bool__(self) -> bool:
        if any(self.values) != all(self.values):
            raise TrialsDisagreeError
        return bool(self.values[0])

    def __neg__(self) -> Any:
        return per_trial([-value for value in self.values])

    def __abs__(self) -> Any:
        return per_trial([*map(abs, self.values)])

    __add__, __radd__ = _arithmetic(operator.add), _arithmetic(operator.add, True)
    __sub__, __rsub__ = _arithmetic(operator.sub), _arithmetic(operator.sub, True)
    __mul__, __rmul__ = _arithmetic(operator.mul), _arithmetic(operator.mul, True)
    __pow__, __rpow__ = _arithmetic(operator.pow), _arithmetic(operator.pow, True)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv), _arithmetic(operator.truediv, True)
    __floordiv__ = _arithmetic(operator.floordiv)
    __rfloordiv__ = _arithmetic(operator.floordiv, True)
    __lt__, __le__ = _arithmetic(operator.lt), _arithmetic(operator.le)
    __gt__, __ge__ = _arithmetic(operator.gt), _arithmetic(operator.ge)
    __eq__, __ne__ = _arithmetic(operator.eq), _arithmetic(operator.ne)


def per_trial(values: Sequence[Any]) -> Any:
    """Return the one value if all trials have it."""
    return values[0] if all(value == values[0] for value in values) else PerTrial(values)
