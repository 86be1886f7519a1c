"""A folder's section of a report, and the tables of its rows.

Each function that makes a table returns None when there is nothing to show.
"""

import shlex
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace

from raygge.analysis.findings import Findings, names_of
from raygge.analysis.statistics import Interval, own_standing, widest
from raygge.data.splits import Metric
from raygge.errors import InputError, some, unknown
from raygge.reporting import terms, trial_tables
from raygge.reporting.document import Column, Section, Table
from raygge.reporting.notes import notes
from raygge.reporting.terms import mean_text, present
from raygge.reporting.verdict import verdict
from raygge.reporting.wording import counted, duration, joined, one_line
from raygge.results.row import Row

_GROUNDING = ("cgd", "cgd_mass")
"""The grounding metrics that the papers report."""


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
        names = {name for row in rows for name in names_of(row)}
        labels = dict(_split_label(label, names) for label in self.labels)
        _check("--row", "row", self.rows, names)
        _check("--column", "column", self.columns, {m for row in rows for m in row["metrics"]})
        _check("--reference", "row", filter(None, [self.reference]), names)
        _check("--label", "row", labels, names)

        def labels_in(found: Findings) -> dict[str, str]:
            return {r["name"]: labels[n] for r in found.rows for n in names_of(r) if n in labels}

        return [replace(f.against(self.reference), labels=labels_in(f)) for f in folders]

    def pick(self, rows: Sequence[Row]) -> list[Row]:
        """Return those of `rows` that are wanted."""
        if not self.rows:
            return list(rows)
        wanted = {row["name"]: row for name in self.rows for row in rows if name in names_of(row)}
        return list(wanted.values())


EVERYTHING = Choice()


