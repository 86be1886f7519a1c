"""The tables of a report, as text cells."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.verdicts import notes
from raygge.data.splits import Metric
from raygge.reporting.document import Section, Table, duration, setting
from raygge.results.row import Row, TrialSummary
from raygge.results.run import sign

Line = TypeVar("Line")
Column = Callable[[Line], str]
"""Gives a column's cell for one line, which may be a row, a trial or a point of a curve."""

_SHOWN_TRIALS = 15
_TITLES = {
    "train": "Scores",
    "tune": "Retrained on fresh seeds",
    "ablate": "Ablation",
    "compare": "Each method's winner, retrained on fresh seeds",
}
_GROUNDING_PARTS = ("cgr", "cgw")
_ORACLE = "ORACLE (the search could see the test split): "


def section(found: Findings) -> Section:
    """A folder's part of a report, without its plots."""
    fronts = [table for search in found.searches for table in _front(search, found)]

    return Section(
        title=found.name,
        subtitle=f"raygge {found.kind}, on the data with fingerprint {found.data}",
        tables=[
            *_scores(found),
            *_test_sets(found),
            *_differences(found),
            *_published(found),
            *fronts,
        ],
        notes=notes(found),
        details=[*_breakdown(found), *_curve(found), *search_tables(found)],
    )


def overview(folders: Sequence[Findings]) -> Section:
    """The rows of several folders side by side: one table for each dataset."""
    by_data: dict[str, list[Findings]] = {}
    for found in folders:
        by_data.setdefault(found.data, []).append(found)
    tables = []
    for data, same in by_data.items():
        if rows := [row for found in same for row in found.rows]:
            means = _means(rows, ["val/accuracy"])
            groups = [
                [
                    [f.name + " (ORACLE)" * f.oracle, *(c(row) for c in means.values())]
                    for row in own
                ]
                for f in same
                for own in (f.results, f.controls)
                if own
            ]
            caption = "Mean ± sample sd, in percent."
            tables.append(Table(f"Data {data}", ["folder", *means], groups, caption, 2))
    warning = (
        f"These folders used {len(by_data)} different datasets, so they have separate tables. "
        "Do not compare a row of one with a row of another."
    )
    subtitle = f"{len(folders)} results folders"
    return Section("Overview", subtitle, tables, [warning] * (len(by_data) > 1))


def search_tables(found: Findings) -> list[Table]:
    """The best trials of each search, and its winner's settings."""
    return [table for search in found.searches for table in _search(search, found)]


def _table(
    title: str,
    columns: dict[str, Column[Line]],
    groups: Sequence[Sequence[Line]],
    caption: str = "",
    labels: int = 1,
) -> Table:
    cells = [[[cell(row) for cell in columns.values()] for row in rows] for rows in groups if rows]
    return Table(title, list(columns), cells, caption, labels)


def _means(rows: Sequence[Row], first: Sequence[str], last: str = "test/accuracy") -> dict:
    metrics = [m for m in dict.fromkeys([*first, last]) if any(m in r["metrics"] for r in rows)]
    return {"": lambda row: row["name"], "n": _count} | {m: _mean_column(m) for m in metrics}


def _mean_column(metric: str) -> Column[Mapping[str, Any]]:
    def cell(row: Mapping[str, Any]) -> str:
        if not (found := row["metrics"].get(metric)):
            return "-"
        return f"{found['mean']:.2f}" + ("" if found["sd"] is None else f" ± {found['sd']:.2f}")

    return cell


def _count(row: Row) -> str:
    others = [f"{len(row[key])} {key}" for key in ("failed", "unfinished") if row[key]]
    return f"{row['n']} ({', '.join(others)})" if others else str(row["n"])


def _compute(row: Row) -> str:
    seconds = row["seconds"] + row.get("search", {}).get("seconds", 0)
    return duration(seconds) if seconds else ""


def _scores(found: Findings) -> list[Table]:
    if not found.results:
        return []
    columns = _means(found.rows, [*found.objectives, "val/accuracy"])
    caption = "Mean ± sample sd over n seeds, in percent."
    if any("test/gain" in row["metrics"] for row in found.results):
        columns["test/gain"] = _mean_column("test/gain")
        caption += " The gain is over the baseline less its prior, at the same val/accuracy."
    caption += " Controls are below the rule." * bool(found.controls)
    if found.kind == "compare":
        columns["trials"] = lambda row: str(row["search"]["trials"]) if "search" in row else ""
        columns["compute"] = _compute
        caption += " Compute is the training time of a row's trials and seeds, added up."
    title = _ORACLE * found.oracle + _TITLES[found.kind]
    return [_table(title, columns, [found.results, found.controls], caption)]


