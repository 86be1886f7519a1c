"""A report's plots. They use no pyplot, so they need no display and leave no global state.

Each function that draws returns None when there is nothing to draw.
"""

import functools
import io
import itertools
import logging
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, FormatStrFormatter, MaxNLocator, NullLocator
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from raygge import plugins
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import paired
from raygge.reporting import terms
from raygge.reporting.document import Plot
from raygge.reporting.terms import BASELINES, method_of
from raygge.reporting.wording import one_line, setting
from raygge.results.row import Row
from raygge.results.run import sign

log = logging.getLogger(__name__)

GREY = "#767676"
_COLUMN = 3.3  # inches: the width of a paper's column
_WIDE_RANGE, _MOST_TICKS = 20, 7
STYLE = {
    "text.parse_math": False,  # a name may hold dollar signs
    "text.usetex": False,
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # conferences refuse Type 3 fonts
}


class Drawing(NamedTuple):
    title: str
    caption: str
    figure: Figure


def single(width: float = 5.5, height: float = 3) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def panels(count: int, height: float, below: float, above: float) -> tuple[Figure, list[Axes]]:
    """Up to four across. Margins are fixed, in inches: fitting many panels' labels is slow."""
    columns = min(count, 4)
    rows = math.ceil(count / columns)
    width, total = max(0.8 + 2.3 * columns, 4.5), rows * (height + below) + above
    figure = Figure((width, total))
    grid = figure.add_gridspec(
        rows,
        columns,
        left=0.7 / width,
        right=1 - 0.2 / width,
        top=1 - above / total,
        bottom=below / total,
        hspace=below / height,
        wspace=0.12,
    )
    axes = [figure.add_subplot(grid[divmod(index, columns)]) for index in range(count)]
    for index, axis in enumerate(axes):
        axis.tick_params(labelleft=index % columns == 0)
    return figure, axes


def label(text: str, limit: int = 40) -> str:
    text = one_line(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


# Okabe and Ito's colours, then four of Tol's. Both sets suit readers with colour blindness.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99"),
)
_MARKERS = "osD^vP"


class Look(NamedTuple):
    colour: str
    marker: str
    is_hollow: bool
    """A sweep's untuned row has its method's colour, and is drawn hollow."""

    @property
    def face(self) -> str:
        return "white" if self.is_hollow else self.colour


class Palette:
    def __init__(self, folders: Sequence[Findings]) -> None:
        """Give the baseline the first colour, and other methods the rest as they first appear."""
        names = [method_of(row["name"]) for found in folders for row in found.results]
        names += [self._searched(s.name, found) for found in folders for s in found.searches]
        others = dict.fromkeys(name for name in names if name not in BASELINES)
        self._places = dict.fromkeys(BASELINES, 0) | {n: i for i, n in enumerate(others, start=1)}

    def of_row(self, name: str) -> Look:
        """Colours change fastest, so the first 60 methods all look different."""
        turn, place = divmod(self._places[method_of(name)], len(_COLOURS))
        return Look(_COLOURS[place], _MARKERS[turn % len(_MARKERS)], name.endswith(" (defaults)"))

    def of_search(self, name: str, found: Findings) -> Look:
        """Return the look of the row that the search's winner becomes."""
        return self.of_row(self._searched(name, found))

    @staticmethod
    def _searched(name: str, found: Findings) -> str:
        if len(found.searches) > 1:
            return method_of(name)
        return next(
            (method_of(r["name"]) for r in found.results if "search" in r), method_of(found.name)
        )


_DOTS_PER_INCH = 125


