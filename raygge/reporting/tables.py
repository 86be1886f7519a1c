"""A folder's section of a report, with the tables of its rows and of its trials."""

import shlex
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from raygge import plugins
from raygge.analysis.findings import Findings, full_name
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import own_standing
from raygge.data.splits import Metric
from raygge.errors import InputError, some, unknown
from raygge.reporting import terms
from raygge.reporting.document import ABOVE, BELOW, Section, Table
from raygge.reporting.notes import notes
from raygge.reporting.terms import mean_text
from raygge.reporting.verdict import verdict
from raygge.reporting.wording import counted, duration, joined, one_line, setting
from raygge.results.row import Difference, Row, TrialSummary
from raygge.results.run import sign
from raygge.results.status import causes


@dataclass(frozen=True)
class Choice:
    """What a user wants in the tables, in the order given. An empty one means the usual."""

    rows: Sequence[str] = ()
    """The names of rows and controls."""
    columns: Sequence[str] = ()
    """The main table's metrics."""
    reference: str | None = None
    """The row or control with which the others are compared."""
    labels: Sequence[str] = ()
    """Each is ROW=TEXT, and gives a row its printed name."""

    def applied(self, folders: Sequence[Findings]) -> list[Findings]:
        """Return the findings under this reference and these labels. Unknown names are refused."""
        rows = [row for found in folders for row in found.rows]
        names = {name for row in rows for name in (row["name"], full_name(row))}
        metrics = {metric for row in rows for metric in row["metrics"]}
        labels = dict(_split_label(label, names) for label in self.labels)
        for flag, kind, given, known in (
            ("row", "row", self.rows, names),
            ("column", "column", self.columns, metrics),
            ("reference", "row", [*filter(None, [self.reference])], names),
            ("label", "row", labels, names),
        ):
            for name in (name for name in given if name not in known):
                if not known:
                    raise InputError(f"--{flag} {name}: no row has a score yet. Leave it out.")
                raise unknown(kind, name, known)

        def labels_in(found: Findings) -> dict[str, str]:
            own = (
                (row["name"], name) for row in found.rows for name in (row["name"], full_name(row))
            )
            return {row: labels[name] for row, name in own if name in labels}

        return [replace(f.against(self.reference), labels=labels_in(f)) for f in folders]

    def pick(self, rows: Sequence[Row]) -> list[Row]:
        """Return those of `rows` that are wanted."""
        if not self.rows:
            return list(rows)
        wanted = (r for name in self.rows for r in rows if name in (r["name"], full_name(r)))
        return list({row["name"]: row for row in wanted}.values())


EVERYTHING = Choice()


def _split_label(label: str, names: Collection[str]) -> tuple[str, str]:
    """Return the row and the text of ROW=TEXT. Either may hold "=", as a grid's names do."""
    fitting = [name for name in names if label.startswith(f"{name}=")]
    name = max(fitting, key=len, default=label.partition("=")[0])
    if not (text := one_line(label[len(name) + 1 :]).strip()):
        raise InputError(f'--label {label!r}: write "ROW=TEXT", as in "gge=GGE-DQ".')
    return name, text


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
        return None if "constant" in line else line["metrics"].get(metric, {}).get("mean")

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


def mark(difference: Difference | None, metric: str) -> str:
    """Return the sign of a difference from the reference that is significant after Holm's rule."""
    p = terms.shown_interval(difference).p_holm if difference else None
    if not difference or p is None or p >= terms.SIGNIFICANT:
        return ""
    return ABOVE if sign(metric) * difference["mean"] > 0 else BELOW


def marks_explained(reference: str) -> str:
    return (
        f"{ABOVE} is better and {BELOW} worse than {reference}, at a Holm p under "
        f"{terms.SIGNIFICANT}."
    )


def section(found: Findings, choice: Choice = EVERYTHING) -> Section:
    """Return a folder's part of a report, without its plots.

    The choice narrows the tables. The verdict and the notes are about every row.
    """
    shown = replace(found, results=choice.pick(found.results), controls=choice.pick(found.controls))
    split = Metric.parse(found.headline).split
    tables = [
        *_scores(shown, split, choice.columns),
        *_test_sets(shown),
        *_differences(shown),
        *_checks(shown),
        *_published(shown, split),
        *(table for search in found.searches for table in failed(search, found)),
        *(table for search in found.searches for table in front(search, found)),
    ]
    details = [
        *_changes(found, shown.results),
        *_selection_and_cost(shown),
        *_grounding(shown, split),
        *trial_tables(found),
        *_curve(found),
    ]
    metrics = [metric for table in (*tables, *details) for metric in table.metrics]
    explained = terms.explain(metrics, split, shown.controls if found.results else [])
    if any(table.key == "differences" for table in tables):
        explained += terms.STATISTICS
    return Section(
        title=found.name,
        subtitle=_subtitle(found),
        verdict=verdict(found),
        tables=tables,
        notes=notes(found),
        terms=explained,
        details=details,
        labels=list(found.labels.values()),
    )


