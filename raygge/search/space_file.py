"""Reads and checks the YAML file of a search space. docs/sweeps.md describes it for users."""

import contextlib
import graphlib
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from pydantic import Field, field_validator

from raygge import plugins
from raygge.config import (
    CLASS_PATHS,
    Settings,
    Spec,
    flatten,
    identify_classes,
    is_among,
    lower_keys,
    merged,
    validate,
)
from raygge.data.info import DataInfo
from raygge.errors import InputError, WholeNumberError, blaming, prefixed, reworded, unknown
from raygge.files import check_format, read_text
from raygge.methods import method_class
from raygge.migrations.files import without_lock_step
from raygge.results.experiment import Fixed, Search
from raygge.search.ranges import Range
from raygge.search.space import SearchConfig, Space
from raygge.search.wandb import refuse_wandb_sweep
from raygge.training.config import RunConfig
from raygge.training.presets import PRESETS
from raygge.yaml_files import read_yaml

FORMAT_VERSION = 1
_GENERATED = "generated"  # a block that follows `small` on the built-in data
_FILE_PATHS = ("backbone.text_encoder", "train.init_from")
_WHOLE_NUMBERS = (
    " Use `int` or `choice` for a whole number, or {int: [low, high], log: true} for a log scale."
)


class SpaceFile(Space):
    """The space in a file under today's defaults, with each range checked on a real config."""

    def __init__(
        self, file: Path, presets: Sequence[str], overrides: Settings, data: DataInfo
    ) -> None:
        self.file = file
        content = read_yaml(file)
        with blaming(file, overrides):
            base, ranges, inference, search, enqueue = parse_space(content, presets, data.generated)
            base = identify_classes(base, file.parent)
            ranges = {path: _identified(path, found, file.parent) for path, found in ranges.items()}
            # An override pins a searched setting.
            ranges = {path: found for path, found in ranges.items() if path not in overrides}
            inference = {path: found for path, found in inference.items() if path not in overrides}
            super().__init__(presets, data, base, overrides, _in_order(ranges), inference, search)
            self._check_ranges()
            self._check_inference()
            for number, given in enumerate(enqueue, 1):
                settings = identify_classes(given, file.parent)
                with prefixed(f"enqueue, entry {number}: "):
                    self._enqueue(settings)

    def select_epochs_by(self, metric: str) -> None:
        """Make `metric` that of `best_val`, if a trial may use that and no setting names one."""
        choice, path = "train.checkpoint_selection", "train.selection_metric"
        may_select = self._undrawn[choice] == "best_val" or choice in self.ranges
        if may_select and self._undrawn[path] is None:
            self.base[path] = self._undrawn[path] = metric

    def one_of_each_class(self) -> list[RunConfig]:
        """Return runs that between them use every method, backbone and outside file."""
        return self._probed([path for path in self.ranges if path in (*CLASS_PATHS, *_FILE_PATHS)])

    def to_record(self, **outputs: Any) -> Search:
        """Return the search of this space. `outputs` are the fields that say where it reports."""
        return Search(
            space=self.file.stem,
            text=read_text(self.file),
            base=self.base,
            overrides=self.overrides,
            params={
                path: found.model_dump(mode="json", by_alias=True, exclude_none=True)
                for path, found in self.ranges.items()
            },
            inference=self.inference,
            search=self.search.model_dump(),
            enqueue=self.enqueued,
            fixed=self._fixed_trials(),
            derived=self._derived(),
            **outputs,
        )

    def _fixed_trials(self) -> list[Fixed]:
        """Return a trial for each pair of method and backbone, either of which may be undrawn."""
        choices = [
            [{}, *({path: name} for name in self.ranges[path].probes)]
            for path in CLASS_PATHS
            if path in self.ranges
        ]
        fixed = []
        for classes in itertools.product(*choices):
            with contextlib.suppress(InputError):  # No trial has a pair that is refused.
                params = merged(*classes)
                fixed.append(Fixed(params=params, settings=self.config(params).settings()))
        return fixed

    def _derived(self) -> list[str]:
        """Return the settings that a preset works out from a searched one."""
        derived = set()
        for path, found in self.ranges.items():
            if path in CLASS_PATHS or not self._probes(path):
                continue
            before = self.config(self._context(found)).settings()
            for params in self._probes(path):
                after = self.config(params).settings()
                changed = (other for other in after if after[other] != before.get(other))
                derived |= {other for other in changed if not is_among(other, [path])}
        return sorted(derived)

    def _enqueue(self, given: Settings) -> None:
        """Add the draw that has the `given` values, and the defaults for the rest."""
        given = {path: value for path, value in given.items() if path not in self.overrides}
        for path in given:
            if is_among(path, self.ranges):
                continue
            if path in self._undrawn:
                raise InputError(f"{path} is not searched. Give it a range under params.")
            raise unknown("setting", path, self.ranges)
        params, moved = self.defaults(given)
        for path in given:
            if is_among(path, moved):
                raise InputError(f"{path} = {given[path]!r} is outside its range under params.")
            if not is_among(path, params):
                raise InputError(f"{path} is not searched here, because of its `when`.")
        self.config(params)
        self.enqueued.append(params)

    def _check_ranges(self) -> None:
        """Validate each bound and choice, with its conditions met, as a real config."""
        known = {*self._undrawn, *self.ranges}
        for path, found in self.ranges.items():
            if path == "train.dev_from_test":
                raise InputError(f"params.{path}: all trials share one dev. Set it under base.")
            self._check_conditions(path, known)
            probes = self._probes(path)
            with prefixed("under params, "):
                try:
                    for params in probes:
                        self.config(params)
                except WholeNumberError as error:
                    raise reworded(error, f"{error}{_WHOLE_NUMBERS}") from None
            if probes and self.search.sampler == "grid" and found.values is None:
                raise InputError(f"params.{path}: a grid needs `choice` or `int` ranges.")
        self.first_trial()

    def _check_conditions(self, path: str, known: set[str]) -> None:
        for other, values in self.ranges[path].when.items():
            if other not in known:
                raise InputError(f"params.{path}.when: {unknown('setting', other, known)}")
            if other in self.ranges and not self.ranges[other].among(values):
                raise InputError(
                    f"params.{path}.when: {values} is not among the choices of {other}."
                )
            if other not in self.overrides and other not in CLASS_PATHS:
                context = self._context(self.ranges[other]) if other in self.ranges else {}
                for value in values:  # a misspelt one would never match, and nothing would say so
                    self.config(context | {other: value})

    def _check_inference(self) -> None:
        runs = [config.settings() for config in self.one_of_each_class()] if self.inference else []
        for path, values in self.inference.items():
            if path in self.ranges:
                raise InputError(f"{path} is under both params and inference. Keep one.")
            users = [settings for settings in runs if path in self.inference_for(settings)]
            # A method chosen with --set may simply have no such setting.
            if not users and "method.name" not in self.overrides:
                method = runs[0]["method.name"]
                own = [f"method.{name}" for name in method_class(method).inference_settings]
                raise InputError(
                    f"inference.{path}: only settings that need no retraining go here, and "
                    f"{method} has {', '.join(own) or 'none'}."
                )
            with prefixed("under inference, "):
                for settings, value in itertools.product(users, values):
                    RunConfig.from_settings(settings | {path: value})