def draw(found: Findings, palette: Palette, prefix: str) -> list[Plot]:
    """Return every plot. One that fails is reported and left out. `prefix` starts each name."""
    makers: dict[str, tuple[str, Callable[[], Drawing | None]]] = {
        "grid": ("", lambda: grid(found)),
        "differences": ("", lambda: differences(found, palette)),
        "val_against_test": ("", lambda: validation_against_test(found, palette)),
        "answers": ("", lambda: answers(found, palette)),
    }
    for number, search in enumerate(found.searches, start=1):
        stem = owner = ""
        if len(found.searches) > 1:
            stem = f"{number}-{re.sub(r'[^A-Za-z0-9_-]+', '_', search.name)[:40]}-"
            owner = f"{search.name}: "
        colour = palette.of_search(search.name, found).colour
        for plot in (history, pareto, importance, slices):
            makers[stem + plot.__name__] = owner, functools.partial(plot, search, colour)
    plots = []
    with matplotlib.style.context(["default", STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        for name, (owner, make) in makers.items():
            try:
                if drawing := make():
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
    figure.savefig(png := io.BytesIO(), format="png", dpi=_DOTS_PER_INCH)
    figure.set_layout_engine("none")  # Laying it out again would double the PDF's cost.
    figure.savefig(pdf := io.BytesIO(), format="pdf", metadata={"CreationDate": None})
    title, width = owner + drawing.title, figure.get_figwidth()
    return Plot(name, title, drawing.caption, width, png.getvalue(), pdf.getvalue())


def _name(found: Findings, row: str, limit: int = 40) -> str:
    """Return a row's name for a figure. The user's label stays whole, as it may hold maths."""
    return found.labels.get(row) or label(row, limit)


def grid(found: Findings) -> Drawing | None:
    """Draw a study's `grid`: a curve over its only setting, or a heat map over several."""
    rows = [row for row in found.results if found.headline in row["metrics"]]
    if len(rows) < 2 or not (axes := _grid_axes(found, rows)):
        return None
    word, path = axes[-1]
    values = list(dict.fromkeys(setting(found.settings[row["name"]][path]) for row in rows))
    lines: dict[str, dict[int, Row]] = {}
    for row in rows:
        name = f", {row['name']}".rpartition(f", {word}=")[0].removeprefix(", ")
        place = values.index(setting(found.settings[row["name"]][path]))
        lines.setdefault(name, {})[place] = row
    if len(axes) > 1:
        return _heat_map(found, lines, path, values)
    figure, axis = single(_COLUMN, 2.4)
    exact = {
        place: found.settings[r["name"]][path] for own in lines.values() for place, r in own.items()
    }
    is_numeric = all(type(value) in (int, float) for value in exact.values())
    xs = exact if is_numeric else {place: place for place in exact}
    handles = []
    for own, colour in zip(lines.values(), itertools.cycle(_COLOURS)):
        places = sorted(own, key=xs.__getitem__)
        scores = [own[place]["metrics"][found.headline] for place in places]
        means, sds = [s["mean"] for s in scores], [s["sd"] or 0 for s in scores]
        style = "o-" if is_numeric else "o"
        handles.append(
            axis.errorbar(
                [xs[p] for p in places], means, sds, fmt=style, color=colour, ms=4, capsize=2
            )
        )
    if is_numeric and 0 < _WIDE_RANGE * min(xs.values()) <= max(xs.values()):
        axis.set_xscale("log")
        axis.xaxis.set_minor_locator(NullLocator())
    if len(values) <= _MOST_TICKS or not is_numeric:
        axis.set_xticks([xs[place] for place in exact], [label(values[p], 12) for p in exact])
    axis.set(xlabel=label(path), ylabel=f"{terms.in_words(found.headline)} (%)")
    axis.margins(x=0.08)
    axis.grid(alpha=0.25)
    if len(lines) > 1:
        axis.legend(handles, [label(name, 24) for name in lines])
    return Drawing("The grid", "Means over seeds, with a bar of one sd to each side.", figure)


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


def _heat_map(
    found: Findings, lines: Mapping[str, Mapping[int, Row]], path: str, values: Sequence[str]
) -> Drawing:
    means = np.full((len(lines), len(values)), np.nan)
    for line, own in enumerate(lines.values()):
        for place, row in own.items():
            means[line, place] = found.mean(row)
    width = 1 + 0.075 * min(40, max(map(len, lines))) + 0.5 * len(values)
    figure, axis = single(max(_COLUMN, min(width, 16)), min(0.8 + 0.32 * len(lines), 16))
    axis.imshow(means, cmap="Blues", aspect="auto")
    dark = 0.4 * np.nanmin(means) + 0.6 * np.nanmax(means)
    for (line, place), mean in np.ndenumerate(means):
        if not np.isnan(mean):
            colour = "white" if mean > dark else "black"
            axis.text(place, line, f"{mean:.1f}", ha="center", va="center", color=colour)
    axis.set_xticks(range(len(values)), [label(value, 10) for value in values])
    axis.set_yticks(range(len(lines)), map(label, lines))
    axis.set(xlabel=label(path), title=f"{terms.in_words(found.headline)} (%)")
    axis.spines[:].set_visible(False)
    return Drawing("The grid", "Each cell is the mean over seeds.", figure)


_CONTROL_MARKERS = {
    "prior": "x",
    "inverted_prior": "+",
    "prior_corrected": "*",
    "baseline": "2",
    "baseline_inverted": "X",
}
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
    names = [_name(found, row["name"]) for row in drawn]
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
        "test/gain is its height above the curve's best point that lies no further left."
        if curve
        else "A method that gains on test while it falls in-domain may only invert the priors."
    )
    return Drawing("In-domain against test accuracy", caption, figure)


def differences(found: Findings, palette: Palette) -> Drawing | None:
    metric = found.headline
    rows = [row for row in found.results if metric in row["differences"]]
    if not rows or not (reference := found.row(found.reference)):
        return None
    figure, axis = single(height=1 + 0.3 * len(rows))
    axis.axvline(0, color=GREY, linewidth=1)
    shown = [terms.shown_interval(row["differences"][metric]) for row in rows]
    for place, (row, interval) in enumerate(zip(rows, shown, strict=True)):
        look, seeds = palette.of_row(row["name"]), paired(row, reference, metric)
        if interval.ends:
            line = "|:" if terms.is_marked(interval, shown) else "|-"
            axis.plot(interval.ends, [place] * 2, line, color=look.colour)
        mean = row["differences"][metric]["mean"]
        axis.plot(mean, place, look.marker, color=look.colour, markerfacecolor=look.face)
        axis.plot(seeds, [place + 0.25] * len(seeds), ".", color=GREY, markersize=4)
    axis.set_yticks(range(len(rows)), [_name(found, row["name"]) for row in rows])
    axis.set_ylim(len(rows) - 0.4, -0.6)
    axis.set_xlabel(f"difference in {terms.in_words(metric)} (points)")
    name = _name(found, reference["name"])
    axis.text(0, 1.01, name, ha="center", va="bottom", transform=axis.get_xaxis_transform())
    axis.grid(axis="x", alpha=0.25)
    caption = f"Means with 95% intervals. Grey dots are single seeds. {terms.coverage(shown)}"
    if any(terms.is_marked(interval, shown) for interval in shown):
        caption += " The mark is a dotted line."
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
        series.append(
            (_name(found, name, 22), found.predicted_answers[name], look.colour, is_hollow)
        )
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
                linewidth=0.8 if is_hollow else 0,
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
        [own[0] for own in series],
        loc="upper center",
        ncols=columns,
    )
    caption = "The largest question types of the test split, and their commonest answers. Colours "
    caption += "are predictions on test, averaged over seeds"
    caption += ": the reference and the best rows." if len(found.results) > _SHOWN_ROWS else "."
    return Drawing("Predicted against true answers", caption, figure)


