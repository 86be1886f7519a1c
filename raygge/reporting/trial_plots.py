"""The plots of each search. Each function returns None when there is nothing to draw."""

import itertools
from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.ticker import FixedLocator, FormatStrFormatter, MaxNLocator, NullLocator
from optuna.distributions import FloatDistribution, IntDistribution

from raygge import plugins
from raygge.analysis.searches import SearchOutcome
from raygge.reporting.figures import GREY, Drawing, one_panel, panels, shortened
from raygge.reporting.wording import setting
from raygge.results.row import TrialSummary
from raygge.results.run import sign


def history(search: SearchOutcome, colour: str) -> Drawing | None:
    if not search.complete:
        return None
    objective = search.objectives[0]
    figure, axis = one_panel()

    def points(trials: Sequence[TrialSummary]) -> tuple[list[int], list[float]]:
        return [t["number"] for t in trials], [t["metrics"][objective] for t in trials]

    numbers, values = points([trial for trial in search.complete if not trial["unmet"]])
    leading = list(itertools.accumulate(values, max if sign(objective) > 0 else min))
    axis.step(
        numbers, leading, where="post", color="black", linewidth=1, label="best so far", zorder=1
    )
    axis.scatter(numbers, values, color=colour, s=22, label="complete")
    if unmet := [trial for trial in search.complete if trial["unmet"]]:
        axis.scatter(*points(unmet), color=GREY, s=22, marker="v", label="infeasible")
    if pruned := [t for t in search.trials if t["state"] == "pruned" and objective in t["metrics"]]:
        axis.scatter(*points(pruned), facecolors="none", edgecolors=GREY, s=22, label="pruned")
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
    figure, axis = one_panel(height=0.8 + 0.22 * len(shares))
    bars = axis.barh(range(len(shares)), [100 * x for x in shares.values()], color=colour)
    axis.bar_label(bars, fmt="%.0f", padding=2)
    axis.set_yticks(range(len(shares)), map(shortened, shares))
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
            xlabel=shortened(path, 32),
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
    figure, axis = one_panel(height=3.5)
    points = sorted((*trial["values"][:2], trial["number"]) for trial in search.complete)
    if others := [point for point in points if point[2] not in search.pareto]:
        xs, ys, _ = zip(*others, strict=True)
        axis.plot(xs, ys, "o", color=GREY, markersize=5, label="other trials")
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
    shown = [shortened(plugins.short_name(name), 36 // len(names)) for name in names]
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
