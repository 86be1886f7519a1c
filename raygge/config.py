"""Typed settings, layers of plain dictionaries, and lookup of classes by name.

Layers are flat mappings from dotted paths to values, so a later one wins by `|`. They are nested
and validated once, at the end. A path is always in lower case, however its field is spelt, so that
layers can be merged before their classes are known.
"""

import importlib
import json
import re
import types
import typing
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

import pydantic

from raygge import plugins
from raygge.errors import InputError, SettingError, WholeNumberError, unknown, unknown_setting

Settings = dict[str, Any]
"""Dotted paths and their values, such as `{"train.epochs": 3}`."""

CLASS_PATHS = ("method.name", "backbone.name")
_CLASS_SETTING = re.compile(r"(^|\.)(method|backbone)\.")


class AnyCase(dict[str, Any]):
    """Settings for the user's code to read, which may spell a path as its field is spelt."""

    def __getitem__(self, path: str) -> Any:
        return super().__getitem__(path.lower())

    def __contains__(self, path: object) -> bool:
        return super().__contains__(str(path).lower())

    def get(self, path: str, default: Any = None) -> Any:
        return super().get(path.lower(), default)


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
        """Take a choice or `none` in any case, and refuse a truth value for a number."""
        annotation = cls.model_fields[str(info.field_name)].annotation
        options = typing.get_args(annotation)
        if isinstance(value, bool) and annotation in (int, float):
            raise ValueError("should be a number")
        if isinstance(value, str) and value not in options:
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
        return spec.model_validate(values, by_name=True)
    except pydantic.ValidationError as errors:
        # A misspelt key often causes the other errors.
        error = min(errors.errors(), key=lambda error: error["type"] != "extra_forbidden")
    names = [prefix, *(part for part in error["loc"] if isinstance(part, str))]
    path = ".".join(filter(None, names))
    if error["type"] == "extra_forbidden":
        raise unknown_setting(path, setting_paths(spec, prefix))
    reason = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if error["type"] == "missing":
        raise SettingError(f"{path} is required.", path.lower())
    if error["type"] == "model_type":
        reason = "should be a group of `key: value` settings"
    if not error["loc"] and isinstance(values, Mapping):
        raise InputError(f"{path}: {reason}." if path else f"{reason}.")
    kind = WholeNumberError if error["type"] == "int_from_float" else SettingError
    raise kind(f"{path} = {error['input']!r}: {reason}.", path.lower())


def setting_paths(
    spec: type[pydantic.BaseModel], prefix: str = "", above: tuple[type, ...] = ()
) -> list[str]:
    """Return every setting's path. A group that is nested in its own class counts as one."""
    paths, above = [], (*above, spec)
    for key, name in _field_names(spec).items():
        path, group = f"{prefix}.{key}" if prefix else key, _group(spec, name)
        if group and group not in above:
            paths += setting_paths(group, path, above)
        else:
            paths.append(path)
    return paths


def _field_names(spec: type[pydantic.BaseModel]) -> dict[str, str]:
    """Return each field's name by its part of a path."""
    names: dict[str, str] = {}
    for name in spec.model_fields:
        twin = names.setdefault(name.lower(), name)
        if twin != name:
            raise InputError(
                f"{spec.__qualname__} has both {twin} and {name}, but settings are named without "
                "regard to case. Rename one."
            )
    return names


def _group(spec: type[pydantic.BaseModel], name: str) -> type[pydantic.BaseModel] | None:
    """Return the class of a field that is a group of settings, whether or not it may be None."""
    annotation = spec.model_fields[name].annotation
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    kind, *others = set(typing.get_args(annotation)) - {type(None)} if is_union else [annotation]
    if not others and isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return kind
    return None


def settings_of(group: pydantic.BaseModel, prefix: str) -> Settings:
    """Return a group's JSON values by path. An inner group gives paths, and a mapping one value."""
    flat: Settings = {}
    text = group.model_dump_json(by_alias=False, round_trip=True, warnings=False)
    for name, value in json.loads(text).items():
        path, inner = f"{prefix}.{name.lower()}", getattr(group, name)
        is_group = isinstance(inner, pydantic.BaseModel) and _group(type(group), name)
        flat |= settings_of(inner, path) if is_group else {path: value}
    return flat


def nest(specs: Mapping[str, type[Spec]], settings: Settings) -> dict[str, dict[str, Any]]:
    """Arrange settings for validation by the spec that the first part of each path names.

    They apply in order. A group, or one key of a mapping, changes only what it names.
    """

    def refuse(path: str) -> SettingError:
        known = (p for name, spec in specs.items() for p in setting_paths(spec, name))
        return unknown_setting(path, ["seed", *known])

    def put(spec: type[pydantic.BaseModel], values: Any, above: str, path: str, value: Any) -> None:
        key, dot, rest = path.partition(".")
        if not (name := _field_names(spec).get(key)):
            raise refuse(f"{above}.{path}")
        group = _group(spec, name)
        if not dot and not (group and isinstance(value, Mapping)):
            values[name] = value
            return
        field = spec.model_fields[name]
        old = values[name] if name in values else _default(field)
        values[name] = inner = dict(old) if isinstance(old, Mapping | pydantic.BaseModel) else {}
        if group:
            for part, given in ({rest: value} if dot else value).items():
                put(group, inner, f"{above}.{key}", str(part).strip().lower(), given)
        elif isinstance(old, Mapping):
            inner[_key_of(old, rest, f"{above}.{key}")] = value
        else:
            raise refuse(f"{above}.{path}")

    nested: dict[str, dict[str, Any]] = {name: {} for name in specs}
    for path, value in settings.items():
        part, _, rest = path.partition(".")
        if part not in specs:
            raise refuse(path)
        put(specs[part], nested[part], part, rest, value)
    return nested