def history(search: SearchOutcome, colour: str) -> Drawing | None:
    if not search.complete:
        return None
    objective = search.objectives[0]
    figure, axis = single()
    unmet = {t["number"]: t["metrics"][objective] for t in search.complete if t["unmet"]}
    numbers = [number for number in search.scores if number not in unmet]
    values = [t["metrics"][objective] for t in search.complete if not t["unmet"]]
    leading = list(itertools.accumulate(values, max if sign(objective) > 0 else min))
    axis.step(
        numbers, leading, where="post", color="black", linewidth=1, label="best so far", zorder=1
    )
    axis.scatter(numbers, values, color=colour, s=22, label="complete")
    if unmet:
        axis.scatter([*unmet], [*unmet.values()], color=GREY, s=22, marker="v", label="infeasible")
    pruned = [t for t in search.trials if t["state"] == "pruned" and objective in t["metrics"]]
    if pruned:
        xs, ys = [t["number"] for t in pruned], [t["metrics"][objective] for t in pruned]
        axis.scatter(xs, ys, facecolors="none", edgecolors=GREY, s=22, label="pruned")
    if failed := [t["number"] for t in search.trials if t["state"] == "failed"]:
        floor, (low, high) = axis.get_xaxis_transform(), axis.get_ylim()
        axis.set_ylim(low - 0.15 * (high - low), high)  # The crosses stand below every score.
        axis.plot(failed, [0.03] * len(failed), "kx", transform=floor, label="failed")
    axis.set(xlabel="trial", ylabel=f"{objective} (%)")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    figure.legend(loc="outside upper center", ncols=4)
    caption = "The best score is optimistic, because it was picked."
    return Drawing("Search history", caption, figure)


