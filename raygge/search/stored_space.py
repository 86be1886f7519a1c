"""A search space as an experiment stores it, which keeps the defaults that it began with."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from raygge.config import CLASS_PATHS, Settings, is_among, merged, validate
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.results.experiment import Fixed, Search
from raygge.search.ranges import Range
from raygge.search.space import Params, Space
from raygge.search.space_file import SearchConfig
from raygge.training.config import RunConfig


def resolved(space: Space) -> dict[str, Any]:
    """Return the fields of a `Search` that say what this space means under today's defaults."""
    searched = [path for path in CLASS_PATHS if path in space.ranges]
    choices = ([{}, *({path: name} for name in space.ranges[path].probes)] for path in searched)
    fixed = []
    for classes in itertools.product(*choices):
        with contextlib.suppress(InputError):  # No trial has a pair that is refused.
            params = merged(*classes)
            fixed.append(Fixed(params=params, settings=space.config(params).settings()))
    return {
        "space": space.name,
        "base": space.base,
        "overrides": space.overrides,
        "params": {
            path: found.model_dump(mode="json", by_alias=True, exclude_none=True)
            for path, found in space.ranges.items()
        },
        "inference": space.inference,
        "search": space.search.model_dump(),
        "enqueue": space.enqueued,
        "fixed": fixed,
        "derived": space.derived(),
    }


class StoredSpace(Space):
    """A stored value wins over today's default, unless a preset derives it from a searched one."""

    def __init__(self, stored: Search, presets: Sequence[str], data: DataInfo) -> None:
        self.name, self.presets, self._data = stored.space, presets, data
        self.base, self.overrides = stored.base, stored.overrides
        self.ranges = {path: validate(Range, found) for path, found in stored.params.items()}
        self.inference, self.enqueued = stored.inference, stored.enqueue
        self.search = validate(SearchConfig, stored.search)
        self.newer: dict[str, tuple[Any, Any]] = {}
        """The stored value and today's, for each default that has changed."""
        self._kept = {
            _classes(fixed.params): self._older(fixed, stored.derived) for fixed in stored.fixed
        }
        self._fixed = self.config({}).settings()

    def config(self, params: Params) -> RunConfig:
        return super().config(merged(self._kept.get(_classes(params), {}), params))

    def _older(self, fixed: Fixed, derived: Sequence[str]) -> Settings:
        """Return the stored values that today's presets would not give."""
        stored = RunConfig.from_settings(fixed.settings).settings()
        wanted = {path: value for path, value in stored.items() if not is_among(path, derived)}
        kept: Settings = {}
        while True:  # A preset may work out other values from those that are kept.
            today = super().config(merged(kept, fixed.params)).settings()
            changed = {path: value for path, value in wanted.items() if today.get(path) != value}
            if not changed:
                return kept
            for path, value in changed.items():
                if path in kept:
                    raise InputError(
                        f"{path} was {value} when this work began, and is now {today.get(path)}. "
                        "Put the file behind it back as it was."
                    )
                self.newer[path] = value, today.get(path)
            kept |= changed


def _classes(params: Params) -> tuple[str | None, ...]:
    return tuple(params.get(path) for path in CLASS_PATHS)
