"""Settings given once for runs of different methods and backbones."""

from collections.abc import Iterable

from raygge.config import CLASS_PATHS, Settings
from raygge.errors import InputError, unknown_setting
from raygge.experiments.request import Request
from raygge.training.config import RunConfig
from raygge.training.presets import layered

_OPEN_SECTIONS = ("method.", "backbone.")


def own_paths(settings: Settings, request: Request) -> set[str]:
    """Every setting of the method and backbone that `settings` name, or that a preset chooses."""
    names = {path: settings[path] for path in ("method", *CLASS_PATHS) if path in settings}
    return set(layered(names, request.presets, request.info, request.edition).settings())


def applicable(shared: Settings, paths: set[str]) -> Settings:
    """`shared`, less the settings that only other methods and backbones have."""
    return {p: value for p, value in shared.items() if p in paths or not is_class_setting(p)}


def check_same_test(configs: Iterable[RunConfig]) -> None:
    """Refuse rows of one table that would be tested on different questions."""
    if len({config.train.dev_from_test for config in configs}) > 1:
        raise InputError(
            "these runs differ in train.dev_from_test, so they would be tested on different "
            "questions. Give --dev-from-test, which applies to all."
        )


def is_class_setting(path: str) -> bool:
    return path.startswith(_OPEN_SECTIONS) and not path.endswith(".name")


def check_used(shared: Settings, configs: Iterable[RunConfig]) -> None:
    """Refuse a setting that none of `configs` has, as it would silently do nothing."""
    known = {path for config in configs for path in config.settings()}
    for path in shared:
        if path not in known:
            raise unknown_setting(path, known)