def importance(search: SearchOutcome, colour: str) -> Drawing | None:
    if not (shares := search.importances()):
        return None
    figure, axis = single(height=0.8 + 0.22 * len(shares))
    bars = axis.barh(range(len(shares)), [100 * x for x in shares.values()], color=colour)
    axis.bar_label(bars, fmt="%.0f", padding=2)
    axis.set_yticks(range(len(shares)), map(label, shares))
    axis.set(xlabel=f"importance for {search.objectives[0]} (%)", ylim=(len(shares) - 0.4, -0.6))
    caption = (
        f"Optuna's PED-ANOVA, from {len(search.complete)} complete trials. Most random halves of "
        "them give the same leader, and like shares."
    )
    return Drawing("Parameter importance", caption, figure)


def slices(search: SearchOutcome, colour: str) -> Drawing | None:
    if not (ranges := search.distributions):
        return None
    figure, axes = panels(len(ranges), height=1.4, below=0.6, above=0.15)
    by_number = search.scores
    scores = list(by_number.values())
    margin = 0.08 * (max(scores) - min(scores)) or 1
    best, failed = search.best, [trial for trial in search.trials if trial["state"] == "failed"]
    for axis, (path, found) in zip(axes, ranges.items(), strict=True):
        trials = [trial for trial in (*search.complete, *failed) if path in trial["params"]]
        places = [trial["params"][path] for trial in trials]
        if isinstance(found, CategoricalDistribution):
            numeric = all(isinstance(value, int | float) for value in places)
            names = [*dict.fromkeys(map(setting, sorted(places, key=None if numeric else str)))]
            shown = [label(plugins.short_name(name), 36 // len(names)) for name in names]
            places = [names.index(setting(value)) for value in places]
            axis.set_xticks(range(len(names)), shown)
            axis.set_xlim(-0.5, len(names) - 0.5)
        elif isinstance(found, FloatDistribution | IntDistribution):
            _numeric_axis(axis, found)
        scored = [by_number[trial["number"]] for trial in trials if trial["number"] in by_number]
        rims = ["black" if trial is best else colour for trial in trials[: len(scored)]]
        sizes = [60 if rim == "black" else 16 for rim in rims]
        axis.scatter(places[: len(scored)], scored, sizes, colour, edgecolors=rims, clip_on=False)
        if lost := places[len(scored) :]:
            floor = axis.get_xaxis_transform()
            axis.plot(lost, [0.04] * len(lost), "kx", markersize=4, transform=floor)
        axis.set(
            xlabel=label(path, 32),
            ylim=(min(scores) - (3 if failed else 1) * margin, max(scores) + margin),
        )
        axis.yaxis.set_major_locator(MaxNLocator(4))
    figure.supylabel(f"{search.objectives[0]} (%)", fontsize=9, x=0.01)
    caption = "Each point is a complete trial, and the best is ringed. Other settings vary too."
    if failed:
        caption += " Crosses are failed trials, which have no score."
    return Drawing("A slice for each parameter", caption, figure)


def pareto(search: SearchOutcome, colour: str) -> Drawing | None:
    if len(search.objectives) < 2 or not search.complete:
        return None
    figure, axis = single(height=3.5)
    for on_front, name in ((False, "other trials"), (True, "Pareto front")):
        trials = [t for t in search.complete if (t["number"] in search.pareto) == on_front]
        if points := sorted((*trial["values"][:2], trial["number"]) for trial in trials):
            xs, ys, _ = zip(*points, strict=True)
            joined = on_front and len(search.objectives) == 2
            shade = colour if on_front else GREY
            axis.plot(xs, ys, "o-" if joined else "o", color=shade, markersize=5, label=name)
        for x, y, number in points if on_front else ():
            axis.annotate(str(number), (x, y), xytext=(4, 4), textcoords="offset points")
    axis.set(xlabel=f"{search.objectives[0]} (%)", ylabel=f"{search.objectives[1]} (%)")
    axis.margins(0.08)
    figure.legend(loc="outside upper center", ncols=2)
    return Drawing("Pareto front", "The numbers are those of the trials.", figure)


def _numeric_axis(axis: Axes, found: FloatDistribution | IntDistribution) -> None:
    if found.log:
        axis.set_xscale("log")
        middle = float(f"{(found.low * found.high) ** 0.5:.1g}")
        inside = [middle] if found.high > 3 * found.low else []
        axis.xaxis.set_major_locator(FixedLocator([found.low, *inside, found.high]))
        axis.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axis.xaxis.set_minor_locator(NullLocator())
    else:
        axis.xaxis.set_major_locator(MaxNLocator(3, integer=isinstance(found, IntDistribution)))
    axis.update_datalim([(found.low, 0), (found.high, 0)], updatey=False)
    axis.margins(x=0.12)
