"""The tables of each search: its best trials, its winner, its Pareto front and its failures."""

from collections.abc import Iterator, Sequence
from typing import Any

from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.errors import some
from raygge.reporting import terms
from raygge.reporting.document import Column, Table
from raygge.results.row import TrialSummary
from raygge.results.run import sign
from raygge.results.status import causes

_SHOWN_TRIALS = 15


def leaders(found: Findings) -> Iterator[Table]:
    """Yield the best trials of each search, and the settings of the very best."""
    for search in found.searches:
        if trials := _ranked(search):
            sentences = ["The finalists come first, by their mean."] if search.finalists else []
            if len(trials) > _SHOWN_TRIALS:
                sentences.append(f"The best {_SHOWN_TRIALS} of {len(trials)}.")
            title, shown = "Trials, best first", trials[:_SHOWN_TRIALS]
            yield _table(found, search, "trials", title, _columns(search), shown, *sentences)
        best = search.best
        if best and (chosen := best["params"] | best["inference"]):
            title = f"Trial {best['number']} is the {'winner' if found.finished else 'leader'}"
            columns = [
                Column("setting", lambda item: item[0]),
                Column("value", lambda item: terms.value_text(item[1])),
            ]
            yield _table(found, search, "winner", title, columns, list(chosen.items()))


def pareto_fronts(found: Findings) -> Iterator[Table]:
    """Yield the Pareto front of each search that has several objectives."""
    caption = (
        "No other trial is as good on every objective and better on one. The first objective "
        "picks the winner."
    )
    for search in found.searches:
        trials = [trial for trial in _ranked(search) if trial["number"] in search.pareto]
        if len(search.objectives) > 1 and trials:
            yield _table(found, search, "pareto", "Pareto front", _columns(search), trials, caption)


def failures(found: Findings) -> Iterator[Table]:
    """Yield a table of causes for each search in which trials failed."""
    columns = [
        Column("cause", lambda cause: cause.text),
        Column("trials", lambda cause: some((run.number for run in cause.runs), 10)),
        Column("count", lambda cause: str(len(cause.runs))),
    ]
    for search in found.searches:
        if lines := causes(search.runs):
            count = sum(len(cause.runs) for cause in lines)
            title = f"{count} of {len(search.trials)} trials failed"
            yield _table(found, search, "failed", title, columns, lines)


def _table(
    found: Findings,
    search: SearchOutcome,
    key: str,
    title: str,
    columns: Sequence[Column],
    items: Sequence[Any],
    *sentences: str,
) -> Table:
    """Return a table of one search. In a comparison, its key and its title name the search."""
    if len(found.searches) > 1:
        key = f"{key}-{search.name}"
    title = terms.titled(found, found.prefix(search) + title)
    return Table(key, title, columns, items, " ".join(sentences), text_columns=2)


def _columns(search: SearchOutcome) -> list[Column]:
    def score(metric: str) -> Column:
        def cell(trial: TrialSummary) -> str:
            return f"{trial['metrics'][metric]:.2f}" if metric in trial["metrics"] else "-"

        return Column(metric, cell, metric)

    columns = [
        Column("trial", lambda trial: str(trial["number"])),
        Column("state", lambda trial: "infeasible" if trial["unmet"] else trial["state"]),
        Column("epochs", lambda trial: str(trial["epochs"])),
    ]
    if means := {f.trial.number: f"{f.mean(search.rule.objective):.2f}" for f in search.finalists}:
        columns.append(Column("mean over seeds", lambda trial: means.get(trial["number"], "")))
    required = (requirement.metric for requirement in search.rule.requirements)
    columns += map(score, dict.fromkeys([*search.objectives, *required, "val/accuracy"]))
    return [*columns, Column("seconds", lambda trial: f"{trial['seconds']:.0f}")]


def _ranked(search: SearchOutcome) -> list[TrialSummary]:
    """Return the trials that may win, then the other complete ones, and then the rest."""

    def rank(trial: TrialSummary) -> tuple[bool, bool, float]:
        value = trial["values"][0]
        cost = -sign(search.objectives[0]) * (value or 0)
        return trial["state"] != "complete", value is None, cost

    may_win = {trial["number"] for trial in search.ranked}
    others = (trial for trial in search.trials if trial["number"] not in may_win)
    return search.ranked + sorted(others, key=rank)
