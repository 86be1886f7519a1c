"""Plots of one search. Each function returns None when there is nothing to draw."""

import itertools

from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FormatStrFormatter, MaxNLocator, NullLocator
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from raygge.analysis.searches import SearchOutcome
from raygge.reporting.canvas import GREY, Drawing, label, panels, single
from raygge.reporting.document import setting
from raygge.results.run import sign

_ENOUGH_TRIALS = 30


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
    caption = f"Optuna's PED-ANOVA, from {len(search.complete)} complete trials."
    caption += " So few give only a hint." * (len(search.complete) < _ENOUGH_TRIALS)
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
            places = [names.index(setting(value)) for value in places]
            axis.set_xticks(range(len(names)), [label(name, 36 // len(names)) for name in names])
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
    caption += " Crosses are failed trials, which have no score." * bool(failed)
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
        inside = [middle] * (found.high > 3 * found.low)
        axis.xaxis.set_major_locator(FixedLocator([found.low, *inside, found.high]))
        axis.xaxis.set_major_formatter(FormatStrFormatter("%g"))
        axis.xaxis.set_minor_locator(NullLocator())
    else:
        axis.xaxis.set_major_locator(MaxNLocator(3, integer=isinstance(found, IntDistribution)))
    axis.update_datalim([(found.low, 0), (found.high, 0)], updatey=False)
    axis.margins(x=0.12)
