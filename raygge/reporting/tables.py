"""A folder's section of a report, with the tables of its rows and of its trials."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from raygge.analysis.caveats import notes
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.data.splits import Metric
from raygge.errors import InputError, some, unknown
from raygge.reporting import terms
from raygge.reporting.document import Section, Table, counted, duration, joined, setting
from raygge.reporting.summary import finding
from raygge.reporting.terms import mean_text
from raygge.results.failures import causes
from raygge.results.row import Row, TrialSummary
from raygge.results.run import sign


@dataclass(frozen=True)
class Choice:
    """Each is in the order given, and an empty one means the usual rows or columns."""

    rows: Sequence[str] = ()
    """The names of rows and controls."""
    columns: Sequence[str] = ()
    """The main table's metrics."""

    def check(self, folders: Sequence[Findings]) -> None:
        """Refuse a name that none of the folders has."""
        rows = [row for found in folders for row in found.rows]
        names = {name for row in rows for name in (row["name"], full_name(row))}
        metrics = {metric for row in rows for metric in row["metrics"]}
        for kind, given, known in (("row", self.rows, names), ("column", self.columns, metrics)):
            for name in (name for name in given if name not in known):
                if not known:
                    raise InputError(f"--{kind} {name}: no row has a score yet. Leave it out.")
                raise unknown(kind, name, known)

    def pick(self, rows: Sequence[Row]) -> list[Row]:
        """Return those of `rows` that are wanted."""
        if not self.rows:
            return list(rows)
        wanted = (r for name in self.rows for r in rows if name in (r["name"], full_name(r)))
        return list({row["name"]: row for row in wanted}.values())


EVERYTHING = Choice()


def full_name(row: Row) -> str:
    """Return a name that says whether the row was tuned, which a comparison's own names do not."""
    is_unmarked = "search" in row and not row["name"].endswith(" (tuned)")
    return row["name"] + " (tuned)" * is_unmarked


ORACLE = "ORACLE (the search could see the test split): "


class Column(NamedTuple):
    heading: str
    cell: Callable[[Any], str]
    """Gives the cell of one line, which may be a row, a trial or a point of a curve."""
    metric: str | None = None
    score: Callable[[Any], float | None] | None = None
    """Gives the value of `metric` with which a line competes to be the column's best."""


def table(
    key: str,
    title: str,
    columns: Sequence[Column],
    groups: Sequence[Sequence[Any]],
    caption: str = "",
    labels: int = 1,
) -> Table:
    """Return a table with a line for each item of each group. Later groups hold controls."""
    return Table(
        key,
        title,
        [column.heading for column in columns],
        [[[c.cell(line) for c in columns] for line in group] for group in groups if group],
        caption,
        labels,
        {(line, place) for place, column in enumerate(columns) for line in _best(column, groups)},
        [column.metric for column in columns if column.metric],
    )


def mean_column(metric: str, heading: str | None = None, *, competes: bool = True) -> Column:
    """Return the mean and sd of `metric`, for lines that have `metrics` as a row does."""

    def cell(line: Mapping[str, Any]) -> str:
        return mean_text(line["metrics"].get(metric))

    def score(line: Mapping[str, Any]) -> float | None:
        return line["metrics"].get(metric, {}).get("mean")

    return Column(heading or metric, cell, metric, score if competes else None)


def _best(column: Column, groups: Sequence[Sequence[Any]]) -> list[int]:
    """Return the best lines of the first group, unless all tie, and any later line that is better.

    Scores are compared as they are printed.
    """
    if not (column.score and column.metric):
        return []
    scores = {
        number: sign(column.metric) * round(score, 2)
        for number, score in enumerate(column.score(line) for group in groups for line in group)
        if score is not None
    }
    if not (rivals := {score for number, score in scores.items() if number < len(groups[0])}):
        return []
    top, has_best = max(rivals), len(rivals) > 1
    return [
        number
        for number, score in scores.items()
        if score > top or (has_best and score == top and number < len(groups[0]))
    ]


_NAME = Column("", lambda row: row["name"])
_ROWS = {
    "tune": "The tuned row is the search's winner, trained again on fresh seeds.",
    "compare": "Each row is the winner of its own search, trained again on fresh seeds.",
}