def _differences(found: Findings) -> list[Table]:
    metric = found.headline
    rows = [
        {"name": row["name"], **row["differences"][metric]}
        for row in found.results
        if metric in row["differences"]
    ]
    columns: dict[str, Column[Any]] = {
        "": lambda row: row["name"],
        "pairs": lambda row: str(row["n"]),
        "difference": lambda row: f"{row['mean']:+.2f}",
        "95% interval": lambda row: (
            "[{:+.2f}, {:+.2f}]".format(*row["interval"]) if row["interval"] else "-"
        ),
        "Holm p": lambda row: _p(row["p_holm"]),
    }
    title = f"{_ORACLE * found.oracle}{metric} against {found.reference}"
    caption = "Paired by seed, in points. Only p is corrected for the number of rows."
    return [_table(title, columns, [rows], caption)] if rows else []


def _published(found: Findings) -> list[Table]:
    rows = [row for row in found.results if row.get("published")]
    if not rows:
        return []

    def beside(metric: str) -> Column[Row]:
        def cell(row: Row) -> str:
            theirs = row["published"].get(metric)
            return _mean_column(metric)(row) + ("" if theirs is None else f" ({theirs:.2f})")

        return cell

    metrics = dict.fromkeys(metric for row in rows for metric in row["published"])
    columns = {"": lambda row: row["name"]} | {metric: beside(metric) for metric in metrics}
    caption = f"Source: {found.published_source}."
    return [_table("Ours (published)", columns, [rows], caption)]


def _breakdown(found: Findings) -> list[Table]:
    return _split_table(found, "test", "Test scores in detail")


def _test_sets(found: Findings) -> list[Table]:
    metrics = (Metric.parse(name) for row in found.results for name in row["metrics"])
    splits = dict.fromkeys(m.split for m in metrics if m.is_test and m.split != "test")
    return [table for split in splits for table in _split_table(found, split, f"Scores on {split}")]


def _split_table(found: Findings, split: str, title: str) -> list[Table]:
    parsed = map(Metric.parse, dict.fromkeys(m for row in found.results for m in row["metrics"]))
    metrics = [
        str(m) for m in parsed if m.split == split and not m.name.startswith(_GROUNDING_PARTS)
    ]
    if len(metrics) < 2:
        return []
    columns = _means(found.rows, metrics, last=f"{split}/accuracy")
    columns = {name.removeprefix(f"{split}/"): column for name, column in columns.items()}
    caption = "From the same checkpoints. The CSV file has every metric."
    groups = [found.results, found.controls]
    return [_table(_ORACLE * found.oracle + title, columns, groups, caption)]


def _curve(found: Findings) -> list[Table]:
    if not (points := found.prior_curve):
        return []
    metrics = [name for name in points[0]["metrics"] if Metric.parse(name).name == "accuracy"]
    columns: dict[str, Column[Any]] = {"t": lambda point: f"{point['strength']:g}"}
    columns |= {metric: _mean_column(metric) for metric in metrics}
    caption = "The baseline's own checkpoints, with t times the prior taken from their logits."
    return [_table("The prior curve", columns, [points], caption)]


def _trial_columns(search: SearchOutcome) -> dict[str, Column[TrialSummary]]:
    def score(metric: str) -> Column[TrialSummary]:
        return lambda t: f"{t['metrics'][metric]:.2f}" if metric in t["metrics"] else "-"

    return {
        "trial": lambda trial: str(trial["number"]),
        "state": lambda trial: trial["state"],
        "epochs": lambda trial: str(trial["epochs"]),
        **{metric: score(metric) for metric in [*search.objectives, "val/accuracy"]},
        "seconds": lambda trial: f"{trial['seconds']:.0f}",
    }


def _ranked(search: SearchOutcome) -> list[TrialSummary]:
    better = sign(search.objectives[0])
    return sorted(
        search.trials, key=lambda t: (t["state"] != "complete", -better * (t["values"][0] or 0))
    )


def _prefix(search: SearchOutcome, found: Findings) -> str:
    return _ORACLE * found.oracle + (f"{search.name}: " if found.kind == "compare" else "")


def _search(search: SearchOutcome, found: Findings) -> list[Table]:
    trials, prefix, best = _ranked(search), _prefix(search, found), search.best
    more = len(trials) - _SHOWN_TRIALS
    caption = f"And {more} more, in MLflow." * (more > 0)
    shown, title = trials[:_SHOWN_TRIALS], f"{prefix}Trials, best first"
    tables = [_table(title, _trial_columns(search), [shown], caption, 2)] if trials else []
    if best and (chosen := best["params"] | best["inference"]):
        cells = [[path, setting(value)] for path, value in chosen.items()]
        title = f"{prefix}Trial {best['number']} is the {'winner' if found.finished else 'leader'}"
        tables.append(Table(title, ["setting", "value"], [cells], labels=2))
    return tables


def _front(search: SearchOutcome, found: Findings) -> list[Table]:
    front = [trial for trial in _ranked(search) if trial["number"] in search.pareto]
    if len(search.objectives) < 2 or not front:
        return []
    caption = (
        "No other trial is as good on every objective and better on one. The first objective "
        "picks the winner."
    )
    title = f"{_prefix(search, found)}Pareto front"
    return [_table(title, _trial_columns(search), [front], caption, 2)]


def _p(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"
