"""Saves a folder's plots, and draws those of its rows.

They use no pyplot, so they need no display and leave no global state. Each function that draws
returns None when there is nothing to draw.
"""

import io
import itertools
import logging
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.text import Text
from matplotlib.ticker import NullLocator

from raygge.analysis.controls import CONTROLS
from raygge.analysis.findings import Findings
from raygge.analysis.statistics import paired, widest
from raygge.reporting import terms
from raygge.reporting.document import Plot
from raygge.reporting.figures import (
    COLOURS,
    GREY,
    Drawing,
    Look,
    Palette,
    one_panel,
    panels,
    row_of,
    shortened,
)
from raygge.reporting.trial_plots import history, importance, pareto, slices
from raygge.reporting.wording import setting
from raygge.results.row import Row
from raygge.results.run import Shares

log = logging.getLogger(__name__)

_DOTS_PER_INCH = 125
_SHOWN_ROWS = 4
_COLUMN = 3.3  # inches: the width of a paper's column
_WIDE_RANGE, _MOST_TICKS = 20, 7
_STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "grid.alpha": 0.25,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


def draw(found: Findings, palette: Palette, prefix: str) -> list[Plot]:
    """Return every plot. One that fails is reported and left out. `prefix` starts each name."""
    wanted: list[tuple[str, str, Callable[[], Drawing | None]]] = [
        ("grid", "", partial(grid, found)),
        ("differences", "", partial(differences, found, palette)),
        ("val_against_test", "", partial(validation_against_test, found, palette)),
        ("answers", "", partial(answers, found, palette)),
    ]
    for number, search in enumerate(found.searches, start=1):
        stem = ""
        if len(found.searches) > 1:
            stem = f"{number}-{re.sub(r'[^A-Za-z0-9_-]+', '_', search.name)[:40]}-"
        colour = palette.look(row_of(search, found)).colour
        for plot in (history, pareto, importance, slices):
            make = partial(plot, search, colour)
            wanted.append((stem + plot.__name__, found.prefix(search), make))
    plots = []
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for name, owner, maker in wanted:
            try:
                if drawing := maker():
                    plots.append(_save(prefix + name, owner, drawing, found))
            except Exception as error:  # no picture is worth the tables
                log.warning(f"could not draw the plot {name}: {type(error).__name__}: {error}")
    return plots


def _save(name: str, owner: str, drawing: Drawing, found: Findings) -> Plot:
    figure = drawing.figure
    if found.oracle:
        figure.text(0.995, 0.005, "ORACLE", ha="right", va="bottom", color="red")
    if found.labels:
        for text in figure.findobj(Text):
            text.set_parse_math(text.get_text() in found.labels.values())
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", dpi=_DOTS_PER_INCH)
    figure.set_layout_engine("none")  # Laying it out again would double the PDF's cost.
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    title, width = owner + drawing.title, figure.get_figwidth()
    return Plot(name, title, drawing.caption, width, png.getvalue(), pdf.getvalue())


def _name(found: Findings, row: str, limit: int = 40) -> str:
    """Return a row's name for a figure. The user's label stays whole, as it may hold maths."""
    return found.labels.get(row) or shortened(row, limit)


def grid(found: Findings) -> Drawing | None:
    """Draw a study's `grid`: a curve over its only setting, or a heat map over several."""
    rows = [row for row in found.results if found.headline in row["metrics"]]
    if len(rows) < 2 or not (axes := _grid_axes(found, rows)):
        return None
    # The last setting goes across. Rows whose names agree before it form a line.
    word, path = axes[-1]
    values: dict[str, Any] = {}
    lines: dict[str, dict[str, Row]] = {}
    for row in rows:
        value = found.settings[row["name"]][path]
        values[setting(value)] = value
        name = f", {row['name']}".rpartition(f", {word}=")[0].removeprefix(", ")
        lines.setdefault(name, {})[setting(value)] = row
    if len(axes) > 1:
        return _heat_map(found, lines, path, values)
    return _curves(found, lines, path, values)


def _grid_axes(found: Findings, rows: Sequence[Row]) -> list[tuple[str, str]]:
    """Return the word and the path of each setting that the names of a grid's rows end with."""
    axes, first = [], rows[0]["name"]
    for word in re.findall(r"(?:^|, )([\w.]+)=", first):
        paths = (p for p in found.settings.get(first, {}) if word in (p, p.rpartition(".")[2]))
        for path in paths:
            values = [found.settings[row["name"]].get(path) for row in rows]
            is_shared = all(path in found.settings[row["name"]] for row in rows)
            is_named = all(f", {word}=" in f", {row['name']}" for row in rows)
            if is_shared and is_named and any(value != values[0] for value in values):
                axes.append((word, path))
                break
    return axes


