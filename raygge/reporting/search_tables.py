"""The tables of a search's trials."""

from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.errors import some
from raygge.reporting.columns import ORACLE, Column, table
from raygge.reporting.document import Table, setting
from raygge.results.failures import causes
from raygge.results.row import TrialSummary
from raygge.results.run import sign

_SHOWN_TRIALS = 15


def trials_and_winner(search: SearchOutcome, found: Findings) -> list[Table]:
    """Return the best trials, and the settings of the very best."""
    trials, best, tables = _ranked(search), search.best, []
    if trials:
        caption = f"The best {_SHOWN_TRIALS} of {len(trials)}." * (len(trials) > _SHOWN_TRIALS)
        if search.finalists:
            caption = f"The finalists come first, by their mean. {caption}".strip()
        names = _names(search, found, "trials", "Trials, best first")
        tables.append(table(*names, _columns(search), [trials[:_SHOWN_TRIALS]], caption, 2))
    if best and (chosen := best["params"] | best["inference"]):
        cells = [[path, setting(value)] for path, value in chosen.items()]
        title = f"Trial {best['number']} is the {'winner' if found.finished else 'leader'}"
        names = _names(search, found, "winner", title)
        tables.append(Table(*names, ["setting", "value"], [cells], labels=2))
    return tables


def front(search: SearchOutcome, found: Findings) -> list[Table]:
    """Return the Pareto front of a search with several objectives."""
    trials = [trial for trial in _ranked(search) if trial["number"] in search.pareto]
    if len(search.objectives) < 2 or not trials:
        return []
    caption = (
        "No other trial is as good on every objective and better on one. The first objective "
        "picks the winner."
    )
    names = _names(search, found, "pareto", "Pareto front")
    return [table(*names, _columns(search), [trials], caption, 2)]


def failed(search: SearchOutcome, found: Findings) -> list[Table]:
    """Return a line for each cause of failed trials."""
    if not (lines := causes(search.runs)):
        return []
    columns = [
        Column("cause", lambda cause: cause.text),
        Column("trials", lambda cause: some((run.number for run in cause.runs), 10)),
        Column("count", lambda cause: str(len(cause.runs))),
    ]
    title = f"{sum(len(cause.runs) for cause in lines)} of {len(search.trials)} trials failed"
    return [table(*_names(search, found, "failed", title), columns, [lines], labels=2)]


def _names(search: SearchOutcome, found: Findings, key: str, title: str) -> tuple[str, str]:
    """Return a table's key and title. In a comparison, both name the search."""
    if found.kind == "compare":
        key, title = f"{key}-{search.name}", f"{search.name}: {title}"
    return key, ORACLE * found.oracle + title


def _columns(search: SearchOutcome) -> list[Column]:
    def score(metric: str) -> Column:
        def cell(trial: TrialSummary) -> str:
            return f"{trial['metrics'][metric]:.2f}" if metric in trial["metrics"] else "-"

        return Column(metric, cell, metric)

    means = {f.trial.number: f"{f.mean(search.rule.objective):.2f}" for f in search.finalists}
    mean = Column("mean over seeds", lambda trial: means.get(trial["number"], ""))
    required = (requirement.metric for requirement in search.rule.requirements)
    return [
        Column("trial", lambda trial: str(trial["number"])),
        Column("state", lambda trial: "infeasible" if trial["unmet"] else trial["state"]),
        Column("epochs", lambda trial: str(trial["epochs"])),
        *[mean] * bool(means),
        *map(score, dict.fromkeys([*search.objectives, *required, "val/accuracy"])),
        Column("seconds", lambda trial: f"{trial['seconds']:.0f}"),
    ]


def _ranked(search: SearchOutcome) -> list[TrialSummary]:
    better = sign(search.objectives[0])

    def rank(trial: TrialSummary) -> tuple[bool, bool, float]:
        value = trial["values"][0]
        return trial["state"] != "complete", value is None, -better * (value or 0)

    may_win = {trial["number"] for trial in search.ranked}
    return search.ranked + sorted(
        (t for t in search.trials if t["number"] not in may_win), key=rank
    )
