"""Typed settings, layers of plain dictionaries, and lookup of classes by name.

Layers are flat mappings from dotted paths to values, so a later one wins by `|`. They are nested
and validated once, at the end.
"""

import importlib
import typing
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import pydantic

from raygge import plugins
from raygge.errors import InputError, SettingError, WholeNumberError, unknown, unknown_setting

Settings = dict[str, Any]
"""Dotted paths and their values, such as `{"train.epochs": 3}`."""

CLASS_PATHS = ("method.name", "backbone.name")


class Spec(pydantic.BaseModel):
    """A frozen group of settings that refuses unknown keys. Field docstrings feed the docs."""

    model_config = pydantic.ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_default=True,
        defer_build=True,
    )

    @pydantic.field_validator("*", mode="before")
    @classmethod
    def _read_as_typed(cls, value: Any, info: pydantic.ValidationInfo) -> Any:
        annotation = cls.model_fields[str(info.field_name)].annotation
        options = typing.get_args(annotation)
        if isinstance(value, bool) and annotation in (int, float):
            raise ValueError("should be a number")
        if isinstance(value, str):
            plain = _plain(value)
            if typing.get_origin(annotation) is Literal and plain in options:
                return plain
            if type(None) in options and plain == "none":
                return None
        return value


SpecT = TypeVar("SpecT", bound=Spec)
T = TypeVar("T")


def validate(spec: type[SpecT], values: Any, prefix: str = "") -> SpecT:
    """Build `spec`, or name the first wrong setting by its whole path."""
    try:
        return spec.model_validate(values)
    except pydantic.ValidationError as errors:
        # A misspelt key often causes the other errors.
        error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")
    names = [prefix, *(part for part in error["loc"] if isinstance(part, str))]
    path = ".".join(filter(None, names))
    if error["type"] == "extra_forbidden":
        raise unknown_setting(path, setting_paths(spec, prefix))
    reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        raise SettingError(f"{path} is required.", path)
    if error["type"] == "model_type":
        reason = "should be a group of `key: value` settings"
    if not error["loc"] and isinstance(values, Mapping):
        raise InputError(f"{path}: {reason}." if path else f"{reason}.")
    kind = WholeNumberError if error["type"] == "int_from_float" else SettingError
    raise kind(f"{path} = {error['input']!r}: {reason}.", path)


def setting_paths(spec: type[Spec], prefix: str = "") -> list[str]:
    paths = []
    for name, field in spec.model_fields.items():
        path = f"{prefix}.{name}" if prefix else name
        if isinstance(field.annotation, type) and issubclass(field.annotation, Spec):
            paths += setting_paths(field.annotation, path)
        else:
            paths.append(path)
    return paths


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Settings:
    """`{"a": {"b": 1}}` and `{"a.b": 1}` both become `{"a.b": 1}`."""
    flat: Settings = {}
    for key, value in nested.items():
        path = prefix + str(key).strip().lower()
        found = flatten(value, path + ".") if isinstance(value, Mapping) else {path: value}
        if repeated := flat.keys() & found.keys():
            raise InputError(f"{min(repeated)} is set twice. Keep one.")
        flat |= found
    return flat


def section(settings: Settings, name: str) -> Settings:
    """The settings under `name`, without that prefix."""
    prefix = name + "."
    return {path.removeprefix(prefix): v for path, v in settings.items() if path.startswith(prefix)}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """One line for each path at which two nested dictionaries differ."""
    before, after = flatten(old), flatten(new)
    absent = "(absent)"
    return [
        f"{path}: was {before.get(path, absent)}, now {after.get(path, absent)}"
        for path in sorted(before.keys() | after.keys())
        if before.get(path, absent) != after.get(path, absent)
    ]


def anchor_classes(settings: Settings, folder: Path | None = None) -> Settings:
    """`settings`, with absolute paths to the user's files. `folder` is tried before this one."""
    names = {path: settings[path] for path in CLASS_PATHS if path in settings}
    for path, name in names.items():
        if isinstance(name, str) and not plugins.is_outside(name):
            names[path] = _plain(name)
    return settings | {path: plugins.anchored(name, folder) for path, name in names.items()}


def same_value(first: Any, second: Any) -> bool:
    """Whether two values, as a user typed them, mean the same."""
    words = {"yes": True, "on": True, "no": False, "off": False, "none": None}
    a, b = (words.get(_plain(x), _plain(x)) if isinstance(x, str) else x for x in (first, second))
    return bool(a == b)


def _plain(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def lookup(kind: str, name: object, built_in: Mapping[str, str], base: type[T]) -> type[T]:
    """The class behind a name. `built_in` maps names to `module:Class` import strings.

    The user's own class is named `FILE.py:Class` or `package.module:Class`.
    """
    if isinstance(name, str) and plugins.is_outside(name):
        own = plugins.load(name)
        if not (isinstance(own, type) and issubclass(own, base)):
            package = base.__module__.rpartition(".")[0]
            raise InputError(f"{name} is not a {kind}. Subclass {package}.{base.__name__}.")
        spec, inherited = own.Config, base.Config  # type: ignore[attr-defined]
        if not (isinstance(spec, type) and issubclass(spec, inherited)):
            raise InputError(f"{name}: its Config should subclass {base.__name__}.Config.")
        with plugins.explained(f"the Config of {name} is not valid"):
            typing.cast(type[Spec], spec).model_rebuild()
        return own
    if not isinstance(name, str) or name not in built_in:
        raise unknown(kind, str(name), built_in)
    module, _, attribute = built_in[name].partition(":")
    found = getattr(importlib.import_module(module), attribute)
    assert issubclass(found, base)
    return typing.cast(type[T], found)