def _curves(
    found: Findings, lines: Mapping[str, Mapping[str, Row]], path: str, values: Mapping[str, Any]
) -> Drawing:
    figure, axis = one_panel(_COLUMN, 2.4)
    is_numeric = all(type(value) in (int, float) for value in values.values())
    xs = values if is_numeric else {text: place for place, text in enumerate(values)}
    handles = []
    for line, colour in zip(lines.values(), itertools.cycle(COLOURS)):
        texts = sorted(line, key=xs.__getitem__)
        scores = [line[text]["metrics"][found.headline] for text in texts]
        means, sds = [s["mean"] for s in scores], [s["sd"] or 0 for s in scores]
        places, style = [xs[text] for text in texts], "o-" if is_numeric else "o"
        handles.append(axis.errorbar(places, means, sds, fmt=style, color=colour, ms=4, capsize=2))
    if is_numeric and 0 < _WIDE_RANGE * min(xs.values()) <= max(xs.values()):
        axis.set_xscale("log")
        axis.xaxis.set_minor_locator(NullLocator())
    if len(xs) <= _MOST_TICKS or not is_numeric:
        axis.set_xticks(list(xs.values()), [shortened(text, 12) for text in xs])
    axis.set(xlabel=shortened(path), ylabel=f"{terms.in_words(found.headline)} (%)")
    axis.margins(x=0.08)
    axis.grid()
    if len(lines) > 1:
        axis.legend(handles, [shortened(name, 24) for name in lines])
    return Drawing("The grid", "Means over seeds, with a bar of one sd to each side.", figure)


def _heat_map(
    found: Findings, lines: Mapping[str, Mapping[str, Row]], path: str, values: Mapping[str, Any]
) -> Drawing:
    means = np.full((len(lines), len(values)), np.nan)
    for number, line in enumerate(lines.values()):
        for text, row in line.items():
            means[number, list(values).index(text)] = found.mean(row)
    width = 1 + 0.075 * min(40, max(map(len, lines))) + 0.5 * len(values)
    figure, axis = one_panel(max(_COLUMN, min(width, 16)), min(0.8 + 0.32 * len(lines), 16))
    axis.imshow(means, cmap="Blues", aspect="auto")
    dark = 0.4 * np.nanmin(means) + 0.6 * np.nanmax(means)
    for (number, place), mean in np.ndenumerate(means):
        if not np.isnan(mean):
            colour = "white" if mean > dark else "black"
            axis.text(place, number, f"{mean:.1f}", ha="center", va="center", color=colour)
    axis.set_xticks(range(len(values)), [shortened(value, 10) for value in values])
    axis.set_yticks(range(len(lines)), map(shortened, lines))
    axis.set(xlabel=shortened(path), title=f"{terms.in_words(found.headline)} (%)")
    axis.spines[:].set_visible(False)
    return Drawing("The grid", "Each cell is the mean over seeds.", figure)


def validation_against_test(found: Findings, palette: Palette) -> Drawing | None:
    val, test = "val/accuracy", "test/accuracy"
    results, controls = (
        [row for row in rows if val in row["values"] and test in row["values"]]
        for rows in (found.results, found.controls)
    )
    if not results:
        return None
    figure, axis = one_panel(6.5, max(3.6, 0.4 + 0.19 * len(found.rows)))
    handles: list[Any] = []
    for row in results:
        look, x, y = palette.look(row["name"]), row["values"][val], row["values"][test]
        handles += axis.plot(x, y, look.marker, color=look.colour, markerfacecolor=look.face)
    for row in controls:
        marker = CONTROLS[row["method"]].marker if row["method"] in CONTROLS else "1"
        handles += axis.plot(row["values"][val], row["values"][test], marker, color="black", ms=7)
    drawn = [*results, *controls]
    names = [_name(found, row["name"]) for row in drawn]
    caption = "A method that gains on test while it falls in-domain may only invert the priors."
    if curve := [p for p in found.prior_curve if {val, test} <= p["metrics"].keys()]:
        xs, ys = ([point["metrics"][m]["mean"] for point in curve] for m in (val, test))
        # The curve runs on far beyond the rows, to where the model answers nonsense.
        least = min(min(row["values"][val]) for row in drawn)
        shown = 1 + sum(value >= least for value in xs)
        handles += axis.plot(xs[:shown], ys[:shown], ".-", color=GREY, linewidth=1, zorder=0)
        names.append("prior curve")
        caption = (
            "The grey curve is the baseline with ever more of the prior taken from its logits. A "
            "row's test/gain is its height above the curve's best point that lies no further left."
        )
    axis.set(xlabel="in-domain accuracy (%)", ylabel="test accuracy (%)")
    axis.grid()
    figure.legend(handles, names, loc="outside right upper")
    caption = f"Each point is one seed, and controls are black. {caption}"
    return Drawing("In-domain against test accuracy", caption, figure)