def _subtitle(found: Findings) -> str:
    name = f"{found.data_name}, " if found.data_name else "the data "
    methods = f" of {some(found.methods)}" if found.methods else ""
    text = f"raygge {found.kind}{methods}, on {name}with fingerprint {found.data}"
    if found.command:
        text += f". The command: {shlex.join(['raygge', *found.command])}"
    return text


def _value(value: Any) -> str:
    """Return a setting's value without the version or the folder of a file that it names."""
    if isinstance(value, str) and value.startswith("/"):
        return "/".join(PurePosixPath(value).parts[1:][-2:])
    return plugins.short_name(value) if isinstance(value, str) else setting(value)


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


def _titled(found: Findings, title: str) -> str:
    return ORACLE + title if found.oracle else title


def _names_column(found: Findings) -> Column:
    return Column("", found.label)


def _of_rows(
    found: Findings, key: str, title: str, columns: Sequence[Column], *sentences: str
) -> list[Table]:
    """Return a table of rows and controls. It counts seeds in its caption if all have as many."""
    if not columns or not found.rows:
        return []
    trained = [row for row in found.rows if row["seeds"] or row["failed"] or row["unfinished"]]
    if len({row["n"] for row in trained}) > 1 or any(map(shortfall, trained)):
        columns, start = [Column("n", _count), *columns], "Mean ± sample sd over n seeds, in"
    elif trained and (seeds := trained[0]["n"]) > 1:
        start = f"Mean ± sample sd over {counted(seeds, 'seed')}, in"
    else:
        start = "One seed, in" if trained else "In"
    caption = [f"{start} percent.", *filter(None, sentences)]
    if found.controls and found.results:
        caption.append("Controls are below the rule.")
    columns, groups = [_names_column(found), *columns], [found.results, found.controls]
    return [table(key, _titled(found, title), columns, groups, " ".join(caption))]


def shortfall(row: Row) -> str:
    """Return how many of a row's seeds failed or are unfinished, or nothing if none is."""
    parts = [f"{len(row[key])} {key}" for key in ("failed", "unfinished") if row[key]]
    if "constant" in row:
        parts.append(f"{len(row['constant'])} failed: constant answers")
    return ", ".join(parts)


def _count(row: Row) -> str:
    return f"{row['n']} ({shortfall(row)})" if shortfall(row) else str(row["n"])


def _means(metrics: Sequence[str], split: str) -> list[Column]:
    return [mean_column(metric, terms.heading(metric, split)) for metric in metrics]


def _marked(column: Column) -> Column:
    """Return a column of means with the signs of significant differences."""
    metric = str(column.metric)
    return column._replace(
        cell=lambda row: column.cell(row) + mark(row.get("differences", {}).get(metric), metric)
    )


def _scores(found: Findings, split: str, chosen: Sequence[str]) -> list[Table]:
    if not any(row["seeds"] or row["failed"] or row["unfinished"] for row in found.rows):
        return []
    metrics = _present(found.rows, chosen) if chosen else papers_columns(found.rows, split)
    columns = [*map(_marked, _means(metrics or [found.headline], split))]
    title = f"{terms.in_words(found.headline).capitalize()} on {terms.data_name(found)}"
    sentences = []
    if recipe := [*terms.recipe(found), *filter(None, [terms.dev_share(found)])]:
        sentences.append(f"With {joined(recipe)}.")
    if any("search" in row for row in found.results):
        rows = "Each row" if all("search" in row for row in found.results) else "The tuned row"
        objective = f" for {found.objectives[0]}" if found.objectives else ""
        sentences.append(f"{rows} won a search{objective}, and trained again on fresh seeds.")
    if any(
        column.cell(row).endswith((ABOVE, BELOW)) for column in columns for row in found.results
    ):
        sentences.append(marks_explained(_reference(found)))
    return _of_rows(found, "main", title, columns, *sentences)


def _reference(found: Findings) -> str:
    return found.labels.get(str(found.reference), str(found.reference))


def _test_sets(found: Findings) -> list[Table]:
    metrics = (Metric.parse(name) for row in found.results for name in row["metrics"])
    tables = []
    for split in dict.fromkeys(m.split for m in metrics if m.is_test and m.split != "test"):
        own = [m for m in papers_columns(found.rows, split) if m != terms.IN_DOMAIN]
        more = [f"{split}/gain", f"{split}/shuffled_accuracy", *terms.grounding(split)]
        columns = _means([*own, *_present(found.rows, more)], split)
        tables += _of_rows(found, split, f"Scores on {split}", columns)
    return tables


def _interval(difference: Difference | None, among: Sequence[terms.Interval]) -> str:
    interval = terms.shown_interval(difference) if difference else None
    if not interval or not interval.ends:
        return "-"
    low, high = interval.ends
    text = f"[{low:+z.2f}, {high:+z.2f}]"
    return f"{text} (seeds only)" if terms.is_marked(interval, among) else text


