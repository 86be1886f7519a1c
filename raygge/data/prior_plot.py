"""Draws how the answers to each question type differ between train and test."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

from raygge.data.outputs import named_output
from raygge.errors import InputError
from raygge.files import atomic

_FORMATS = ("png", "svg", "pdf")
_COLUMNS, _MOST_TYPES = 3, 12
_SIDES = {"train": (-0.2, "#0072b2"), "test": (0.2, "#e69f00")}


def plot_priors(
    priors: Sequence[Mapping[str, Any]], path: Path, inputs: Iterable[Path] = ()
) -> None:
    """Draw the `priors` entry of a summary of the files `inputs`."""
    kind = path.suffix[1:].lower()
    if kind not in _FORMATS:
        raise InputError(f"--plot {path}: end the name with .png, .svg or .pdf.")
    if not priors:
        raise InputError("--plot needs test answers, under question types that train has too.")
    # Answers such as "$5 or $6" are text, not formulas.
    style: dict[Any, Any] = {"text.parse_math": False, "text.usetex": False, "svg.fonttype": "none"}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = _draw(priors[:_MOST_TYPES])
        try:
            with atomic(named_output("--plot", path, inputs)) as partial:
                figure.savefig(partial, format=kind, dpi=130)
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}.") from None


def _draw(priors: Sequence[Mapping[str, Any]]) -> Figure:
    columns, rows = min(len(priors), _COLUMNS), -(-len(priors) // _COLUMNS)
    figure = Figure((3.8 * columns, 0.7 + 1.9 * rows), layout="constrained")
    for number, prior in enumerate(priors, start=1):
        axes = figure.add_subplot(rows, columns, number)
        places = range(len(prior["train"]))
        for side, (shift, color) in _SIDES.items():
            shares = list(prior[side].values())
            axes.barh([place + shift for place in places], shares, 0.4, color=color, label=side)
        axes.set_yticks(places, [_short(answer) for answer in prior["train"]])
        axes.set_title(f"{_short(prior['question_type'])} (shift {prior['shift']:.0f}%)", size=10)
        axes.set_xlim(0, 100)
        axes.invert_yaxis()
        axes.spines[["top", "right"]].set_visible(False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    figure.supxlabel("share of the type's questions, %", size=10)
    return figure


def _short(text: str) -> str:
    return text if len(text) <= 24 else text[:23] + "…"