def section(found: Findings, choice: Choice = EVERYTHING) -> Section:
    """Return a folder's part of a report, without its plots.

    The choice narrows the tables. The finding and the notes are about every row.
    """
    shown = replace(found, results=choice.pick(found.results), controls=choice.pick(found.controls))
    split = Metric.parse(found.headline).split
    tables = [
        *_scores(shown, split, choice.columns),
        *_test_sets(shown),
        *_differences(shown),
        *_beside_accuracy(shown),
        *_published(shown, split),
        *(table for search in found.searches for table in failed(search, found)),
        *(table for search in found.searches for table in front(search, found)),
    ]
    details = [*_grounding(shown, split), *trial_tables(found), *_curve(found)]
    metrics = [metric for table in (*tables, *details) for metric in table.metrics]
    name = f"{found.data_name}, " if found.data_name else "the data "
    return Section(
        title=found.name,
        subtitle=f"raygge {found.kind}, on {name}with fingerprint {found.data}",
        finding=finding(found),
        tables=tables,
        notes=notes(found),
        terms=terms.explain(metrics, split, shown.controls if found.results else [])
        + terms.STATISTICS * any(table.key == "differences" for table in tables),
        details=details,
    )


def trial_tables(found: Findings) -> list[Table]:
    """Return the best trials of each search, and its winner's settings."""
    return [t for search in found.searches for t in trials_and_winner(search, found)]


def papers_columns(rows: Sequence[Row], split: str) -> list[str]:
    """Return the papers' metrics: all of `split`, each answer type, and in-domain accuracy.

    Where test questions are also in train, the accuracy on the others stands with them.
    """
    types = terms.answer_types(rows, split)
    if len(types) == 1:
        types = []
    return _present(
        rows, [f"{split}/accuracy", *types, f"{split}/unseen_accuracy", terms.IN_DOMAIN]
    )


def _present(rows: Sequence[Row], metrics: Sequence[str]) -> list[str]:
    return [m for m in dict.fromkeys(metrics) if any(m in row["metrics"] for row in rows)]


def _of_rows(
    found: Findings, key: str, title: str, columns: Sequence[Column], *sentences: str
) -> list[Table]:
    """Return a table of rows and controls. It counts seeds in its caption if all have as many."""
    if not columns or not found.rows:
        return []
    trained = [row for row in found.rows if row["seeds"] or row["failed"] or row["unfinished"]]
    counts = {_count(row) for row in trained}
    if len(counts) > 1 or any(row["failed"] or row["unfinished"] for row in trained):
        columns, start = [Column("n", _count), *columns], "Mean ± sample sd over n seeds, in"
    elif trained and (seeds := trained[0]["n"]) > 1:
        start = f"Mean ± sample sd over {counted(seeds, 'seed')}, in"
    else:
        start = "One seed, in" if trained else "In"
    rule = "Controls are below the rule." * bool(found.controls and found.results)
    caption = " ".join(filter(None, [f"{start} percent.", *sentences, rule]))
    groups = [found.results, found.controls]
    return [table(key, ORACLE * found.oracle + title, [_NAME, *columns], groups, caption)]


def _count(row: Row) -> str:
    others = [f"{len(row[key])} {key}" for key in ("failed", "unfinished") if row[key]]
    return f"{row['n']} ({', '.join(others)})" if others else str(row["n"])


def _means(metrics: Sequence[str], split: str) -> list[Column]:
    return [mean_column(metric, terms.heading(metric, split)) for metric in metrics]


def _scores(found: Findings, split: str, chosen: Sequence[str]) -> list[Table]:
    if not any(row["seeds"] or row["failed"] or row["unfinished"] for row in found.rows):
        return []
    metrics = _present(found.rows, chosen) if chosen else papers_columns(found.rows, split)
    title = f"{terms.in_words(found.headline).capitalize()} on {terms.data_name(found)}"
    recipe = [*terms.recipe(found), *filter(None, [terms.dev_share(found)])]
    return _of_rows(
        found,
        "main",
        title,
        _means(metrics or [found.headline], split),
        f"With {joined(recipe)}." * bool(recipe),
        _ROWS.get(found.kind, "") * any("search" in row for row in found.results),
    )


