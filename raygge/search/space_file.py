"""The YAML form of a search space. docs/sweeps.md describes it for users."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from raygge.config import Settings, Spec, flatten, validate
from raygge.errors import InputError, unknown
from raygge.files import check_format
from raygge.migrations.space import without_lock_step
from raygge.search.other_sweepers import refuse_other_sweepers
from raygge.search.ranges import Range
from raygge.training.presets import PRESETS

FORMAT_VERSION = 1
_GENERATED = "generated"  # a block that follows `small` on the built-in data


class SearchConfig(Spec):
    trials: int = Field(20, ge=1)
    """How many trials to run when `--trials` is not given."""
    sampler: Literal["tpe", "gp", "random", "grid"] = "tpe"
    """How settings are chosen. `gp` is for spaces that have only numbers."""
    startup_trials: int = Field(5, ge=1)
    """Trials that must end before the sampler stops drawing at random, and the median prunes."""
    pruner: Literal["none", "median", "successive_halving", "hyperband", "asha"] = "none"
    """How weak trials are stopped early. `asha` pauses them, and resumes the best."""
    grace_epochs: int = Field(1, ge=1)
    """Epochs that every trial trains before it can be pruned."""

    @property
    def learns(self) -> bool:
        """Whether later draws depend on earlier results."""
        return self.sampler in ("tpe", "gp")


class _Layer(Spec):
    base: dict[Any, Any] = Field(default_factory=dict)
    params: dict[Any, Any] = Field(default_factory=dict)
    inference: dict[Any, Any] = Field(default_factory=dict)
    search: dict[Any, Any] = Field(default_factory=dict)
    enqueue: list[dict[Any, Any]] | None = None

    @field_validator("base", "params", "inference", "search", mode="before")
    @classmethod
    def _empty_section(cls, value: Any) -> Any:
        return {} if value is None else value


class _File(_Layer):
    format_version: int = FORMAT_VERSION
    presets: dict[str, dict[Any, Any]] = Field(default_factory=dict)


class Sections(NamedTuple):
    base: Settings
    ranges: dict[str, Range]
    inference: dict[str, list[Any]]
    search: SearchConfig
    enqueue: list[Settings]


def parse_space(content: dict[str, Any], presets: Sequence[str], generated: bool) -> Sections:
    """Return what applies under `presets`, on real or on `generated` data."""
    content = lower_keys(content)
    refuse_other_sweepers(content)
    check_format("the space", content.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    file = validate(_File, content)
    blocks = {}
    for name, block in lower_keys(file.presets).items():
        if name not in (known := (*PRESETS, _GENERATED)):
            raise unknown("preset", name, known)
        blocks[name] = validate(_Layer, lower_keys(block), f"presets.{name}")

    layers: list[_Layer] = [file]
    for name in presets:
        if name == "paper":  # undoes the presets before it, as it does for settings
            del layers[1:]
        names = (name, _GENERATED) if name == "small" and generated else (name,)
        layers += [blocks[own] for own in names if own in blocks]
    base: Settings = {}
    params: dict[str, Any] = {}
    inference: dict[str, Any] = {}
    search: dict[str, Any] = {}
    enqueue: list[Settings] = []
    for layer in layers:
        enqueue = enqueue if layer.enqueue is None else [*map(flatten, layer.enqueue)]
        base |= flatten(layer.base)
        params |= lower_keys(layer.params)
        inference |= flatten(layer.inference)
        search |= without_lock_step(lower_keys(layer.search))
    ranges = {path: _range(path, value) for path, value in params.items() if value is not None}
    grid = {path: _values(path, value) for path, value in inference.items() if value is not None}
    return Sections(base, ranges, grid, validate(SearchConfig, search, "search"), enqueue)


def _values(path: str, value: Any) -> list[Any]:
    if not isinstance(value, list) or not value:
        raise InputError(f"inference.{path} = {value!r}: list the values to try, such as [0, 0.5].")
    return value


def _range(path: str, value: Any) -> Range:
    if not isinstance(value, dict):
        raise InputError(
            f"params.{path} = {value!r}: write a range, such as {{choice: [a, b]}} or "
            "{log: [1e-4, 1e-2]}. Fixed values go under `base`."
        )
    value = lower_keys(value)
    kinds = [field.alias or name for name, field in Range.model_fields.items()]
    for key in value:
        if key not in kinds:
            raise InputError(f"params.{path}: {unknown('kind of range', key, kinds)}")
    return validate(Range, value, f"params.{path}")


def lower_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    lowered = {str(key).strip().lower(): value for key, value in mapping.items()}
    if len(lowered) < len(mapping):
        raise InputError(f"a key is repeated, in another letter case, among {list(mapping)}.")
    return lowered
