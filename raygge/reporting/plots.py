"""A report's plots. They use no pyplot, so they need no display and leave no global state.

Each function that draws returns None when there is nothing to draw.
"""

import io
import itertools
import logging
import math
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

import matplotlib
import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text
from matplotlib.ticker import FixedLocator, FormatStrFormatter, MaxNLocator, NullLocator
from optuna.distributions import FloatDistribution, IntDistribution

from raygge import plugins
from raygge.analysis.controls import CONTROLS
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import paired, widest
from raygge.reporting import terms
from raygge.reporting.document import Plot
from raygge.reporting.terms import BASELINES, method_of
from raygge.reporting.wording import one_line, setting
from raygge.results.row import Row, TrialSummary
from raygge.results.run import Shares, sign

log = logging.getLogger(__name__)

# Okabe and Ito's colours, then four of Tol's. Both sets suit readers with colour blindness.
_COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9"),
    *("#882255", "#999933", "#332288", "#44AA99"),
)
_GREY = "#767676"
_MARKERS = "osD^vP"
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


class Drawing(NamedTuple):
    title: str
    caption: str
    figure: Figure


def _single(width: float = 5.5, height: float = 3) -> tuple[Figure, Axes]:
    figure = Figure((width, height), layout="constrained")
    return figure, figure.add_subplot()


def _panels(count: int, height: float, below: float, above: float) -> tuple[Figure, list[Axes]]:
    """Return up to four panels across. Margins are fixed, in inches, as fitting them is slow."""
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


def _shortened(text: str, limit: int = 40) -> str:
    text = one_line(text)
    return text if len(text) <= limit else text[: limit - 1] + "…"


class Look(NamedTuple):
    colour: str
    marker: str = "o"
    is_hollow: bool = False
    """A sweep's untuned row has its method's colour, and is drawn hollow."""

    @property
    def face(self) -> str:
        return "white" if self.is_hollow else self.colour


class Palette:
    def __init__(self, folders: Sequence[Findings]) -> None:
        """Give the baseline the first colour, and other methods the rest as they first appear."""
        names = [row["name"] for found in folders for row in found.results]
        names += [_row_of(search, found) for found in folders for search in found.searches]
        others = dict.fromkeys(name for name in map(method_of, names) if name not in BASELINES)
        self._places = dict.fromkeys(BASELINES, 0) | {n: i for i, n in enumerate(others, start=1)}

    def look(self, row: str) -> Look:
        """Return a row's look. Colours change fastest, and the first 60 methods all differ."""
        turn, place = divmod(self._places[method_of(row)], len(_COLOURS))
        return Look(_COLOURS[place], _MARKERS[turn % len(_MARKERS)], row.endswith(" (defaults)"))


def _row_of(search: SearchOutcome, found: Findings) -> str:
    """Return the name of the row that a search's winner becomes, whose colour its plots have."""
    if len(found.searches) > 1:
        return search.name
    return next((row["name"] for row in found.results if "search" in row), found.name)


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
        colour = palette.look(_row_of(search, found)).colour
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
    return found.labels.get(row) or _shortened(row, limit)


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
    figure, axis = _single(_COLUMN, 2.4)
    is_numeric = all(type(value) in (int, float) for value in values.values())
    xs = values if is_numeric else {text: place for place, text in enumerate(values)}
    handles = []
    for line, colour in zip(lines.values(), itertools.cycle(_COLOURS)):
        texts = sorted(line, key=xs.__getitem__)
        scores = [line[text]["metrics"][found.headline] for text in texts]
        means, sds = [s["mean"] for s in scores], [s["sd"] or 0 for s in scores]
        places, style = [xs[text] for text in texts], "o-" if is_numeric else "o"
        handles.append(axis.errorbar(places, means, sds, fmt=style, color=colour, ms=4, capsize=2))
    if is_numeric and 0 < _WIDE_RANGE * min(xs.values()) <= max(xs.values()):
        axis.set_xscale("log")
        axis.xaxis.set_minor_locator(NullLocator())
    if len(xs) <= _MOST_TICKS or not is_numeric:
        axis.set_xticks(list(xs.values()), [_shortened(text, 12) for text in xs])
    axis.set(xlabel=_shortened(path), ylabel=f"{terms.in_words(found.headline)} (%)")
    axis.margins(x=0.08)
    axis.grid()
    if len(lines) > 1:
        axis.legend(handles, [_shortened(name, 24) for name in lines])
    return Drawing("The grid", "Means over seeds, with a bar of one sd to each side.", figure)