def _differences(found: Findings) -> list[Table]:
    metric = found.headline
    if not (rows := [row for row in found.results if metric in row["differences"]]):
        return []

    def gap(row: Row) -> Difference:
        return row["differences"][metric]

    every = [terms.shown_interval(gap(row)) for row in rows]
    columns = [
        _names_column(found),
        Column("pairs", lambda row: str(gap(row)["n"])),
        Column("difference", lambda row: f"{gap(row)['mean']:+z.2f}"),
        Column("95% interval", lambda row: _interval(gap(row), every)),
        Column("Holm p", lambda row: _p(terms.shown_interval(gap(row)).p_holm)),
    ]
    title = f"{terms.in_words(metric).capitalize()} against {_reference(found)}"
    caption = (
        f"In points, paired by seed. {terms.coverage(every)} Only p is corrected for the "
        "number of rows that were trained."
    )
    return [table("differences", _titled(found, title), columns, [rows], caption)]


def _checks(found: Findings) -> list[Table]:
    """Return each row's gain over the prior curve, and its loss with shuffled images."""
    metrics = _present(found.results, ["test/gain", "test/shuffled_accuracy", "test/shuffled_drop"])

    def gap(row: Row, metric: str) -> Difference | None:
        standing = own_standing(row, metric)
        return standing and standing.difference

    bounded = [metric for metric in metrics if metric != "test/shuffled_accuracy"]
    gaps = (gap(row, metric) for row in found.rows for metric in bounded)
    every = [terms.shown_interval(own) for own in gaps if own]

    def intervals(metric: str) -> Column:
        return Column("95% interval", lambda row: _interval(gap(row, metric), every))

    columns = []
    for metric in metrics:
        columns.append(mean_column(metric, terms.heading(metric, "test"), competes=False))
        if metric in bounded and any(interval.ends for interval in every):
            columns.append(intervals(metric))
    topics = {"test/gain": "gain over the prior curve", "test/shuffled_drop": "use of the image"}
    title = joined([topic for metric, topic in topics.items() if metric in metrics]).capitalize()
    return _of_rows(found, "gain", title, columns, terms.coverage(every))


def _changes(found: Findings, rows: Sequence[Row]) -> list[Table]:
    """Return the settings in which each row of an ablation differs from the reference."""
    base = found.settings.get(str(found.reference))
    rows = [row for row in rows if row["name"] != found.reference and row["name"] in found.settings]
    if found.searches or not base or not rows:
        return []

    def changes(row: Row) -> str:
        own = found.settings[row["name"]]
        every = [found.settings.get(other["name"], {}) for other in found.results]
        kin = [other for other in every if other.get("method.name") == own.get("method.name")]
        changed = {
            path: value
            for path, value in own.items()
            if path != "seed"
            if any(other.get(path, value) != value for other in ([base] if path in base else kin))
        }
        if not changed:
            return "nothing"
        return ", ".join(f"{path}={_value(value)}" for path, value in changed.items())

    columns = [_names_column(found), Column(f"unlike {_reference(found)}", changes)]
    caption = "A setting that the reference lacks is shown if rows of its method differ in it."
    return [table("changes", "What each row changes", columns, [rows], caption, labels=2)]


def _selection_and_cost(found: Findings) -> list[Table]:
    others = [m for m in found.objectives if m not in (found.headline, terms.IN_DOMAIN)]
    metrics = _present(found.results, [*others, "dev/accuracy"])
    columns, caption = [mean_column(metric, competes=False) for metric in metrics], ""
    topics = ["scores for selection"] if metrics else []
    if len(found.searches) > 1 and found.results:
        columns += [
            Column("trials", lambda row: str(row["search"]["trials"]) if "search" in row else ""),
            Column("compute", _compute),
        ]
        topics.append("cost")
        caption = "Compute is the training time of a row's trials and seeds, added up."
    return _of_rows(found, "selection", joined(topics).capitalize(), columns, caption)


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
    columns, caption = (
        [_names_column(found), *map(beside, metrics)],
        f"Source: {found.published_source}.",
    )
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
        is_cut = len(trials) > _SHOWN_TRIALS
        caption = f"The best {_SHOWN_TRIALS} of {len(trials)}." if is_cut else ""
        if search.finalists:
            caption = f"The finalists come first, by their mean. {caption}".strip()
        names = _names(search, found, "trials", "Trials, best first")
        tables.append(table(*names, _columns(search), [trials[:_SHOWN_TRIALS]], caption, 2))
    if best and (chosen := best["params"] | best["inference"]):
        cells = [[path, _value(value)] for path, value in chosen.items()]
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
    if len(found.searches) > 1:
        key, title = f"{key}-{search.name}", f"{search.name}: {title}"
    return key, _titled(found, title)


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
        *([mean] if means else []),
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
