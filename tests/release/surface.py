"""Everything that a release promises to keep, one line each.

Running the tests with PROMISE=1 adds any new line to promised.txt. None is ever removed.
"""

import inspect
import os
import typing
from pathlib import Path

from raygge import api, testing
from raygge.backbones import BACKBONES, backbone_class
from raygge.cli import app
from raygge.methods import METHODS, method_class
from raygge.search.ranges import Range
from raygge.search.space_file import SearchConfig
from raygge.shipped import shipped
from raygge.training.config import TrainConfig
from raygge.training.presets import PRESETS

FILE = Path(__file__).with_name("promised.txt")
KEYED_BY_DATA = (
    ".settings",
    ".searches",
    ".priors[].train",
    ".priors[].test",
    ".overlap",
    ".fields",
)
# Attributes of public classes that the docs do not name.
INTERNAL = {
    "Inputs": {"repeats"},
    "Backbone": {"drop_question_projection", "initialize"},
    "BackboneFactory": {"build"},
    "DataInfo": {"of", "generated"},
}


def promised():
    return set(FILE.read_text().splitlines())


def offered():
    return {*_python(), *_commands(app, "raygge"), *_settings(), *_names()}


def _arguments(prefix, function):
    yield prefix
    for place, (name, argument) in enumerate(inspect.signature(function).parameters.items()):
        where = "by name" if argument.kind >= argument.KEYWORD_ONLY else f"at {place}"
        yield f"{prefix}({name}) {where}"
        if argument.default is not argument.empty:
            yield f"{prefix}({name}) is optional"


def _python():
    for module in (api, testing):
        for name in module.__all__:
            found, prefix = getattr(module, name), f"python {module.__name__}.{name}"
            if not isinstance(found, type):
                yield from _arguments(prefix, found)
                continue
            yield prefix
            members = dict.fromkeys(found.__annotations__) | dict(vars(found))
            for key in members.keys() - INTERNAL.get(name, set()):
                if not key.startswith("_"):
                    value = getattr(found, key, None)
                    routine = inspect.isfunction(value) or inspect.ismethod(value)
                    yield from (
                        _arguments(f"{prefix}.{key}", value) if routine else [f"{prefix}.{key}"]
                    )
            if name in ("Method", "Backbone", "TypeTable", "Group", "Stage", "Prediction"):
                yield from _arguments(prefix, found)


def _commands(command, prefix):
    for name in command:
        if not name.startswith("-"):
            yield f"command {prefix} {name}"
            yield from _commands(command[name], f"{prefix} {name}")
    if command.default_command:
        for argument in command.assemble_argument_collection(
            default_parameter=app.default_parameter
        ):
            yield from (f"command {prefix} {n}" for n in argument.names if n.startswith("--"))


def _settings():
    groups = {"train": TrainConfig, "search": SearchConfig, "range": Range}
    groups |= {f"{name} method": method_class(name).Config for name in METHODS}
    groups |= {f"{name} backbone": backbone_class(name).Config for name in BACKBONES}
    for group, spec in groups.items():
        for name, field in spec.model_fields.items():
            yield (line := f"setting {group}.{field.alias or name}")
            if typing.get_origin(field.annotation) is typing.Literal:
                yield from (f"{line}={value}" for value in typing.get_args(field.annotation))


def _names():
    kinds = {"preset": PRESETS, "space": shipped(), "study": shipped("studies")}
    return [f"{kind} {name}" for kind, names in kinds.items() for name in names]


def json_lines(prefix, value):
    """The keys of a command's JSON. Metrics, settings and users' names are data, and left out."""
    if isinstance(value, list):
        return {line for item in value for line in json_lines(f"{prefix}[]", item)}
    lines = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        is_data = prefix.endswith(KEYED_BY_DATA) or not key.isidentifier()
        line = f"{prefix}.{'*' if is_data else key}"
        lines |= {line} | json_lines(line, item)
    return lines


def assert_as_promised(found, kind):
    """`found` is every line that starts with `kind`."""
    if os.environ.get("PROMISE"):
        FILE.write_text("".join(f"{line}\n" for line in sorted(promised() | found)))
    expected = {line for line in promised() if line.startswith(kind)}
    assert not expected - found, f"promised, and gone: {sorted(expected - found)}"
    assert not found - expected, f"new; keep it for good with PROMISE=1: {sorted(found - expected)}"


def assert_json_as_promised(command, result):
    """Called by the tests that run each command."""
    assert_as_promised(json_lines(prefix := f"json {command}: ", result), prefix)
