"""Writes docs/settings.md from the config classes: python -m tests.settings_reference"""

import dataclasses
import json
import typing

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

A setting is a dotted path. Give it with `--set train.epochs=3`, in a `--config` file, or in a
search space. `seed` (default 0) decides the starting weights, the order of the data and every
random draw. [Methods](methods.md) has the equations in which the settings appear.

## Which value wins

Each layer overrides those before it:

1. The method's defaults, which are the `paper` preset.
2. Presets, in the order given. `--preset paper` undoes those before it.
3. The `--config` file, or a space's `base`.
4. Values that a sweep samples.
5. `--set`. On a searched path it pins the value.

| preset | what it sets |
|---|---|
| `paper` | The paper's values, or its code's where it is silent or its own form fails. |
| `released` | [What the authors' code does](methods.md#paper-and-released), at the paper's sizes. |
| `small` | [A model that a CPU trains](methods.md#small). |

The default is `paper` from 20,000 training questions, and `small` on fewer or on the built-in data.

In the tables, an empty preset cell means the `paper` value. A method's table also lists the shared
settings for which it has other values. Presets are shown as they apply to the built-in data, with
everything else at its default: `small` picks the epochs, the batch size and a few more from the
dataset's size, and `released` follows the method's variant. `raygge train --dry-run` prints the
values of any run. `small` is a demo's: it was chosen on the built-in data, with
test scores in view.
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
    return " ".join([kind, ", ".join(limits)]).strip() + ", or null" * (type(None) in options)


def table(runs, part, spec, inherited=(), shared=None):
    """The fields of `spec`, and the settings at which `runs` differ from the `shared` ones."""
    fields = {
        f"{part}.{name}": field
        for name, field in spec.model_fields.items()
        if name != "name" and (name not in inherited or field.default != inherited[name].default)
    }
    others = [
        path
        for path in (shared or [()])[0]
        if path not in fields
        and path != f"{part}.name"
        and any(
            path in run and run[path] != base[path] for run, base in zip(runs, shared, strict=True)
        )
    ]
    if not fields and not others:
        return "No settings of its own."
    lines = ["| setting | `paper` | `released` | `small` | values | meaning |", "|---" * 6 + "|"]
    for path in [*fields, *others]:
        paper, *presets = (text(run[path]) for run in runs)
        field = fields.get(path)
        about = [allowed(field), " ".join(field.description.split())] if field else ["", ""]
        cells = [f"`{path}`", paper, *(value * (value != paper) for value in presets), *about]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def render(dataset):
    """`dataset` is the built-in recipe at any size."""
    data = dataclasses.replace(DataInfo.of(dataset), train_size=SIZES["train"])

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
    for name in METHODS:
        kind, inherited = method_class(name), Method.Config.model_fields
        parts += [
            f"### `{name}`",
            kind.__doc__,
            table(runs(name), "method", kind.Config, inherited, shared),
        ]
    return "\n\n".join(part.strip() for part in parts) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(builtin_dataset()), encoding="utf-8")
