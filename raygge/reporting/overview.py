"""The section that opens a report of several folders: one table of methods by datasets."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from raygge.analysis.findings import Findings
from raygge.data.splits import Metric
from raygge.reporting import terms
from raygge.reporting.document import Section, Table, counted
from raygge.reporting.tables import Choice, Column, full_name, papers_columns, table
from raygge.reporting.terms import BASELINES, mean_text, method_of
from raygge.results.row import Row


class _Entry(NamedTuple):
    folder: Findings
    row: Row


class _Line(NamedTuple):
    name: str
    entries: dict[str, _Entry]
    """What stands under each dataset, by `Findings.data`."""


def overview(folders: Sequence[Findings], choice: Choice) -> Section:
    """Return the rows of all the folders, with a column for each dataset."""
    datasets = _dataset_names(folders)
    by_data = {data: [f for f in folders if f.data == data] for data in datasets}
    columns = [Column("", lambda line: line.name)]
    for data, same in by_data.items():
        split = Metric.parse(same[0].headline).split
        metrics = list(dict.fromkeys(choice.columns)) or [same[0].headline]
        if len(datasets) == 1 and not choice.columns:
            metrics = papers_columns([row for found in same for row in found.rows], split)
        for metric in metrics:
            parts = [datasets[data]] * (len(datasets) > 1)
            if not parts or metrics != ["test/accuracy"]:
                parts.append(terms.heading(metric, "test" if parts else split))
            columns.append(_column(": ".join(parts), data, metric))
    groups = [
        _lines([_Entry(f, row) for f in folders for row in rows(f)], choice)
        for rows in (lambda f: f.results, lambda f: f.controls)
    ]
    title = (
        "Methods by datasets" if len(datasets) > 1 else f"Methods on {datasets[folders[0].data]}"
    )
    is_plain = len(datasets) > 1 and any(c.heading in datasets.values() for c in columns)
    caption = "Test accuracy under each dataset's name. " * is_plain
    caption += "Mean ± sample sd over seeds, in percent."
    caption += " Controls are below the rule." * all(groups)
    main = [table("main", title, columns, groups, caption)] if any(groups) else []
    controls = [entry.row for line in groups[1] for entry in line.entries.values()]
    return Section(
        title="Overview",
        subtitle=f"{len(folders)} results folders, on {counted(len(datasets), 'dataset')}",
        finding=[_finding(datasets[data], same) for data, same in by_data.items()],
        tables=[*main, _folders(folders, datasets)],
        notes=_notes(folders, datasets),
        terms=terms.explain(main[0].metrics if main else [], "test", controls),
    )


def _dataset_names(folders: Sequence[Findings]) -> dict[str, str]:
    """Name each `Findings.data`. Different data under one name is told apart by its fingerprint."""
    named = {f.fingerprint: f.data_name for f in reversed(folders) if f.data_name}
    uses, names = Counter(named.values()), {}
    for found in folders:
        name = named.get(found.fingerprint) or terms.data_name(found)
        marks = ", ".join(
            filter(None, [found.fingerprint[:8] * (uses[name] > 1), terms.dev_share(found)])
        )
        names[found.data] = name + f" ({marks})" * bool(marks)
    return names


def _name(entry: _Entry) -> str:
    is_oracles = entry.folder.oracle and "search" in entry.row
    return full_name(entry.row) + " (ORACLE)" * is_oracles


def _lines(entries: Sequence[_Entry], choice: Choice) -> list[_Line]:
    """Return a line for each name, or several if folders score it differently on one dataset."""
    wanted = [row["name"] for row in choice.pick([entry.row for entry in entries])]
    by_name: dict[str, list[_Entry]] = {}
    for name in dict.fromkeys(wanted):
        for entry in (e for e in entries if e.row["name"] == name and choice.pick([e.row])):
            by_name.setdefault(_name(entry), []).append(entry)
    names = list(by_name)
    if not choice.rows:  # Baselines come first, and each method's rows stand together.
        methods = [*BASELINES, *map(method_of, names)]
        names.sort(key=lambda name: methods.index(method_of(name)))
    return [line for name in names for line in _told_apart(name, by_name[name])]


def _told_apart(name: str, entries: Sequence[_Entry]) -> list[_Line]:
    """Use the first kind of mark that leaves no two different scores in one cell."""
    marks: list[Callable[[Findings], str]] = [
        lambda found: "",
        lambda found: ", ".join(terms.recipe(found)),
        lambda found: found.name,
    ]
    for mark in marks:
        lines: dict[str, dict[str, _Entry]] = {}
        for entry in entries:
            held = lines.setdefault(mark(entry.folder), {}).setdefault(entry.folder.data, entry)
            if held is not entry and not _are_same(entry.row, held.row):
                break
        else:
            return [_Line(name + f" [{key}]" * bool(key), own) for key, own in lines.items()]
    return [
        _Line(f"{name} [{entry.folder.name}, {number}]", {entry.folder.data: entry})
        for number, entry in enumerate(entries, start=1)
    ]


def _are_same(row: Row, other: Row) -> bool:
    """Return whether two rows are the same scores. Gains differ with each folder's baseline."""
    shared = {m for m in row["values"].keys() & other["values"] if not m.endswith("/gain")}
    return bool(shared) and all(row["values"][m] == other["values"][m] for m in shared)


