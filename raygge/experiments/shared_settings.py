"""Settings given once for runs of different methods, and the plain models that take them."""

from collections.abc import Iterable

from raygge.backbones import Backbone
from raygge.backbones.text import TEXT_FIELDS
from raygge.config import CLASS_PATHS, Settings, is_among
from raygge.errors import InputError, unknown_setting
from raygge.experiments.request import Request
from raygge.methods import Method, method_class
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
    method's presets put it there, such as HINT's learning rate.
    """
    names = {path: source[path] for path in CLASS_PATHS if path in source}
    own, plain = (
        layered(names | method, request.presets, request.info).settings()
        for method in ({}, {"method.name": "baseline"})
    )
    suited = {}
    for path, value in settings.items():
        set_by_method = value == own.get(path) and value != plain.get(path)
        if not path.startswith("method.") and (is_architecture(path) or not set_by_method):
            suited[path] = value
    return suited


def is_architecture(path: str) -> bool:
    """Return whether `path` chooses the backbone, its variant or its width."""
    part, _, name = path.partition(".")
    is_shared = name in Backbone.Config.model_fields.keys() - TEXT_FIELDS
    return part == "backbone" and (name in ("name", "hidden_size") or not is_shared)


def shared_width(method: str, request: Request) -> Settings:
    """Return the width that `method` has beside other methods, if alone it has one of its own."""
    if method_class(method).small_width == Method.small_width:
        return {}
    plain = layered({"method.name": "baseline"}, request.presets, request.info)
    return {"backbone.hidden_size": plain.backbone.hidden_size}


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


def check_same_test(configs: Iterable[RunConfig]) -> None:
    """Refuse rows of one table that would be tested on different questions."""
    if len({config.train.dev_from_test for config in configs}) > 1:
        raise InputError(
            "these runs differ in train.dev_from_test, so they would be tested on different "
            "questions. Give --dev-from-test, which applies to all."
        )


def plain_method(request: Request) -> str:
    return "baseline" if request.info.regions else "question_only"


def baseline_for(
    request: Request, model: RunConfig, given: Settings, method: str | None = None
) -> RunConfig:
    """Return a run of `model`'s architecture with no debiasing.

    It takes the user's `given` settings of the backbone and of training. The rest comes from its
    own presets, and never from those of `model`'s method.
    """
    own = model.settings()
    shared = {p: value for p, value in given.items() if p.startswith(("train.", "backbone."))}
    architecture = {path: value for path, value in own.items() if is_architecture(path)}
    name = {"method.name": method or plain_method(request)}
    return request.resolve(applicable(shared, set(own)) | architecture | name)


def is_plain(request: Request, config: RunConfig) -> bool:
    return config.method.name == plain_method(request) and not config.method.inverse_supervision