class _Layer(Spec):
    """The sections at the top of a file, or in its block for one preset."""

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
    refuse_wandb_sweep(content)
    check_format("the space", content.get("format_version", FORMAT_VERSION), FORMAT_VERSION)
    file = validate(_File, content)
    blocks, known = {}, (*PRESETS, _GENERATED)
    for name, block in lower_keys(file.presets).items():
        if name not in known:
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
        if layer.enqueue is not None:
            enqueue = [flatten(entry) for entry in layer.enqueue]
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


def _identified(path: str, found: Range, folder: Path) -> Range:
    """Return `found` with the user's files named by their text, in its choices and conditions."""

    def each(key: str, values: list[Any]) -> list[Any]:
        return [plugins.identified(x, folder) for x in values] if key in CLASS_PATHS else values

    when = {key: each(key, values) for key, values in found.when.items()}
    choice = found.choice and each(path, found.choice)
    return found.model_copy(update={"choice": choice, "when": when})


def _in_order(ranges: dict[str, Range]) -> dict[str, Range]:
    """Put each setting after those that its conditions name, and otherwise keep the order."""
    order = graphlib.TopologicalSorter[str](dict.fromkeys(ranges, ()))
    for path, found in ranges.items():
        order.add(path, *(other for other in found.when if other in ranges))
    try:
        return {path: ranges[path] for path in order.static_order()}
    except graphlib.CycleError as error:
        raise InputError(f"these `when` conditions form a circle: {error.args[1]}.") from None
