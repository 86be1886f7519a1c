"""Writes docs/settings.md from the config classes: python -m tests.settings_reference"""

import dataclasses
import json
import typing
from collections import defaultdict

from raygge.backbones import BACKBONES, Backbone, backbone_class
from raygge.data.builtin import SIZES, builtin_dataset
from raygge.data.info import DataInfo
from raygge.methods import METHODS, Method, method_class
from raygge.training.config import TrainConfig
from raygge.training.presets import layered
from tests.support import ROOT

PATH = ROOT / "docs" / "settings.md"
PRESETS = ("paper", "released", "small")
BOUNDS = {"ge": "≥", "gt": ">", "le": "≤", "lt": "<"}
INTRODUCTION = """\
# Settings

<!-- Generated from the config classes. To update it: python -m tests.settings_reference -->

A setting is a dotted path, as in `--set train.epochs=3`. `seed` decides the starting weights, the
order of the data and every random draw. [Methods](methods.md) has the equations.

## Which value wins

Each layer overrides those before it:

1. The method's defaults, which are the `paper` preset.
2. [Presets](methods.md#presets), in the order given. `--preset paper` undoes those before it.
3. The `base` of a space or a study, and then the `--config` file.
4. Values that a sweep draws, or a study's row and grid.
5. `--set`. On a searched path it pins the value.

In the tables, an empty preset cell means the `paper` value. `small` is shown for 50,000 real
training questions with 400 answers. `raygge train --dry-run` prints the values of any run.
"""
BUILT_IN = """\
## The built-in data

On the built-in data, `small` has these values. They were chosen with its test scores in view.
"""


def text(value):
    if isinstance(value, list):
        return f"[{', '.join(map(text, value))}]"
    if isinstance(value, float):
        return f"{value:.4g}"
    return value if isinstance(value, str) else json.dumps(value)


def allowed(field):
    options = typing.get_args(field.annotation)
    if typing.get_origin(field.annotation) is typing.Literal:
        return ", ".join(f"`{option}`" for option in options)
    if typing.get_origin(field.annotation) is tuple:
        return "list"
    kinds = {bool: "true, false", int: "integer", float: "number", str: "text"}
    kind = kinds[(*options, field.annotation)[0]]
    limits = [
        f"{sign} {getattr(rule, name)}"
        for rule in field.metadata
        for name, sign in BOUNDS.items()
        if hasattr(rule, name)
    ]
    description = " ".join([kind, ", ".join(limits)]).strip()
    if type(None) in options:
        description += ", or null"
    return description


def table(runs, part, spec, inherited=(), shared=None, shown=None, name=None):
    """The fields of `spec`, and the settings at which `runs` differ from the `shared` ones.

    `shown` holds the owner and the values of each field that an earlier table described.
    """
    shown = {} if shown is None else shown
    fields = {
        f"{part}.{key}": field
        for key, field in spec.model_fields.items()
        if key != "name" and (key not in inherited or field.default != inherited[key].default)
    }
    others = [
        path
        for path in (shared or [()])[0]
        if path not in fields and path != f"{part}.name" and differs(path, runs, shared)
    ]
    rows, repeated = [], defaultdict(list)
    for path in [*fields, *others]:
        values = [text(run[path]) for run in runs]
        about = ["", ""]
        if field := fields.get(path):
            owner, first = shown.setdefault((path, field.description), (name, values))
            if owner == name:
                about = [allowed(field), " ".join(field.description.split())]
            elif first == values:
                repeated[owner].append(f"`{path}`")
                continue
            else:
                about = ["", f"See [`{owner}`](#{owner})."]
        presets = ["" if value == values[0] else value for value in values[1:]]
        rows.append(f"|{'|'.join([f'`{path}`', values[0], *presets, *about])}|")
    parts = [f"As in [`{owner}`](#{owner}): {', '.join(own)}." for owner, own in repeated.items()]
    if rows:
        header = ["|setting|`paper`|`released`|`small`|values|meaning|", "|---" * 6 + "|"]
        parts.insert(0, "\n".join([*header, *rows]))
    return "\n\n".join(parts) or "No settings of its own."


def differs(path, runs, shared):
    pairs = zip(runs, shared, strict=True)
    return any(path in run and run[path] != base[path] for run, base in pairs)


def built_in_table(generated, real):
    """What `small` sets otherwise on generated data: for every method, and then for each."""

    def changes(name):
        ours, theirs = (layered({"method.name": name}, ["small"], d) for d in (generated, real))
        usual = theirs.settings()
        return {path: value for path, value in ours.settings().items() if value != usual[path]}

    common = changes("rand_img")
    rows = {"all": common}
    for name in METHODS:
        rows[f"`{name}`"] = {p: v for p, v in changes(name).items() if common.get(p) != v}
    lines = ["|method|values|", "|---|---|"]
    for name, own in rows.items():
        if own:
            lines.append(f"|{name}|{', '.join(f'`{p}={text(v)}`' for p, v in own.items())}|")
    return "\n".join(lines)


def render(dataset):
    """`dataset` is the built-in recipe at any size."""
    generated = dataclasses.replace(DataInfo.of(dataset), train_size=SIZES["train"])
    vocabulary = dataclasses.replace(generated.vocabulary, answers=[*map(str, range(400))])
    data = dataclasses.replace(generated, generated=False, train_size=50_000, vocabulary=vocabulary)

    def runs(method, **settings):
        settings = {"method.name": method, **settings}
        return [layered(settings, [preset], data).settings() for preset in PRESETS]

    # RandImg has no presets of its own, so it shows the shared values.
    shared = runs("rand_img")
    parts = [
        INTRODUCTION,
        "## Training",
        table(shared, "train", TrainConfig),
        "## Every backbone",
        "`backbone.name` is `updn` by default, one of the names below, or "
        "[your own class](own-method.md).",
        table(shared, "backbone", Backbone.Config),
    ]
    for name in BACKBONES:
        kind, own = backbone_class(name), runs("rand_img", **{"backbone.name": name})
        inherited = Backbone.Config.model_fields
        parts += [
            f"### `{name}`",
            kind.__doc__,
            table(own, "backbone", kind.Config, inherited, shared),
        ]
    parts += [
        "## Every method",
        "`method.name` is one of the names below, or [your own class](own-method.md).",
        table(shared, "method", Method.Config),
    ]
    shown = {}
    for name in METHODS:
        kind, inherited = method_class(name), Method.Config.model_fields
        parts += [
            f"### `{name}`",
            kind.__doc__,
            table(runs(name), "method", kind.Config, inherited, shared, shown, name),
        ]
    parts += [BUILT_IN, built_in_table(generated, data)]
    return "\n\n".join(part.strip() for part in parts) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(builtin_dataset()), encoding="utf-8")
