"""A folder's section of a report, and the tables of its rows."""

from collections.abc import Sequence
from dataclasses import replace

from raygge.analysis.findings import Findings
from raygge.analysis.verdicts import notes
from raygge.data.splits import Metric
from raygge.reporting import conditions, intervals, search_tables, terms
from raygge.reporting.choice import EVERYTHING, Choice
from raygge.reporting.columns import ORACLE, Column, mean_column, mean_text, table
from raygge.reporting.document import Section, Table, counted, duration, joined
from raygge.reporting.finding import finding
from raygge.results.row import Row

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
        *(table for search in found.searches for table in search_tables.failed(search, found)),
        *(table for search in found.searches for table in search_tables.front(search, found)),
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
    return [t for search in found.searches for t in search_tables.trials_and_winner(search, found)]


def papers_columns(rows: Sequence[Row], split: str) -> list[str]:
    """Return the papers' metrics: all of `split`, each answer type, and in-domain accuracy."""
    types = terms.answer_types(rows, split)
    return _present(rows, [f"{split}/accuracy", *types * (len(types) > 1), terms.IN_DOMAIN])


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
    title = f"{terms.in_words(found.headline).capitalize()} on {conditions.data_name(found)}"
    recipe = [*conditions.recipe(found), *filter(None, [conditions.dev_share(found)])]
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
    shown = {row["name"]: intervals.shown(row["differences"][metric]) for row in rows}
    every = list(shown.values())

    def ends(row: Row) -> str:
        interval = shown[row["name"]]
        text = "[{:+.2f}, {:+.2f}]".format(*interval.ends) if interval.ends else "-"
        return text + " (seeds only)" * intervals.is_marked(interval, every)

    columns = [
        _NAME,
        Column("pairs", lambda row: str(row["differences"][metric]["n"])),
        Column("difference", lambda row: f"{row['differences'][metric]['mean']:+z.2f}"),
        Column("95% interval", ends),
        Column("Holm p", lambda row: _p(shown[row["name"]].p_holm)),
    ]
    title = f"{terms.in_words(metric).capitalize()} against {found.reference}"
    caption = (
        f"In points, paired by seed. {intervals.described(every)} Only p is corrected for the "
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