def _heat_map(
    found: Findings, lines: Mapping[str, Mapping[str, Row]], path: str, values: Mapping[str, Any]
) -> Drawing:
    means = np.full((len(lines), len(values)), np.nan)
    for number, line in enumerate(lines.values()):
        for text, row in line.items():
            means[number, list(values).index(text)] = found.mean(row)
    width = 1 + 0.075 * min(40, max(map(len, lines))) + 0.5 * len(values)
    figure, axis = _single(max(_COLUMN, min(width, 16)), min(0.8 + 0.32 * len(lines), 16))
    axis.imshow(means, cmap="Blues", aspect="auto")
    dark = 0.4 * np.nanmin(means) + 0.6 * np.nanmax(means)
    for (number, place), mean in np.ndenumerate(means):
        if not np.isnan(mean):
            colour = "white" if mean > dark else "black"
            axis.text(place, number, f"{mean:.1f}", ha="center", va="center", color=colour)
    axis.set_xticks(range(len(values)), [_shortened(value, 10) for value in values])
    axis.set_yticks(range(len(lines)), map(_shortened, lines))
    axis.set(xlabel=_shortened(path), title=f"{terms.in_words(found.headline)} (%)")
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
    figure, axis = _single(6.5, max(3.6, 0.4 + 0.19 * len(found.rows)))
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
        handles += axis.plot(xs[:shown], ys[:shown], ".-", color=_GREY, linewidth=1, zorder=0)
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
    figure, axis = _single(height=1 + 0.3 * len(rows))
    axis.axvline(0, color=_GREY, linewidth=1)
    shown = [widest(row["differences"][metric]) for row in rows]
    for place, (row, interval) in enumerate(zip(rows, shown, strict=True)):
        look, seeds = palette.look(row["name"]), paired(row, reference, metric)
        if interval.ends:
            line = "|:" if terms.covers_less(interval, shown) else "|-"
            axis.plot(interval.ends, [place] * 2, line, color=look.colour)
        mean = row["differences"][metric]["mean"]
        axis.plot(mean, place, look.marker, color=look.colour, markerfacecolor=look.face)
        axis.plot(seeds, [place + 0.25] * len(seeds), ".", color=_GREY, markersize=4)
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
    figure, axes = _panels(len(true["test"]), height=1.4, below=0.95, above=0.75)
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
        ticks = [_shortened(answer, 12) for answer in shown]
        axis.set_xticks(places, ticks, rotation=35, ha="right", rotation_mode="anchor")
        axis.set(title=_shortened(kind, 30), ylim=(0, 100), yticks=[0, 50, 100])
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


def history(search: SearchOutcome, colour: str) -> Drawing | None:
    if not search.complete:
        return None
    objective = search.objectives[0]
    figure, axis = _single()

    def points(trials: Sequence[TrialSummary]) -> tuple[list[int], list[float]]:
        return [t["number"] for t in trials], [t["metrics"][objective] for t in trials]

    numbers, values = points([trial for trial in search.complete if not trial["unmet"]])
    leading = list(itertools.accumulate(values, max if sign(objective) > 0 else min))
    axis.step(
        numbers, leading, where="post", color="black", linewidth=1, label="best so far", zorder=1
    )
    axis.scatter(numbers, values, color=colour, s=22, label="complete")
    if unmet := [trial for trial in search.complete if trial["unmet"]]:
        axis.scatter(*points(unmet), color=_GREY, s=22, marker="v", label="infeasible")
    if pruned := [t for t in search.trials if t["state"] == "pruned" and objective in t["metrics"]]:
        axis.scatter(*points(pruned), facecolors="none", edgecolors=_GREY, s=22, label="pruned")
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
    figure, axis = _single(height=0.8 + 0.22 * len(shares))
    bars = axis.barh(range(len(shares)), [100 * x for x in shares.values()], color=colour)
    axis.bar_label(bars, fmt="%.0f", padding=2)
    axis.set_yticks(range(len(shares)), map(_shortened, shares))
    axis.set(xlabel=f"importance for {search.objectives[0]} (%)", ylim=(len(shares) - 0.4, -0.6))
    caption = (
        f"Optuna's PED-ANOVA, from {len(search.complete)} complete trials. Most random halves of "
        "them give the same leader, and like shares."
    )
    return Drawing("Parameter importance", caption, figure)


