"""The YAML form of a search space. docs/sweeps.md describes it for users.

A Weights & Biases sweep that is given as a space is refused, and shown translated.
"""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import Field, field_validator

from raygge.config import Settings, Spec, flatten, validate
from raygge.errors import InputError, unknown
from raygge.files import check_format
from raygge.migrations.files import without_lock_step
from raygge.search.ranges import Range
from raygge.training.presets import PRESETS
from raygge.yaml_files import dump_yaml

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


_SWEEP_KEYS = {"program", "method", "metric", "command", "early_terminate", "run_cap"}
_SAMPLERS = {"bayes": "tpe", "random": "random", "grid": "grid"}


def refuse_other_sweepers(content: dict[str, Any]) -> None:
    """Raise an error that holds the same search as a space, if `content` is a W&B sweep."""
    if not (isinstance(content.get("parameters"), dict) and content.keys() & _SWEEP_KEYS):
        return
    base, params, remarks = {}, {}, []
    for path, spec in _parameters(content["parameters"]):
        if "value" in spec:
            base[path] = spec["value"]
        elif found := _range_of_sweeper(spec):
            params[path] = found
            if spec.keys() & {"q", "probabilities"}:
                remarks.append(f"{path} loses its `q` or `probabilities`, which no range has.")
        else:
            remarks.append(f"{path} is left out, since no range is like it. Add one by hand.")
    search = {"sampler": _SAMPLERS.get(str(content.get("method")), "tpe")}
    if "run_cap" in content:
        search["trials"] = content["run_cap"]
    if "early_terminate" in content:
        search["pruner"] = "hyperband"
    if "method.name" not in base | params:
        remarks.append("Name the method under `base`, or with --set method.name=NAME.")
    if isinstance(metric := content.get("metric"), dict) and "name" in metric:
        remarks.append(f"The metric is a flag, as in --objective {metric['name']}.")
    space = {"base": base, "params": params, "search": search}
    raise InputError(
        "this is a Weights & Biases (W&B) sweep. Save the same search as a space:\n\n"
        + dump_yaml({name: section for name, section in space.items() if section})
        + "".join(f"# {remark}\n" for remark in remarks)
    )


def _parameters(parameters: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, spec in parameters.items():
        if not isinstance(spec, dict):
            yield f"{prefix}{name}", {"values" if isinstance(spec, list) else "value": spec}
        elif isinstance(spec.get("parameters"), dict):
            yield from _parameters(spec["parameters"], f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", spec


def _range_of_sweeper(spec: dict[str, Any]) -> dict[str, Any] | None:
    if "values" in spec:
        return {"choice": spec["values"]}
    bounds: list[Any] = [spec.get("min"), spec.get("max")]
    if not all(isinstance(bound, int | float) for bound in bounds):
        return None
    # Where no distribution is named, W&B goes by the type of the bounds.
    usual = "int_uniform" if all(isinstance(bound, int) for bound in bounds) else "uniform"
    name = str(spec.get("distribution", usual)).removeprefix("q_")
    if name == "log_uniform" and max(bounds) < 700:  # its bounds are natural logarithms
        return {"log": [float(f"{math.exp(bound):.6g}") for bound in bounds]}
    # W&B rounds to a multiple of `q`, which is 1 by default.
    is_rounded = str(spec.get("distribution")).startswith("q_")
    if is_rounded and all(isinstance(x, int) for x in (*bounds, spec.get("q", 1))):
        if name == "log_uniform_values":
            return {"int": bounds, "log": True}
        if name == "uniform":
            return {"int": bounds}
    kind = {"int_uniform": "int", "uniform": "uniform", "log_uniform_values": "log"}.get(name)
    return {kind: bounds} if kind else None