def _test_sets(found: Findings) -> list[Table]:
    metrics = (Metric.parse(name) for row in found.results for name in row["metrics"])
    tables = []
    for split in dict.fromkeys(m.split for m in metrics if m.is_test and m.split != "test"):
        own = [m for m in papers_columns(found.rows, split) if m != terms.IN_DOMAIN]
        more = _present(found.rows, [f"{split}/gain", *terms.grounding(split)])
        tables += _of_rows(found, split, f"Scores on {split}", _means([*own, *more], split))
    return tables


def _differences(found: Findings) -> list[Table]:
    metric = found.headline
    rows = [row for row in found.results if metric in row["differences"]]
    shown = {row["name"]: terms.shown_interval(row["differences"][metric]) for row in rows}
    every = list(shown.values())

    def ends(row: Row) -> str:
        interval = shown[row["name"]]
        text = "[{:+.2f}, {:+.2f}]".format(*interval.ends) if interval.ends else "-"
        return text + " (seeds only)" * terms.is_marked(interval, every)

    columns = [
        _NAME,
        Column("pairs", lambda row: str(row["differences"][metric]["n"])),
        Column("difference", lambda row: f"{row['differences'][metric]['mean']:+z.2f}"),
        Column("95% interval", ends),
        Column("Holm p", lambda row: _p(shown[row["name"]].p_holm)),
    ]
    title = f"{terms.in_words(metric).capitalize()} against {found.reference}"
    caption = (
        f"In points, paired by seed. {terms.coverage(every)} Only p is corrected for the "
        "number of rows that were trained."
    )
    title = ORACLE * found.oracle + title
    return [table("differences", title, columns, [rows], caption)] if rows else []


def _beside_accuracy(found: Findings) -> list[Table]:
    """Return the figures that the papers' table has no place for."""
    others = [m for m in found.objectives if m not in (found.headline, terms.IN_DOMAIN)]
    metrics = _present(found.results, ["test/gain", *others, "dev/accuracy"])
    columns, caption = [mean_column(metric, competes=False) for metric in metrics], ""
    topics = ["gain over the prior curve"] * ("test/gain" in metrics)
    topics += ["scores for selection"] * any(metric != "test/gain" for metric in metrics)
    if found.kind == "compare" and found.results:
        columns += [
            Column("trials", lambda row: str(row["search"]["trials"]) if "search" in row else ""),
            Column("compute", _compute),
        ]
        topics.append("cost")
        caption = "Compute is the training time of a row's trials and seeds, added up."
    return _of_rows(found, "gain", joined(topics).capitalize(), columns, caption)


def _compute(row: Row) -> str:
    seconds = row["seconds"] + row.get("search", {}).get("seconds", 0)
    return duration(seconds) if seconds else ""


def _published(found: Findings, split: str) -> list[Table]:
    if not (rows := [row for row in found.results if row.get("published")]):
        return []

    def beside(metric: str) -> Column:
        def cell(row: Row) -> str:
            ours, theirs = mean_text(row["metrics"].get(metric)), row["published"].get(metric)
            return ours + ("" if theirs is None else f" ({theirs:.2f})")

        return Column(terms.heading(metric, split), cell, metric)

    metrics = dict.fromkeys(metric for row in rows for metric in row["published"])
    columns, caption = [_NAME, *map(beside, metrics)], f"Source: {found.published_source}."
    return [table("published", "Ours (published)", columns, [rows], caption)]


def _grounding(found: Findings, split: str) -> list[Table]:
    metrics = _present(found.results, terms.grounding(split))
    grounded = [row for row in found.controls if _present([row], metrics)]
    columns = _means(metrics, split)
    return _of_rows(replace(found, controls=grounded), "grounding", "Grounding", columns)


def _curve(found: Findings) -> list[Table]:
    if not (points := found.prior_curve):
        return []
    metrics = [name for name in points[0]["metrics"] if Metric.parse(name).name == "accuracy"]
    columns = [Column("t", lambda point: f"{point['strength']:g}")]
    columns += [mean_column(metric, competes=False) for metric in metrics]
    caption = "The baseline's own checkpoints, with t times the prior taken from their logits."
    return [table("curve", "The prior curve", columns, [points], caption)]


def _p(value: float | None) -> str:
    return "-" if value is None else "<0.001" if value < 0.001 else f"{value:.3f}"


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