def _default(field: pydantic.fields.FieldInfo) -> Any:
    """Return a field's default, or None if that is made from the values of other fields."""
    if field.default_factory_takes_validated_data:
        return None
    return field.get_default(call_default_factory=True)


def _key_of(mapping: Mapping[Any, Any], part: str, path: str) -> Any:
    """Return the key that ends a path. A path has lost its case, so it cannot add a key."""
    keys = [key for key in mapping if str(key).lower() == part]
    if len(keys) != 1:
        raise SettingError(
            f"{path}.{part} should name exactly one of the keys {list(mapping)}, in any case. Give "
            f"the whole mapping, as in {path}={{KEY: VALUE}}.",
            f"{path}.{part}",
        )
    return keys[0]


def value_at(settings: Settings, path: str) -> Any:
    """Return a setting, one key of a mapping, or the settings of a group. None if there is none."""
    if path in settings:
        return settings[path]
    for above, value in settings.items():
        if isinstance(value, Mapping) and path.startswith(f"{above}."):
            return next((v for key, v in value.items() if f"{above}.{key.lower()}" == path), None)
    return section(settings, path) or None


def is_among(path: str, paths: Iterable[str]) -> bool:
    """Return whether `path` is one of `paths`, a group of some of them, or a key inside one."""
    return any(f"{path}.".startswith(f"{p}.") or p.startswith(f"{path}.") for p in paths)


def merged(*layers: Settings) -> Settings:
    """Lay each layer over those before it, with paths in lower case.

    Unlike `|`, this moves a repeated path to the end, so that it also wins over an earlier layer's
    value for its whole group.
    """
    settings: Settings = {}
    for layer in layers:
        for path, value in layer.items():
            settings.pop(path.lower(), None)
            settings[path.lower()] = value
    return settings


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> Settings:
    """Turn both `{"a": {"b": 1}}` and `{"A.b": 1}` into `{"a.b": 1}`."""
    flat: Settings = {}
    for key, value in nested.items():
        path = prefix + str(key).strip().lower()
        found = flatten(value, path + ".") if _holds_paths(path, value) else {path: value}
        if repeated := flat.keys() & found.keys():
            raise InputError(f"{min(repeated)} is set twice. Keep one.")
        flat |= found
    return flat


def _holds_paths(path: str, value: Any) -> bool:
    """Return whether `value` is a mapping whose keys continue `path`.

    The mapping given for a method's or backbone's setting stays as written, since only its class
    knows what the keys are. Inside a larger record, such as a set-up, it stays if it has capitals.
    """
    if not isinstance(value, Mapping) or _CLASS_SETTING.match(path):
        return False
    return not _CLASS_SETTING.search(path) or all(str(key) == str(key).lower() for key in value)


def lower_keys(mapping: dict[Any, Any]) -> dict[str, Any]:
    """Return `mapping` with its keys in lower case, or refuse two that then are the same."""
    lowered = {str(key).strip().lower(): value for key, value in mapping.items()}
    if len(lowered) < len(mapping):
        raise InputError(f"a key is repeated, in another letter case, among {list(mapping)}.")
    return lowered


def section(settings: Settings, name: str) -> Settings:
    """Return the settings under `name`, without that prefix."""
    prefix = name + "."
    return {path.removeprefix(prefix): v for path, v in settings.items() if path.startswith(prefix)}


def differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """Return one line for each path at which two nested dictionaries differ."""
    before, after = flatten(old), flatten(new)
    absent = "(absent)"
    return [
        f"{path}: was {before.get(path, absent)}, now {after.get(path, absent)}"
        for path in sorted(before.keys() | after.keys())
        if before.get(path, absent) != after.get(path, absent)
    ]


def identify_classes(settings: Settings, folder: Path | None = None) -> Settings:
    """Return `settings` with the user's files named by their text. `folder` is tried first."""
    settings = dict(settings)
    for path in CLASS_PATHS:
        name = settings.get(path)
        if plugins.is_outside(name):
            settings[path] = plugins.identified(name, folder)
        elif isinstance(name, str):
            settings[path] = _plain(name)
    return settings


def same_value(first: Any, second: Any) -> bool:
    """Return whether two values, as a user typed them, mean the same."""
    words = {"yes": True, "on": True, "no": False, "off": False, "none": None}
    a, b = (words.get(_plain(x), _plain(x)) if isinstance(x, str) else x for x in (first, second))
    return bool(a == b)


def _plain(text: str) -> str:
    return text.strip().lower().replace("-", "_")


def lookup(kind: str, name: object, built_in: Mapping[str, str], base: type[T]) -> type[T]:
    """Return the class behind a name. `built_in` maps names to `module:Class` import strings.

    The user's own class is named `FILE.py:Class` or `package.module:Class`.
    """
    if isinstance(name, str) and plugins.is_outside(name):
        own = plugins.load(name)
        if not (isinstance(own, type) and issubclass(own, base)):
            package = base.__module__.rpartition(".")[0]
            raise InputError(
                f"{plugins.short_name(name)} is not a {kind}. Subclass {package}.{base.__name__}."
            )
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
