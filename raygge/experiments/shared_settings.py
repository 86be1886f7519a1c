"""Settings given once for runs of different methods and backbones."""

from collections.abc import Iterable

from raygge.backbones import Backbone
from raygge.backbones.text_settings import TEXT_FIELDS
from raygge.config import CLASS_PATHS, Settings, is_among
from raygge.errors import unknown_setting
from raygge.experiments.request import Request
from raygge.training.config import RunConfig
from raygge.training.presets import layered

_OPEN_SECTIONS = ("method.", "backbone.")


def own_paths(settings: Settings, request: Request) -> set[str]:
    """Return every path of the method and backbone that `settings` name or a preset chooses."""
    names = {path: settings[path] for path in ("method", *CLASS_PATHS) if path in settings}
    return set(layered(names, request.presets, request.info).settings())


def applicable(shared: Settings, paths: set[str]) -> Settings:
    """Return `shared` without the settings that only other methods and backbones have."""
    return {p: v for p, v in shared.items() if not is_class_setting(p) or is_among(p, paths)}


def for_another_method(settings: Settings, source: Settings, request: Request) -> Settings:
    """Return the part of `settings`, which come from the run `source`, that suits any method.

    That leaves out the method's own settings, and each value that is there only because the
    method's presets put it there, such as SUM-DQ's output bias.
    """
    names = {path: source[path] for path in CLASS_PATHS if path in source}
    own, plain = (
        layered(names | method, request.presets, request.info).settings()
        for method in ({}, {"method.name": "baseline"})
    )
    return {
        path: value
        for path, value in settings.items()
        if not path.startswith("method.")
        if is_architecture(path) or not value == own.get(path) != plain.get(path)
    }


def is_architecture(path: str) -> bool:
    """Return whether `path` chooses the backbone or its variant, such as its text encoder."""
    part, _, name = path.partition(".")
    is_shared = name in Backbone.Config.model_fields.keys() - TEXT_FIELDS
    return part == "backbone" and (name == "name" or not is_shared)


def is_class_setting(path: str) -> bool:
    """Return whether only some methods or backbones have the setting at `path`."""
    is_text = path.removeprefix("backbone.") in TEXT_FIELDS
    return path.startswith(_OPEN_SECTIONS) and not (path.endswith(".name") or is_text)


def check_used(shared: Settings, configs: Iterable[RunConfig]) -> None:
    """Refuse a setting that none of `configs` has, as it would silently do nothing."""
    known = {path for config in configs for path in config.settings()}
    for path in shared:
        if not is_among(path, known):
            raise unknown_setting(path, known)
