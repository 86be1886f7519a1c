"""A search space, bound to a dataset and checked against the typed config."""

import graphlib
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.config import (
    CLASS_PATHS,
    Settings,
    identify_classes,
    is_among,
    merged,
    same_value,
    value_at,
)
from raygge.data.info import DataInfo
from raygge.errors import InputError, WholeNumberError, blame, reworded, unknown
from raygge.methods import method_class
from raygge.search.ranges import Range
from raygge.search.space_file import parse_space
from raygge.training.config import RunConfig
from raygge.training.presets import resolve
from raygge.yaml_files import read_yaml

Params = dict[str, Any]
"""The values of the searched settings that apply to one trial, by path."""
_WHOLE_NUMBERS = (
    " Use `int` or `choice` for a whole number, or {int: [low, high], log: true} for a log scale."
)
_FILE_PATHS = ("backbone.text_encoder", "train.init_from")


class Space:
    """Settings win in the order: presets < `base` < sampled values < `overrides`."""

    def __init__(
        self,
        path: Path,
        presets: Sequence[str],
        overrides: Settings,
        data: DataInfo,
    ) -> None:
        self.name = path.stem
        self.presets, self.overrides, self._data = presets, overrides, data
        content, generated = read_yaml(path), data.generated
        try:
            base, ranges, inference, self.search, enqueue = parse_space(content, presets, generated)
            self.base = identify_classes(base, path.parent)
            ranges = {key: _identified(key, found, path.parent) for key, found in ranges.items()}
            # An override pins a searched setting.
            self.ranges = _in_order({p: r for p, r in ranges.items() if p not in overrides})
            self.inference = {p: values for p, values in inference.items() if p not in overrides}
            self._fixed = self.config({}).settings()
            self._check()
            self._check_inference()
            self.enqueued = [
                self._enqueued(number, identify_classes(given, path.parent))
                for number, given in enumerate(enqueue, 1)
            ]
            """The settings to try first. They are no part of the request."""
        except InputError as error:
            raise blame(error, path, overrides) from error.__cause__

    def config(self, params: Params) -> RunConfig:
        settings = merged(self.base, params, self.overrides)
        if "method.name" not in settings and "method.name" in self.ranges:
            settings["method.name"] = self.ranges["method.name"].probes[0]
        return resolve(settings, self.presets, self._data)

    def select_epochs_by(self, metric: str) -> None:
        """Make `metric` that of `best_val`, if a trial may use that and no setting names one."""
        choice, path = "train.checkpoint_selection", "train.selection_metric"
        may_select = self._fixed[choice] == "best_val" or choice in self.ranges
        if may_select and self._fixed[path] is None:
            self.base[path] = self._fixed[path] = metric

    def one_of_each_class(self) -> list[RunConfig]:
        """Runs that between them use every method, backbone and outside file that may be chosen."""
        return self._probed([path for path in self.ranges if path in (*CLASS_PATHS, *_FILE_PATHS)])

    def extremes(self) -> list[RunConfig]:
        """Runs with each choice, and each end of a whole-number range. Only those set a size."""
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

    def defaults(self) -> tuple[Params, list[str]]:
        """Return the presets' values, and the paths at which those had to move into range."""
        return self._fitted(lambda params, path: value_at(self.config(params).settings(), path))

    def nearest(self, settings: Settings) -> tuple[Params, list[str]]:
        """Return the draw that is nearest to a run's settings, and the paths that had to move."""
        return self._fitted(lambda params, path: value_at(settings, path))

    def grid(self, params: Params | None = None, start: int = 0) -> Iterator[Params | None]:
        """Every combination in order, with None for each branch that has a continuous range."""
        params = params or {}
        for position, (path, found) in list(enumerate(self.ranges.items()))[start:]:
            if self._applies(found, params):
                if found.values is None:
                    yield None
                for value in found.values or ():
                    yield from self.grid(params | {path: value}, position + 1)
                return
        yield params

    def derived(self) -> list[str]:
        """Return the settings that a preset works out from a searched one."""
        found = set()
        for path, values in self.ranges.items():
            if path not in CLASS_PATHS and self._applies(values, context := self._context(values)):
                before = self.config(context).settings()
                for value in values.probes:
                    after = self.config(context | {path: value}).settings()
                    changed = (other for other in after if after[other] != before.get(other))
                    found |= {other for other in changed if not is_among(other, [path])}
        return sorted(found)

    def _fitted(self, wanted: Callable[[Params, str], Any]) -> tuple[Params, list[str]]:
        """Draw the value that is `wanted` at each path, given those before it, or the nearest."""
        params: Params = {}
        moved = []

        def choose(path: str, found: Range) -> Any:
            value = wanted(params, path)
            # Compared after validation, since "1/3" and 0.333... are the same choice.
            same = [x for x in found.choice or () if self._value(params, path, x) == value]
            params[path] = same[0] if same else found.nearest(value)
            if not same and params[path] != value:
                moved.append(path)
            return params[path]

        return self.draw(choose), moved

    def _enqueued(self, number: int, given: Settings) -> Params:
        """Return the draw that has the `given` values, and the defaults for the rest."""
        given = {path: value for path, value in given.items() if path not in self.overrides}
        try:
            for path in given:
                if not is_among(path, self.ranges):
                    raise InputError(
                        f"{path} is not searched. Give it a range under params."
                        if path in self._fixed
                        else str(unknown("setting", path, self.ranges))
                    )
            params, moved = self._fitted(
                lambda drawn, path: value_at(self.config(drawn | given).settings(), path)
            )
            for path in given:
                if is_among(path, moved):
                    raise InputError(f"{path} = {given[path]!r} is outside its range under params.")
                if not is_among(path, params):
                    raise InputError(f"{path} is not searched here, because of its `when`.")
            self.config(params)
        except InputError as error:
            raise reworded(error, f"enqueue, entry {number}: {error}") from error.__cause__
        return params

    def _probed(self, paths: list[str]) -> list[RunConfig]:
        chosen = [
            context | {path: value}
            for path in paths
            if self._applies(found := self.ranges[path], context := self._context(found))
            for value in found.probes
        ]
        return [self.config(params) for params in (self.defaults()[0], *chosen)]

    def _applies(self, found: Range, params: Params) -> bool:
        known = {path: v for path, v in self._fixed.items() if path not in self.ranges} | params
        return all(
            path in known and any(same_value(known[path], value) for value in values)
            for path, values in found.when.items()
        )

    def _value(self, params: Params, path: str, value: Any) -> Any:
        try:
            return value_at(self.config(params | {path: value}).settings(), path)
        except InputError:
            return value

    def _check(self) -> None:
        """Validate each bound and choice, with its conditions met, as a real config."""
        for path, found in self.ranges.items():
            if path == "train.dev_from_test":
                raise InputError(f"params.{path}: all trials share one dev. Set it under base.")
            self._check_conditions(path, found)
            context = self._context(found)
            if self._applies(found, context):
                for value in found.probes:
                    try:
                        self.config(context | {path: value})
                    except InputError as error:
                        whole = isinstance(error, WholeNumberError)
                        hint = _WHOLE_NUMBERS if whole else ""
                        raise reworded(error, f"under params, {error}{hint}") from error.__cause__
                if self.search.sampler == "grid" and found.values is None:
                    raise InputError(f"params.{path}: a grid needs `choice` or `int` ranges.")
        self.config(self.defaults()[0])

    def _check_inference(self) -> None:
        runs = [config.settings() for config in self.one_of_each_class()] if self.inference else []
        for path, values in self.inference.items():
            if path in self.ranges:
                raise InputError(f"{path} is under both params and inference. Keep one.")
            users = [settings for settings in runs if path in self.inference_for(settings)]
            # A method chosen with --set may simply have no such setting.
            if not users and "method.name" not in self.overrides:
                own = method_class(runs[0]["method.name"]).inference_settings
                raise InputError(
                    f"inference.{path}: only settings that need no retraining go here, and "
                    f"{runs[0]['method.name']} has "
                    f"{', '.join(f'method.{name}' for name in own) or 'none'}."
                )
            for settings, value in itertools.product(users, values):
                try:
                    RunConfig.from_settings(settings | {path: value})
                except InputError as error:
                    raise reworded(error, f"under inference, {error}") from error.__cause__

    def _check_conditions(self, path: str, found: Range) -> None:
        for other, values in found.when.items():
            if other not in self.ranges and other not in self._fixed:
                known = {*self._fixed, *self.ranges}
                raise InputError(f"params.{path}.when: {unknown('setting', other, known)}")
            if other in self.ranges and not self._possible(other, values):
                raise InputError(
                    f"params.{path}.when: {values} is not among the choices of {other}."
                )
            if other not in self.overrides and other not in CLASS_PATHS:
                context = self._context(self.ranges[other]) if other in self.ranges else {}
                for value in values:  # a misspelt one would never match, and nothing would say so
                    self.config(context | {other: value})

    def _possible(self, path: str, values: list[Any]) -> list[Any]:
        found = self.ranges[path]
        if found.choice is None:
            return [value for value in values if value in (found.values or ())]
        return [x for x in found.choice if any(same_value(x, value) for value in values)]

    def _context(self, found: Range) -> Params:
        """Searched values under which `found` applies."""
        context: Params = {}
        for path, values in found.when.items():
            if path in self.ranges:
                first = self._possible(path, values)[0]
                context = self._context(self.ranges[path]) | context | {path: first}
        return context


def _identified(path: str, found: Range, folder: Path) -> Range:
    """Return `found` with the user's files named by their text, in its choices and conditions."""

    def each(key: str, values: list[Any]) -> list[Any]:
        return [plugins.identified(x, folder) for x in values] if key in CLASS_PATHS else values

    when = {key: each(key, values) for key, values in found.when.items()}
    choice = found.choice and each(path, found.choice)
    return found.model_copy(update={"choice": choice, "when": when})


def _in_order(ranges: dict[str, Range]) -> dict[str, Range]:
    """Each setting after those that its conditions name, and otherwise as written."""
    order = graphlib.TopologicalSorter[str](dict.fromkeys(ranges, ()))
    for path, found in ranges.items():
        order.add(path, *(other for other in found.when if other in ranges))
    try:
        return {path: ranges[path] for path in order.static_order()}
    except graphlib.CycleError as error:
        raise InputError(f"these `when` conditions form a circle: {error.args[1]}.") from None
