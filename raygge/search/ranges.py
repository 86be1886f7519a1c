"""The values that one setting may take in a search."""

import json
import math
from collections.abc import Sequence
from typing import Any, Self

import optuna
from optuna import distributions
from pydantic import (
    Field,
    FiniteFloat,
    TypeAdapter,
    ValidationInfo,
    field_validator,
    model_validator,
)

from raygge.config import Spec, flatten, same_value

_BOUNDS = TypeAdapter(tuple[FiniteFloat, FiniteFloat])


class Range(Spec):
    """One entry under `params`. It has exactly one of `log`, `uniform`, `int` and `choice`."""

    log: tuple[float, float] | bool | None = None
    """The bounds, or beside `int`, whether its whole numbers are uniform in the logarithm."""
    uniform: tuple[float, float] | None = None
    integers: tuple[int, int] | None = Field(None, alias="int")
    choice: list[Any] | None = None
    when: dict[str, list[Any]] = Field(default_factory=dict)
    """The setting is searched only while each of these has one of the listed values."""

    @field_validator("log", "uniform", "integers", mode="before")
    @classmethod
    def _two_bounds(cls, value: Any, field: ValidationInfo) -> Any:
        if field.field_name == "log" and isinstance(value, bool):
            return value or None
        if value is not None and not (isinstance(value, list | tuple) and len(value) == 2):
            raise ValueError("should be [lowest, highest]")
        if field.field_name == "log" and value is not None:
            return _BOUNDS.validate_python(value)  # so that an error names no member of the union
        return value

    @field_validator("when", mode="before")
    @classmethod
    def _as_lists(cls, value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        return {path: v if isinstance(v, list) else [v] for path, v in flatten(value).items()}

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.log is True and not self.integers:
            raise ValueError("`log: true` goes beside `int`; otherwise write log: [low, high]")
        kinds = (None if self.log is True else self.log, self.uniform, self.integers, self.choice)
        if sum(kind is not None for kind in kinds) != 1:
            raise ValueError("give exactly one of log, uniform, int and choice")
        if self.choice is not None:
            if not self.choice:
                raise ValueError("the list of choices is empty")
            if len({json.dumps(value) for value in self.choice}) < len(self.choice):
                raise ValueError("a choice is repeated")
        elif self.bounds[0] > self.bounds[1]:
            raise ValueError(f"the range {list(self.bounds)} is empty: put the lowest value first")
        elif self.log and self.bounds[0] <= 0:
            raise ValueError("a log range must start above 0; use `uniform` to include 0")
        return self

    @property
    def bounds(self) -> tuple[float, float]:
        bounds = self.integers or self.uniform or self.log
        assert isinstance(bounds, tuple)
        return bounds

    @property
    def values(self) -> Sequence[Any] | None:
        """Every value, or None if there is no end to them."""
        if self.integers:
            return range(self.integers[0], self.integers[1] + 1)
        if self.choice:
            return self.choice
        low, high = self.bounds
        return [low] if low == high else None

    @property
    def probes(self) -> list[Any]:
        """Values that are all valid if the whole range is."""
        if self.choice:
            return self.choice
        low, high = self.bounds
        # The fraction exposes a continuous range on a whole-number setting.
        return [low, high] if self.integers else [low, high, low + (high - low) / math.pi]

    def among(self, wanted: list[Any]) -> list[Any]:
        """Return the range's values that are among those that a condition lists."""
        if self.choice:
            return [x for x in self.choice if any(same_value(x, value) for value in wanted)]
        return [value for value in wanted if value in (self.values or ())]

    def nearest(self, value: Any) -> Any:
        if self.choice:
            if value in self.choice:
                return self.choice[self.choice.index(value)]
            numbers = all(isinstance(x, int | float) for x in [value, *self.choice])
            return min(self.choice, key=lambda x: abs(x - value)) if numbers else self.choice[0]
        low, high = self.bounds
        value = min(max(value, low), high) if isinstance(value, int | float) else low
        return round(value) if self.integers else float(value)

    def distribution(self) -> distributions.BaseDistribution:
        if self.choice:
            return distributions.CategoricalDistribution([self.encode(x) for x in self.choice])
        if self.integers:
            return distributions.IntDistribution(*self.integers, log=bool(self.log))
        return distributions.FloatDistribution(*self.bounds, log=bool(self.log))

    def suggest(self, trial: optuna.Trial, path: str) -> Any:
        if self.choice:
            return self.decode(
                trial.suggest_categorical(path, [self.encode(x) for x in self.choice])
            )
        if self.integers:
            return trial.suggest_int(path, *self.integers, log=bool(self.log))
        return trial.suggest_float(path, *self.bounds, log=bool(self.log))

    def encode(self, value: Any) -> Any:
        """Optuna stores only single values, so a list becomes its JSON text."""
        return json.dumps(value) if isinstance(value, list | dict) else value

    def decode(self, stored: Any) -> Any:
        return next((x for x in self.choice or () if self.encode(x) == stored), stored)