def slices(search: SearchOutcome, colour: str) -> Drawing | None:
    if not (ranges := search.distributions):
        return None
    figure, axes = _panels(len(ranges), height=1.4, below=0.6, above=0.15)
    objective = search.objectives[0]
    scores = [trial["metrics"][objective] for trial in search.complete]
    margin = 0.08 * (max(scores) - min(scores)) or 1
    failed = [trial for trial in search.trials if trial["state"] == "failed"]
    for axis, (path, limits) in zip(axes, ranges.items(), strict=True):
        complete = [trial for trial in search.complete if path in trial["params"]]
        xs = [trial["params"][path] for trial in (*complete, *failed) if path in trial["params"]]
        if isinstance(limits, FloatDistribution | IntDistribution):
            _numeric_axis(axis, limits)
        else:
            xs = _categorical_axis(axis, xs)
        ys = [trial["metrics"][objective] for trial in complete]
        rims = ["black" if trial is search.best else colour for trial in complete]
        sizes = [60 if trial is search.best else 16 for trial in complete]
        axis.scatter(xs[: len(ys)], ys, sizes, colour, edgecolors=rims, clip_on=False)
        if lost := xs[len(ys) :]:
            floor = axis.get_xaxis_transform()
            axis.plot(lost, [0.04] * len(lost), "kx", markersize=4, transform=floor)
        axis.set(
            xlabel=_shortened(path, 32),
            ylim=(min(scores) - (3 if failed else 1) * margin, max(scores) + margin),
        )
        axis.yaxis.set_major_locator(MaxNLocator(4))
    figure.supylabel(f"{objective} (%)", fontsize=9, x=0.01)
    caption = "Each point is a complete trial, and the best is ringed. Other settings vary too."
    if failed:
        caption += " Crosses are failed trials, which have no score."
    return Drawing("A slice for each parameter", caption, figure)


def pareto(search: SearchOutcome, colour: str) -> Drawing | None:
    if len(search.objectives) < 2 or not search.complete:
        return None
    figure, axis = _single(height=3.5)
    points = sorted((*trial["values"][:2], trial["number"]) for trial in search.complete)
    if others := [point for point in points if point[2] not in search.pareto]:
        xs, ys, _ = zip(*others, strict=True)
        axis.plot(xs, ys, "o", color=_GREY, markersize=5, label="other trials")
    if front := [point for point in points if point[2] in search.pareto]:
        xs, ys, _ = zip(*front, strict=True)
        style = "o-" if len(search.objectives) == 2 else "o"
        axis.plot(xs, ys, style, color=colour, markersize=5, label="Pareto front")
    for x, y, number in front:
        axis.annotate(str(number), (x, y), xytext=(4, 4), textcoords="offset points")
    axis.set(xlabel=f"{search.objectives[0]} (%)", ylabel=f"{search.objectives[1]} (%)")
    axis.margins(0.08)
    figure.legend(loc="outside upper center", ncols=2)
    return Drawing("Pareto front", "The numbers are those of the trials.", figure)


def _categorical_axis(axis: Axes, values: Sequence[Any]) -> list[int]:
    """Give each value a tick, and return the place of each."""
    is_numeric = all(isinstance(value, int | float) for value in values)
    names = list(dict.fromkeys(map(setting, sorted(values, key=None if is_numeric else str))))
    shown = [_shortened(plugins.short_name(name), 36 // len(names)) for name in names]
    axis.set_xticks(range(len(names)), shown)
    axis.set_xlim(-0.5, len(names) - 0.5)
    return [names.index(setting(value)) for value in values]


def _numeric_axis(axis: Axes, limits: FloatDistribution | IntDistribution) -> None:
    if limits.log:
        axis.set_xscale("log")
        middle = float(f"{(limits.low * limits.high) ** 0.5:.1g}")
        inside = [middle] if limits.high > 3 * limits.low else []
        axis.xaxis.set_major_locator(FixedLocator([limits.low, *inside, limits.high]))
        axis.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axis.xaxis.set_minor_locator(NullLocator())
    else:
        axis.xaxis.set_major_locator(MaxNLocator(3, integer=isinstance(limits, IntDistribution)))
    axis.update_datalim([(limits.low, 0), (limits.high, 0)], updatey=False)
    axis.margins(x=0.12)
