"""A search space, bound to a dataset, from which the settings of trials are drawn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

from pydantic import Field

from raygge.config import (
    CLASS_PATHS,
    Settings,
    Spec,
    is_among,
    merged,
    same_value,
    validate,
    value_at,
)
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.methods import method_class
from raygge.results.experiment import Fixed, Search
from raygge.search.ranges import Range
from raygge.training.config import RunConfig
from raygge.training.presets import resolve

Params = dict[str, Any]
"""The values of the searched settings that apply to one trial, by path."""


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


@dataclass(eq=False)
class Space:
    """Settings win in the order: presets < `base` < drawn values < `overrides`."""

    presets: Sequence[str]
    data: DataInfo
    base: Settings
    overrides: Settings
    ranges: dict[str, Range]
    """The range of each searched setting, after those that its conditions name."""
    inference: dict[str, list[Any]]
    search: SearchConfig
    enqueued: list[Params] = field(default_factory=list)
    """The settings to try first. They are no part of the request."""
    newer: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The stored value and today's, for each default that has changed since the work began."""
    _older: dict[tuple[str | None, ...], Settings] = field(default_factory=dict)
    """The stored values that replace today's defaults, by the drawn method and backbone."""

    @staticmethod
    def from_record(stored: Search, presets: Sequence[str], data: DataInfo) -> "Space":
        """Return the space of an experiment's search, with the defaults that it began with."""
        ranges = {path: validate(Range, found) for path, found in stored.params.items()}
        search = validate(SearchConfig, stored.search)
        space = Space(
            presets, data, stored.base, stored.overrides, ranges, stored.inference, search
        )
        space.enqueued = stored.enqueue
        for fixed in stored.fixed:
            space._keep_defaults(fixed, stored.derived)
        return space

    def config(self, params: Params) -> RunConfig:
        """Return the checked config of the trial that has these values."""
        older = self._older.get(_classes(params), {})
        settings = merged(self.base, older, params, self.overrides)
        if "method.name" not in settings and "method.name" in self.ranges:
            settings["method.name"] = self.ranges["method.name"].probes[0]
        return resolve(settings, self.presets, self.data)

    def first_trial(self) -> RunConfig:
        """Return the trial that is nearest to the presets' values."""
        return self.config(self.defaults()[0])

    def extremes(self) -> list[RunConfig]:
        """Return runs with each choice, and each end of a whole-number range, which set sizes."""
        return self._probed([p for p, found in self.ranges.items() if found.values is not None])

    def inference_for(self, settings: Settings) -> dict[str, list[Any]]:
        """Return the values to try on the model of a trial with these settings."""
        own = method_class(settings["method.name"]).inference_settings
        names = [f"method.{name.lower()}" for name in own]
        paths = [path for path in settings if is_among(path, names)]
        return {path: values for path, values in self.inference.items() if path in paths}

    def draw(self, choose: Callable[[str, Range], Any]) -> Params:
        """Ask `choose` for each setting whose conditions hold."""
        params: Params = {}
        for path, found in self.ranges.items():
            if self._applies(found, params):
                params[path] = choose(path, found)
        return params

    def defaults(self, given: Settings | None = None) -> tuple[Params, list[str]]:
        """Return the presets' values under those `given`, and the paths that moved into range."""
        return self._fitted(lambda drawn: self.config(drawn | (given or {})).settings())

    def nearest(self, settings: Settings) -> tuple[Params, list[str]]:
        """Return the draw that is nearest to a run's settings, and the paths that had to move."""
        return self._fitted(lambda drawn: settings)

    def grid(self, params: Params | None = None, start: int = 0) -> Iterator[Params | None]:
        """Yield every combination in order, and None for each branch with a continuous range."""
        params = params or {}
        for position, (path, found) in list(enumerate(self.ranges.items()))[start:]:
            if self._applies(found, params):
                if found.values is None:
                    yield None
                for value in found.values or ():
                    yield from self.grid(params | {path: value}, position + 1)
                return
        yield params

    @cached_property
    def _undrawn(self) -> Settings:
        """The settings of a run for which nothing was drawn."""
        return self.config({}).settings()

    def _keep_defaults(self, fixed: Fixed, derived: Sequence[str]) -> None:
        """Make a stored trial's values win over today's defaults, unless they are `derived`."""
        stored = RunConfig.from_settings(fixed.settings).settings()
        wanted = {path: value for path, value in stored.items() if not is_among(path, derived)}
        older = self._older[_classes(fixed.params)] = {}
        while True:  # A preset may work out other values from those that are kept.
            today = self.config(fixed.params).settings()
            changed = {path: value for path, value in wanted.items() if today.get(path) != value}
            if not changed:
                return
            for path, value in changed.items():
                if path in older:
                    raise InputError(
                        f"{path} was {value} when this work began, and is now {today.get(path)}. "
                        "Put the file behind it back as it was."
                    )
                self.newer[path] = value, today.get(path)
            older.update(changed)

    def _fitted(self, wanted: Callable[[Params], Settings]) -> tuple[Params, list[str]]:
        """Draw the values nearest to the `wanted` settings, which may follow the draws so far."""
        params: Params = {}
        moved = []
        for path, found in self.ranges.items():
            if not self._applies(found, params):
                continue
            value = value_at(wanted(params), path)
            # Compared after validation, since "1/3" and 0.333... are the same choice.
            same = [x for x in found.choice or () if self._validated(params, path, x) == value]
            params[path] = same[0] if same else found.nearest(value)
            if not same and params[path] != value:
                moved.append(path)
        return params, moved

    def _validated(self, params: Params, path: str, value: Any) -> Any:
        """Return `value` as a config holds it, or as it is if the config refuses it."""
        try:
            return value_at(self.config(params | {path: value}).settings(), path)
        except InputError:
            return value

    def _applies(self, found: Range, params: Params) -> bool:
        """Return whether a range's conditions hold, once `params` are drawn."""
        known = {path: v for path, v in self._undrawn.items() if path not in self.ranges} | params
        return all(
            path in known and any(same_value(known[path], value) for value in values)
            for path, values in found.when.items()
        )

    def _context(self, found: Range) -> Params:
        """Return values of other searched settings that meet the conditions of `found`."""
        context: Params = {}
        for path, values in found.when.items():
            if path in self.ranges:
                first = self.ranges[path].among(values)[0]
                context = self._context(self.ranges[path]) | context | {path: first}
        return context

    def _probes(self, path: str) -> list[Params]:
        """Return a draw for each probe of one range. There is none if the range never applies."""
        found = self.ranges[path]
        context = self._context(found)
        if not self._applies(found, context):
            return []
        return [context | {path: value} for value in found.probes]

    def _probed(self, paths: list[str]) -> list[RunConfig]:
        """Return the first trial, and a run for each probe of these ranges."""
        draws = [params for path in paths for params in self._probes(path)]
        return [self.first_trial(), *map(self.config, draws)]


def _classes(params: Params) -> tuple[str | None, ...]:
    return tuple(params.get(path) for path in CLASS_PATHS)