def _column(heading: str, data: str, metric: str) -> Column:
    def cell(line: _Line) -> str:
        if not (entry := line.entries.get(data)):
            return "-"
        row = entry.row
        planned = row["n"] + len(row["failed"]) + len(row["unfinished"])
        short = f" ({row['n']} of {counted(planned, 'seed')})" * (planned > row["n"])
        return mean_text(row["metrics"].get(metric)) + short

    def score(line: _Line) -> float | None:
        entry = line.entries.get(data)
        if not entry or metric not in entry.row["metrics"] or _name(entry).endswith("(ORACLE)"):
            return None
        return entry.row["metrics"][metric]["mean"]

    return Column(heading, cell, metric, score)


def _finding(dataset: str, folders: Sequence[Findings]) -> str:
    metric = folders[0].headline

    def best(entries: Sequence[_Entry]) -> _Entry | None:
        scored = (e for e in entries if metric in e.row["metrics"])
        fair = (entry for entry in scored if not _name(entry).endswith("(ORACLE)"))
        return max(fair, key=lambda entry: entry.row["metrics"][metric]["mean"], default=None)

    if not (top := best([_Entry(f, row) for f in folders for row in f.results])):
        return f"On {dataset}, no row has a held-out score."
    ours = top.row["metrics"][metric]
    text = (
        f'On {dataset}, "{_name(top)}" from {top.folder.name} has the highest '
        f"{terms.in_words(metric)}: {mean_text(ours)} over {counted(top.row['n'], 'seed')}."
    )
    if control := best([_Entry(f, row) for f in folders for row in f.controls]):
        level = control.row["metrics"][metric]["mean"]
        verb = "Its mean is above" if ours["mean"] > level else "It does not beat"
        text += f' {verb} the best control, "{control.row["name"]}" ({level:.2f}).'
    return text


def _folders(folders: Sequence[Findings], datasets: dict[str, str]) -> Table:
    def seeds(found: Findings) -> str:
        return str(max((row["n"] for row in found.results), default=0))

    columns = [
        Column(
            "folder", lambda f: f.name + " (ORACLE)" * f.oracle + " (unfinished)" * (not f.finished)
        ),
        Column("data", lambda found: datasets[found.data]),
        Column("command", lambda found: found.kind),
        Column("preset", lambda found: ", ".join(found.presets) or "-"),
        Column("training", lambda found: terms.epochs(found) or "-"),
        Column("seeds", seeds),
    ]
    return table("folders", "Where the rows come from", columns, [folders], labels=5)


def _notes(folders: Sequence[Findings], datasets: dict[str, str]) -> list[str]:
    recipes = {(found.data, *terms.recipe(found)) for found in folders}
    notes = {
        f"These folders used {len(datasets)} different datasets. Compare scores only within a "
        "column.": len(datasets) > 1,
        "Folders on the same data differ in their preset or epochs, so a gap between their rows "
        "may not be the method's.": len(recipes) > len(datasets),
        "An ORACLE row was chosen with the test split in view, so it is never counted as the "
        "best.": any(found.oracle for found in folders),
    }
    return [note for note, applies in notes.items() if applies]
