"""Plots of a table's rows. Each function returns None when there is nothing to draw."""

import itertools
from typing import Any

import numpy as np

from raygge.analysis.differences import paired
from raygge.analysis.findings import Findings
from raygge.reporting.canvas import COLOURS, GREY, Drawing, label, panels, single

_MARKERS = "osD^vP"
_CONTROL_MARKERS = "x+1*23"
_SHOWN_ROWS = 4


def validation_against_test(found: Findings) -> Drawing | None:
    val, test = "val/accuracy", "test/accuracy"
    results, controls = (
        [row for row in rows if val in row["values"] and test in row["values"]]
        for rows in (found.results, found.controls)
    )
    if not results:
        return None
    figure, axis = single(7.5, max(4, 0.4 + 0.19 * len(found.rows)))
    # Colours change fastest, so the first 36 rows all differ.
    looks = itertools.cycle(itertools.product(_MARKERS, COLOURS))
    styles = [
        *zip(results, looks, strict=False),
        *zip(controls, ((marker, "black") for marker in _CONTROL_MARKERS), strict=False),
    ]
    points = [
        axis.scatter(row["values"][val], row["values"][test], marker=marker, c=colour, s=36)
        for row, (marker, colour) in styles
    ]
    handles: list[Any] = list(points)
    names = [label(row["name"]) for row, _ in styles]
    if curve := [p for p in found.prior_curve if {val, test} <= p["metrics"].keys()]:
        x, y = ([point["metrics"][m]["mean"] for point in curve] for m in (val, test))
        # The curve runs on far beyond the rows, to where the model answers nonsense.
        least = min(min(row["values"][val]) for row, _ in styles)
        shown = 1 + sum(value >= least for value in x)
        handles += axis.plot(x[:shown], y[:shown], ".-", color=GREY, linewidth=1, zorder=0)
        names.append("baseline - t x prior")
    axis.set(xlabel="validation accuracy (%)", ylabel="test accuracy (%)")
    axis.grid(alpha=0.25)
    figure.legend(handles, names, loc="outside right upper")
    caption = "Each point is one seed, and controls are black. " + (
        "The grey curve is the baseline with ever more of the prior taken from its logits. A row's "
        "height above it is its test/gain, and a row on it only inverts the priors."
        if curve
        else "A method that gains on test while it falls on validation may only invert the priors."
    )
    return Drawing("Validation against test accuracy", caption, figure)


def differences(found: Findings) -> Drawing | None:
    metric = found.headline
    rows = [row for row in found.results if metric in row["differences"]]
    if not rows:
        return None
    reference = next(row for row in found.results if row["name"] == found.reference)
    figure, axis = single(height=1 + 0.3 * len(rows))
    axis.axvline(0, color=GREY, linewidth=1)
    for place, row in enumerate(rows):
        difference, seeds = row["differences"][metric], paired(row, reference, metric)
        if difference["interval"]:
            axis.plot(difference["interval"], [place] * 2, "|-", color=COLOURS[0])
        axis.plot(difference["mean"], place, "o", color=COLOURS[0])
        axis.plot(seeds, [place + 0.25] * len(seeds), ".", color=GREY, markersize=4)
    axis.set_yticks(range(len(rows)), [label(row["name"]) for row in rows])
    axis.set_ylim(len(rows) - 0.4, -0.6)
    axis.set_xlabel(f"{metric} minus {label(reference['name'], 30)} (points)")
    axis.grid(axis="x", alpha=0.25)
    caption = "Means with 95% t intervals, paired by seed. Grey dots are single seeds."
    return Drawing("Differences from the reference", caption, figure)


def answers(found: Findings) -> Drawing | None:
    def rank(name: str) -> tuple[bool, float]:
        row = next(row for row in found.results if row["name"] == name)
        return name != found.reference, -row["metrics"][found.headline]["mean"]

    names = sorted(found.predicted_answers, key=rank)[:_SHOWN_ROWS]
    if not names or not found.true_answers.get("test"):
        return None
    series = [
        ("true, train", found.true_answers["train"], "#C8C8C8"),
        ("true, test", found.true_answers["test"], "#333333"),
        *(
            (name, found.predicted_answers[name], c)
            for name, c in zip(names, COLOURS, strict=False)
        ),
    ]
    kinds = found.true_answers["test"]
    figure, axes = panels(len(kinds), height=1.4, below=0.95, above=0.75)
    width = 0.84 / len(series)
    for axis, (kind, shown) in zip(axes, kinds.items(), strict=True):
        places = np.arange(len(shown))
        bars = [
            axis.bar(
                places + (number - (len(series) - 1) / 2) * width,
                [shares[kind][answer] for answer in shown],
                width,
                color=colour,
            )
            for number, (_, shares, colour) in enumerate(series)
        ]
        axis.set_xticks(
            places, [label(a, 12) for a in shown], rotation=35, ha="right", rotation_mode="anchor"
        )
        axis.set(title=label(kind, 30), ylim=(0, 100), yticks=[0, 50, 100])
    figure.supylabel("share of the type's questions (%)", fontsize=9, x=0.01)
    columns = len(series) if len(kinds) > 3 else 3
    figure.legend(
        [group[0] for group in bars],
        [label(s[0], 22) for s in series],
        loc="upper center",
        ncols=columns,
    )
    caption = "The largest question types of the test split, and their commonest answers. Colours "
    caption += "are predictions on test, averaged over seeds"
    caption += ": the reference and the best rows." if len(found.results) > _SHOWN_ROWS else "."
    return Drawing("Predicted against true answers", caption, figure)
