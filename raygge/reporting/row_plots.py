"""Plots of a table's rows. Each function returns None when there is nothing to draw."""

from typing import Any

import numpy as np

from raygge.analysis.differences import paired
from raygge.analysis.findings import Findings
from raygge.reporting import intervals, terms
from raygge.reporting.canvas import GREY, Drawing, label, panels, single
from raygge.reporting.palette import Palette

_CONTROL_MARKERS = {"prior": "x", "inverted_prior": "+", "prior_corrected": "*", "baseline": "2"}
_SHOWN_ROWS = 4


def validation_against_test(found: Findings, palette: Palette) -> Drawing | None:
    val, test = "val/accuracy", "test/accuracy"
    results, controls = (
        [row for row in rows if val in row["values"] and test in row["values"]]
        for rows in (found.results, found.controls)
    )
    if not results:
        return None
    figure, axis = single(6.5, max(3.6, 0.4 + 0.19 * len(found.rows)))
    handles: list[Any] = []
    for row in results:
        look, x, y = palette.of_row(row["name"]), row["values"][val], row["values"][test]
        handles += axis.plot(x, y, look.marker, color=look.colour, markerfacecolor=look.face)
    for row in controls:
        marker = _CONTROL_MARKERS.get(row["method"], "1")
        handles += axis.plot(row["values"][val], row["values"][test], marker, color="black", ms=7)
    drawn = [*results, *controls]
    names = [label(row["name"]) for row in drawn]
    if curve := [p for p in found.prior_curve if {val, test} <= p["metrics"].keys()]:
        xs, ys = ([point["metrics"][m]["mean"] for point in curve] for m in (val, test))
        # The curve runs on far beyond the rows, to where the model answers nonsense.
        least = min(min(row["values"][val]) for row in drawn)
        shown = 1 + sum(value >= least for value in xs)
        handles += axis.plot(xs[:shown], ys[:shown], ".-", color=GREY, linewidth=1, zorder=0)
        names.append("prior curve")
    axis.set(xlabel="in-domain accuracy (%)", ylabel="test accuracy (%)")
    axis.grid(alpha=0.25)
    figure.legend(handles, names, loc="outside right upper")
    caption = "Each point is one seed, and controls are black. " + (
        "The grey curve is the baseline with ever more of the prior taken from its logits. A row's "
        "height above it is its test/gain, and a row on it only inverts the priors."
        if curve
        else "A method that gains on test while it falls in-domain may only invert the priors."
    )
    return Drawing("In-domain against test accuracy", caption, figure)


def differences(found: Findings, palette: Palette) -> Drawing | None:
    metric = found.headline
    rows = [row for row in found.results if metric in row["differences"]]
    if not rows:
        return None
    reference = next(row for row in found.results if row["name"] == found.reference)
    figure, axis = single(height=1 + 0.3 * len(rows))
    axis.axvline(0, color=GREY, linewidth=1)
    shown = [intervals.shown(row["differences"][metric]) for row in rows]
    for place, (row, interval) in enumerate(zip(rows, shown, strict=True)):
        look, seeds = palette.of_row(row["name"]), paired(row, reference, metric)
        if interval.ends:
            line = "|:" if intervals.is_marked(interval, shown) else "|-"
            axis.plot(interval.ends, [place] * 2, line, color=look.colour)
        mean = row["differences"][metric]["mean"]
        axis.plot(mean, place, look.marker, color=look.colour, markerfacecolor=look.face)
        axis.plot(seeds, [place + 0.25] * len(seeds), ".", color=GREY, markersize=4)
    axis.set_yticks(range(len(rows)), [label(row["name"]) for row in rows])
    axis.set_ylim(len(rows) - 0.4, -0.6)
    axis.set_xlabel(f"{terms.in_words(metric)} minus {label(reference['name'], 30)} (points)")
    axis.grid(axis="x", alpha=0.25)
    caption = f"Means with 95% intervals. Grey dots are single seeds. {intervals.described(shown)}"
    caption += " The mark is a dotted line." * any(intervals.is_marked(i, shown) for i in shown)
    return Drawing("Differences from the reference", caption, figure)


def answers(found: Findings, palette: Palette) -> Drawing | None:
    def rank(name: str) -> tuple[bool, float]:
        row = next(row for row in found.results if row["name"] == name)
        return name != found.reference, -row["metrics"][found.headline]["mean"]

    names = sorted(found.predicted_answers, key=rank)[:_SHOWN_ROWS]
    if not names or not found.true_answers.get("test"):
        return None
    series = [
        ("true, train", found.true_answers["train"], "#C8C8C8", False),
        ("true, test", found.true_answers["test"], "#333333", False),
    ]
    for name in names:
        look = palette.of_row(name)
        # Beyond ten methods, two rows may share a colour.
        is_hollow = look.is_hollow or (look.colour, False) in [s[2:] for s in series]
        series.append((name, found.predicted_answers[name], look.colour, is_hollow))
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
                color="white" if is_hollow else colour,
                edgecolor=colour,
                linewidth=0.8 * is_hollow,
            )
            for number, (_, shares, colour, is_hollow) in enumerate(series)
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