def differences(found: Findings, palette: Palette) -> Drawing | None:
    metric = found.headline
    rows = [row for row in found.results if metric in row["differences"]]
    if not rows or not (reference := found.row(found.reference)):
        return None
    figure, axis = one_panel(height=1 + 0.3 * len(rows))
    axis.axvline(0, color=GREY, linewidth=1)
    shown = [widest(row["differences"][metric]) for row in rows]
    for place, (row, interval) in enumerate(zip(rows, shown, strict=True)):
        look, seeds = palette.look(row["name"]), paired(row, reference, metric)
        if interval.ends:
            line = "|:" if terms.covers_less(interval, shown) else "|-"
            axis.plot(interval.ends, [place] * 2, line, color=look.colour)
        mean = row["differences"][metric]["mean"]
        axis.plot(mean, place, look.marker, color=look.colour, markerfacecolor=look.face)
        axis.plot(seeds, [place + 0.25] * len(seeds), ".", color=GREY, markersize=4)
    axis.set_yticks(range(len(rows)), [_name(found, row["name"]) for row in rows])
    axis.set_ylim(len(rows) - 0.4, -0.6)
    axis.set_xlabel(f"difference in {terms.in_words(metric)} (points)")
    name = _name(found, reference["name"])
    axis.text(0, 1.01, name, ha="center", va="bottom", transform=axis.get_xaxis_transform())
    axis.grid(axis="x")
    caption = f"Means with 95% intervals. Grey dots are single seeds. {terms.coverage(shown)}"
    if any(terms.covers_less(interval, shown) for interval in shown):
        caption += " The mark is a dotted line."
    return Drawing("Differences from the reference", caption, figure)


def answers(found: Findings, palette: Palette) -> Drawing | None:
    predicted, true = _predicted_shares(found), found.outline.true_answers
    if not predicted or not true.get("test"):
        return None
    rows = [row for row in found.results if row["name"] in predicted]
    rows.sort(key=lambda row: (row["name"] != found.reference, -found.mean(row)))
    names, series = ["true, train", "true, test"], [true["train"], true["test"]]
    looks = [Look("#C8C8C8"), Look("#333333")]
    for row in rows[:_SHOWN_ROWS]:
        look = palette.look(row["name"])
        # Beyond ten methods, two rows may share a colour.
        is_taken = any(other.face == look.colour for other in looks)
        looks.append(look._replace(is_hollow=look.is_hollow or is_taken))
        names.append(_name(found, row["name"], 22))
        series.append(predicted[row["name"]])
    figure, axes = panels(len(true["test"]), height=1.4, below=0.95, above=0.75)
    width = 0.84 / len(series)
    for axis, (kind, shown) in zip(axes, true["test"].items(), strict=True):
        places = np.arange(len(shown))
        for number, (shares, look) in enumerate(zip(series, looks, strict=True)):
            axis.bar(
                places + (number - (len(series) - 1) / 2) * width,
                [shares[kind][answer] for answer in shown],
                width,
                color=look.face,
                edgecolor=look.colour,
                linewidth=0.8 if look.is_hollow else 0,
            )
        ticks = [shortened(answer, 12) for answer in shown]
        axis.set_xticks(places, ticks, rotation=35, ha="right", rotation_mode="anchor")
        axis.set(title=shortened(kind, 30), ylim=(0, 100), yticks=[0, 50, 100])
    figure.supylabel("share of the type's questions (%)", fontsize=9, x=0.01)
    handles = [bars[0] for bars in axes[-1].containers]
    figure.legend(handles, names, loc="upper center", ncols=len(series) if len(axes) > 3 else 3)
    caption = "The largest question types of the test split, and their commonest answers. Colours "
    caption += "are predictions on test, averaged over seeds"
    caption += ": the reference and the best rows." if len(found.results) > _SHOWN_ROWS else "."
    return Drawing("Predicted against true answers", caption, figure)


def _predicted_shares(found: Findings) -> dict[str, Shares]:
    """Return the shares of each row's answers on test, averaged over its seeds."""
    means = {}
    for row in found.outline.rows:
        runs = (found.runs[key] for key in row.keys if key in found.runs)
        if seeds := [run.diagnostics["answers"] for run in runs if run.diagnostics.get("answers")]:
            means[row.name] = {
                kind: {answer: fmean(own[kind][answer] for own in seeds) for answer in shares}
                for kind, shares in seeds[0].items()
            }
    return means