def _check(flag: str, kind: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if not known:
            raise InputError(f"{flag} {name}: no row has a score yet. Leave it out.")
        if name not in known:
            raise unknown(kind, name, known)


def _split_label(label: str, names: Collection[str]) -> tuple[str, str]:
    """Return the row and the text of ROW=TEXT. Either may hold "=", as a grid's names do."""
    fitting = [name for name in names if label.startswith(f"{name}=")]
    name = max(fitting, key=len, default=label.partition("=")[0])
    if not (text := one_line(label[len(name) + 1 :]).strip()):
        raise InputError(f'--label {label!r}: write "ROW=TEXT", as in "gge=GGE-DQ".')
    return name, text


def section(found: Findings, choice: Choice = EVERYTHING) -> Section:
    """Return a folder's part of a report, without its plots.

    The choice narrows the tables. The verdict and the notes are about every row.
    """
    shown = replace(found, results=choice.pick(found.results), controls=choice.pick(found.controls))
    differences = _differences(shown)
    tables = _made(
        _scores(shown, choice.columns),
        *_test_sets(shown),
        differences,
        _checks(shown),
        _published(shown),
        *trial_tables.failures(found),
        *trial_tables.pareto_fronts(found),
    )
    details = _made(
        _changes(found, shown.results),
        _selection_and_cost(shown),
        _grounding(shown),
        *trial_tables.leaders(found),
        _curve(found),
    )
    metrics = [metric for table in (*tables, *details) for metric in table.metrics]
    explained = terms.explain(metrics, found.split, shown.controls if found.results else [])
    if differences:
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


def _made(*tables: Table | None) -> list[Table]:
    return [table for table in tables if table]


def _subtitle(found: Findings) -> str:
    experiment = found.experiment
    name = f"{experiment.data_name}, " if experiment.data_name else "the data "
    methods = f" of {some(experiment.methods)}" if experiment.methods else ""
    text = f"raygge {experiment.kind}{methods}, on {name}with fingerprint {terms.data_id(found)}"
    if command := experiment.public_command:
        text += f". The command: {shlex.join(['raygge', *command])}"
    return text


def _of_rows(
    found: Findings, key: str, title: str, columns: Sequence[Column], *sentences: str
) -> Table | None:
    """Return a table of rows and controls. It counts seeds in its caption if all have as many."""
    if not columns or not found.rows:
        return None
    trained = [row for row in found.rows if terms.planned_seeds(row)]
    if len({row["n"] for row in trained}) > 1 or any(map(_lost_seeds, trained)):
        columns, start = [Column("n", _count), *columns], "Mean ± sample sd over n seeds, in"
    elif trained and trained[0]["n"] > 1:
        start = f"Mean ± sample sd over {counted(trained[0]['n'], 'seed')}, in"
    else:
        start = "One seed, in" if trained else "In"
    caption = " ".join([f"{start} percent.", *sentences])
    if found.controls and found.results:
        caption += " Controls are below the rule."
    title, columns = terms.titled(found, title), [Column("", found.label), *columns]
    return Table(key, title, columns, found.results, caption, controls=found.controls)


def _lost_seeds(row: Row) -> str:
    """Return how many of a row's seeds failed or are unfinished, or nothing if none is."""
    parts = [f"{len(row[key])} {key}" for key in ("failed", "unfinished") if row[key]]
    if "constant" in row:
        parts.append(f"{len(row['constant'])} failed: constant answers")
    return ", ".join(parts)


def _count(row: Row) -> str:
    return f"{row['n']} ({_lost_seeds(row)})" if _lost_seeds(row) else str(row["n"])


def _mean_column(metric: str, heading: str | None = None) -> Column:
    return Column(heading or metric, lambda row: mean_text(row, metric), metric)


def _score_column(metric: str, split: str, *, has_marks: bool = False) -> Column:
    """Return a column of means under the papers' heading, in which rows compete to be the best."""

    def cell(row: Row) -> str:
        return mean_text(row, metric) + (terms.mark(row, metric) if has_marks else "")

    return Column(terms.heading(metric, split), cell, metric, lambda row: terms.score(row, metric))


def _reference(found: Findings) -> str:
    return found.labels.get(str(found.reference), str(found.reference))


def _scores(found: Findings, chosen: Sequence[str]) -> Table | None:
    """Return the main table, with the `chosen` metrics or else those of the papers."""
    if not any(map(terms.planned_seeds, found.rows)):
        return None
    wanted = chosen or terms.papers_columns(found.rows, found.split)
    metrics = present(found.rows, wanted) or [found.headline]
    columns = [_score_column(metric, found.split, has_marks=True) for metric in metrics]
    title = f"{terms.in_words(found.headline).capitalize()} on {terms.data_name(found)}"
    sentences = []
    if recipe := [*terms.recipe(found), *terms.dev_share(found)]:
        sentences.append(f"With {joined(recipe)}.")
    if any("search" in row for row in found.results):
        rows = "Each row" if all("search" in row for row in found.results) else "The tuned row"
        objective = found.experiment.objectives[0]
        sentences.append(f"{rows} won a search for {objective}, and trained again on fresh seeds.")
    if any(terms.mark(row, metric) for metric in metrics for row in found.results):
        sentences.append(terms.marks_explained(_reference(found)))
    return _of_rows(found, "main", title, columns, *sentences)


def _test_sets(found: Findings) -> list[Table | None]:
    """Return a table for each further test set."""
    metrics = (Metric.parse(name) for row in found.results for name in row["metrics"])
    tables = []
    for split in dict.fromkeys(m.split for m in metrics if m.is_test and m.split != "test"):
        own = [m for m in terms.papers_columns(found.rows, split) if m != terms.IN_DOMAIN]
        own += [f"{split}/{name}" for name in ("gain", "shuffled_accuracy", *_GROUNDING)]
        columns = [_score_column(metric, split) for metric in present(found.rows, own)]
        tables.append(_of_rows(found, split, f"Scores on {split}", columns))
    return tables


def _interval_text(interval: Interval | None, among: Sequence[Interval]) -> str:
    if not interval or not interval.ends:
        return "-"
    low, high = interval.ends
    text = f"[{low:+z.2f}, {high:+z.2f}]"
    return f"{text} (seeds only)" if terms.covers_less(interval, among) else text


def _p_text(p: float | None) -> str:
    if p is None:
        return "-"
    return "<0.001" if p < 0.001 else f"{p:.3f}"


def _differences(found: Findings) -> Table | None:
    metric = found.headline
    if not (rows := [row for row in found.results if metric in row["differences"]]):
        return None

    def interval(row: Row) -> Interval:
        return widest(row["differences"][metric])

    every = [interval(row) for row in rows]
    columns = [
        Column("", found.label),
        Column("pairs", lambda row: str(row["differences"][metric]["n"])),
        Column("difference", lambda row: f"{row['differences'][metric]['mean']:+z.2f}"),
        Column("95% interval", lambda row: _interval_text(interval(row), every)),
        Column("Holm p", lambda row: _p_text(interval(row).p_holm)),
    ]
    title = f"{terms.in_words(metric).capitalize()} against {_reference(found)}"
    caption = (
        f"In points, paired by seed. {terms.coverage(every)} Only p is corrected for the "
        "number of rows that were trained."
    )
    return Table("differences", terms.titled(found, title), columns, rows, caption)


def _checks(found: Findings) -> Table | None:
    """Return each row's gain over the prior curve, and its loss with shuffled images."""
    metrics = present(found.results, ["test/gain", "test/shuffled_accuracy", "test/shuffled_drop"])
    topics = {"test/gain": "gain over the prior curve", "test/shuffled_drop": "use of the image"}
    bounded = [metric for metric in metrics if metric in topics]

    def interval(row: Row, metric: str) -> Interval | None:
        standing = own_standing(row, metric)
        return standing and widest(standing.difference)

    def intervals(metric: str) -> Column:
        return Column("95% interval", lambda row: _interval_text(interval(row, metric), every))

    every = [own for row in found.rows for metric in bounded if (own := interval(row, metric))]
    columns = []
    for metric in metrics:
        columns.append(_mean_column(metric, terms.heading(metric, "test")))
        if metric in bounded and any(own.ends for own in every):
            columns.append(intervals(metric))
    title = joined([topics[metric] for metric in bounded]).capitalize()
    return _of_rows(found, "gain", title, columns, terms.coverage(every))


def _changes(found: Findings, rows: Sequence[Row]) -> Table | None:
    """Return the settings in which each row of an ablation differs from the reference."""
    base = found.settings.get(str(found.reference))
    rows = [row for row in rows if row["name"] != found.reference and row["name"] in found.settings]
    if found.searches or not base or not rows:
        return None
    every = [found.settings.get(row["name"], {}) for row in found.results]

    def changes(row: Row) -> str:
        own, texts = found.settings[row["name"]], []
        same_method = [
            other for other in every if other.get("method.name") == own.get("method.name")
        ]
        for path, value in own.items():
            others = [base] if path in base else same_method
            if path != "seed" and any(other.get(path, value) != value for other in others):
                texts.append(f"{path}={terms.value_text(value)}")
        return ", ".join(texts) or "nothing"

    columns = [Column("", found.label), Column(f"unlike {_reference(found)}", changes)]
    caption = "A setting that the reference lacks is shown if rows of its method differ in it."
    return Table("changes", "What each row changes", columns, rows, caption, text_columns=2)


def _selection_and_cost(found: Findings) -> Table | None:
    others = [m for m in found.experiment.objectives if m not in (found.headline, terms.IN_DOMAIN)]
    columns = [_mean_column(metric) for metric in present(found.results, [*others, "dev/accuracy"])]
    if len(found.searches) < 2 or not found.results:
        return _of_rows(found, "selection", "Scores for selection", columns)
    title = "Scores for selection and cost" if columns else "Cost"
    columns += [
        Column("trials", lambda row: str(row["search"]["trials"]) if "search" in row else ""),
        Column("compute", _compute),
    ]
    caption = "Compute is the training time of a row's trials and seeds, added up."
    return _of_rows(found, "selection", title, columns, caption)


def _compute(row: Row) -> str:
    seconds = row["seconds"] + row.get("search", {}).get("seconds", 0)
    return duration(seconds) if seconds else ""


def _published(found: Findings) -> Table | None:
    if not (rows := [row for row in found.results if row.get("published")]):
        return None

    def beside(metric: str) -> Column:
        def cell(row: Row) -> str:
            ours, theirs = mean_text(row, metric), row["published"].get(metric)
            return ours if theirs is None else f"{ours} ({theirs:.2f})"

        return Column(terms.heading(metric, found.split), cell, metric)

    metrics = dict.fromkeys(metric for row in rows for metric in row["published"])
    columns = [Column("", found.label), *map(beside, metrics)]
    caption = f"Source: {found.experiment.published_source}."
    return Table("published", "Ours (published)", columns, rows, caption)


def _grounding(found: Findings) -> Table | None:
    metrics = present(found.results, [f"{found.split}/{name}" for name in _GROUNDING])
    grounded = [row for row in found.controls if present([row], metrics)]
    columns = [_score_column(metric, found.split) for metric in metrics]
    return _of_rows(replace(found, controls=grounded), "grounding", "Grounding", columns)


def _curve(found: Findings) -> Table | None:
    if not (points := found.prior_curve):
        return None
    metrics = [name for name in points[0]["metrics"] if Metric.parse(name).name == "accuracy"]
    columns = [Column("t", lambda point: f"{point['strength']:g}"), *map(_mean_column, metrics)]
    caption = "The baseline's own checkpoints, with t times the prior taken from their logits."
    return Table("curve", "The prior curve", columns, points, caption)
