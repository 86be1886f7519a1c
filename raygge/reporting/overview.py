"""The section that opens a report of several folders: one table of methods by datasets."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from raygge import plugins
from raygge.analysis.findings import Findings, full_name
from raygge.analysis.statistics import correct_together, difference
from raygge.data.splits import Metric
from raygge.reporting import terms
from raygge.reporting.document import Section, Table
from raygge.reporting.tables import Choice, Column, mark, marks_explained, papers_columns, table
from raygge.reporting.terms import BASELINES, mean_text, method_of
from raygge.reporting.verdict import beats
from raygge.reporting.wording import counted, joined
from raygge.results.row import Row, WithQuestions


class _Entry(NamedTuple):
    folder: Findings
    row: Row


class _Line(NamedTuple):
    name: str
    entries: dict[str, _Entry]
    """What stands under each dataset, by `Findings.data`."""


def overview(folders: Sequence[Findings], choice: Choice) -> Section:
    """Return the rows of all the folders, with a group of columns for each dataset."""
    datasets = _dataset_names(folders)
    by_data = {data: [f for f in folders if f.data == data] for data in datasets}
    groups = [
        _lines([_Entry(f, row) for f in folders for row in rows(f)], choice)
        for rows in (lambda f: f.results, lambda f: f.controls)
    ]
    main = [_main(groups, by_data, datasets, choice)] if any(groups) else []
    controls = [entry.row for line in groups[1] for entry in line.entries.values()]
    return Section(
        title="Overview",
        subtitle=f"{len(folders)} results folders, on {counted(len(datasets), 'dataset')}",
        verdict=[_verdict(datasets[data], same) for data, same in by_data.items()],
        tables=[*main, _folders(folders, datasets)],
        notes=_notes(folders, datasets),
        terms=terms.explain(main[0].metrics if main else [], "test", controls),
        labels=[label for found in folders for label in found.labels.values()],
    )


def _main(
    groups: Sequence[Sequence[_Line]],
    by_data: Mapping[str, Sequence[Findings]],
    datasets: Mapping[str, str],
    choice: Choice,
) -> Table:
    columns, spans = [Column("", lambda line: line.name)], []
    has_marks = False
    references: dict[str, str | None] = {}
    for data, same in by_data.items():
        split = Metric.parse(same[0].headline).split
        metrics = papers_columns([row for found in same for row in found.rows], split)
        if len(datasets) > 1 and split == "test":  # A paper's page has no room for it.
            metrics = [metric for metric in metrics if metric != terms.IN_DOMAIN]
        metrics = list(dict.fromkeys(choice.columns)) or metrics or [same[0].headline]
        reference = _reference(same, choice)
        entries = [line.entries[data] for line in groups[0] if data in line.entries]
        marks = _marks(entries, reference, metrics) if reference else {}
        references[datasets[data]] = reference and _name(reference)
        has_marks |= any(marks.values())
        for metric in metrics:
            heading = terms.heading(metric, split)
            columns.append(_column(heading, data, metric, marks, is_first=metric == metrics[0]))
        spans.append((datasets[data], len(metrics)))
    rows = [entry.row for line in groups[0] for entry in line.entries.values()]
    counts = {_planned_seeds(row) for row in rows}
    seeds = counted(counts.pop(), "seed") if len(counts) == 1 else "seeds"
    caption = [f"Mean ± sample sd over {seeds}, in percent."]
    if has_marks:
        caption.append(_marks_explained(references))
    if all(groups):
        caption.append("Controls are below the rule.")
    if len(datasets) == 1:
        return table("main", f"Methods on {spans[0][0]}", columns, groups, " ".join(caption))
    found = table("main", "Methods by datasets", columns, groups, " ".join(caption))
    return replace(found, spans=spans)


def _marks_explained(references: Mapping[str, str | None]) -> str:
    """Return what the marks mean, given each dataset's reference, if it has one."""
    named = {data: name for data, name in references.items() if name}
    if len(set(named.values())) == 1:
        text = marks_explained(next(iter(named.values())))
    else:
        text = marks_explained(joined([f"{name} on {data}" for data, name in named.items()]))
    if lacking := [data for data in references if data not in named]:
        text += f" Nothing is marked on {joined(lacking)}, which has no such row."
    return text


def _reference(folders: Sequence[Findings], choice: Choice) -> _Entry | None:
    """Return the chosen reference among folders on one dataset, or else the first one's own."""
    for found in folders:
        if (row := found.row(choice.reference or found.reference)) and row["n"]:
            return _Entry(found, row)
    return None


def _marks(
    entries: Sequence[_Entry], reference: _Entry, metrics: Sequence[str]
) -> dict[tuple[int, str], str]:
    """Return the sign of each row's difference from the reference, by its `id` and the metric."""
    homes = {id(entry.row): entry.folder.evidence for entry in entries}

    def by_question(row: Row, other: Row, metric: str) -> WithQuestions | None:
        ours, theirs = homes[id(row)], reference.folder.evidence
        return ours.compare(row, other, metric, theirs) if ours and theirs else None

    rows = [entry.row for entry in entries if not _are_same(entry.row, reference.row)]
    marks: dict[tuple[int, str], str] = {}
    for metric in metrics:
        gaps = [difference(row, reference.row, metric, by_question) for row in rows]
        correct_together([gap for gap in gaps if gap])
        marks |= {(id(row), metric): mark(gap, metric) for row, gap in zip(rows, gaps, strict=True)}
    return marks


def _dataset_names(folders: Sequence[Findings]) -> dict[str, str]:
    """Name each `Findings.data`. Different data under one name is told apart by its fingerprint."""
    named = {f.fingerprint: f.data_name for f in reversed(folders) if f.data_name}
    uses, names = Counter(named.values()), {}
    for found in folders:
        name = named.get(found.fingerprint) or terms.data_name(found)
        marks = [found.fingerprint[:8]] if uses[name] > 1 else []
        marks += filter(None, [terms.dev_share(found)])
        names[found.data] = f"{name} ({', '.join(marks)})" if marks else name
    return names


def _is_oracles(entry: _Entry) -> bool:
    """The fixed rows beside a search owe nothing to its oracle, and nor does a blind control."""
    has_search = any("search" in row for row in entry.folder.results)
    is_chosen = "search" in entry.row if has_search else bool(entry.row["seeds"])
    return entry.folder.oracle and is_chosen


def _name(entry: _Entry) -> str:
    name = entry.folder.labels.get(entry.row["name"]) or full_name(entry.row)
    return f"{name} (ORACLE)" if _is_oracles(entry) else name


def _lines(entries: Sequence[_Entry], choice: Choice) -> list[_Line]:
    """Return a line for each name, or several if folders score it differently on one dataset."""
    wanted = [row["name"] for row in choice.pick([entry.row for entry in entries])]
    by_name: dict[str, list[_Entry]] = {}
    for name in dict.fromkeys(wanted):
        for entry in (e for e in entries if e.row["name"] == name and choice.pick([e.row])):
            by_name.setdefault(_name(entry), []).append(entry)
    names = list(by_name)
    if not choice.rows:  # Baselines come first, and each method's rows stand together.
        method = {name: method_of(own[0].row["name"]) for name, own in by_name.items()}
        methods = [*BASELINES, *method.values()]
        names.sort(key=lambda name: methods.index(method[name]))
    return [
        line
        for name in names
        for version, own in _by_version(name, by_name[name]).items()
        for line in _told_apart(version, own)
    ]


def _by_version(name: str, entries: Sequence[_Entry]) -> dict[str, list[_Entry]]:
    """Return the entries under names that keep methods apart, and versions of a user's code."""
    methods = {plugins.short_name(entry.row["method"]) for entry in entries}
    versions = {entry.row.get("code") for entry in entries}
    found: dict[str, list[_Entry]] = {}
    for entry in entries:
        marks = [plugins.short_name(entry.row["method"])] if len(methods) > 1 else []
        if len(versions) > 1 and "code" in entry.row:
            marks.append(f"version {entry.row['code'][:6]}")
        found.setdefault(f"{name} [{', '.join(marks)}]" if marks else name, []).append(entry)
    return found


def _told_apart(name: str, entries: Sequence[_Entry]) -> list[_Line]:
    """Use the first kind of mark that leaves no two different scores in one cell."""
    marks: list[Callable[[Findings], str]] = [
        lambda found: "",
        lambda found: ", ".join(terms.recipe(found)),
        lambda found: found.name,
    ]
    for describe in marks:
        lines: dict[str, dict[str, _Entry]] = {}
        for entry in entries:
            held = lines.setdefault(describe(entry.folder), {}).setdefault(entry.folder.data, entry)
            if held is not entry and not _are_same(entry.row, held.row):
                break
        else:
            return [_Line(f"{name} [{key}]" if key else name, own) for key, own in lines.items()]
    return [
        _Line(f"{name} [{entry.folder.name}, {number}]", {entry.folder.data: entry})
        for number, entry in enumerate(entries, start=1)
    ]


def _are_same(row: Row, other: Row) -> bool:
    """Return whether two rows are the same scores. Gains differ with each folder's baseline."""
    shared = {m for m in row["values"].keys() & other["values"] if not m.endswith("/gain")}
    return bool(shared) and all(row["values"][m] == other["values"][m] for m in shared)


def _column(
    heading: str, data: str, metric: str, marks: Mapping[tuple[int, str], str], *, is_first: bool
) -> Column:
    """Return one metric's column. A dataset's first column also says which seeds failed."""

    def cell(line: _Line) -> str:
        if not (entry := line.entries.get(data)):
            return "-"
        row = entry.row
        text = mean_text(row["metrics"].get(metric))
        planned = _planned_seeds(row)
        if is_first and "constant" in row:
            text += " (failed)"
        elif is_first and planned > row["n"]:
            text += f" ({row['n']} of {counted(planned, 'seed')})"
        return text + marks.get((id(row), metric), "")

    def score(line: _Line) -> float | None:
        entry = line.entries.get(data)
        if not entry or metric not in entry.row["metrics"] or not _competes(entry):
            return None
        return entry.folder.mean(entry.row, metric)

    return Column(heading, cell, metric, score)


def _planned_seeds(row: Row) -> int:
    return row["n"] + len(row["failed"]) + len(row["unfinished"])


def _competes(entry: _Entry) -> bool:
    return not _is_oracles(entry) and "constant" not in entry.row


def _verdict(dataset: str, folders: Sequence[Findings]) -> str:
    entries = [_Entry(found, row) for found in folders for row in found.ranked]
    if not (fair := [*filter(_competes, entries)]):
        return f"On {dataset}, no row has a held-out score."
    top = max(fair, key=lambda entry: entry.folder.mean(entry.row))
    metric = top.folder.headline
    score = f"{mean_text(top.row['metrics'][metric])} over {counted(top.row['n'], 'seed')}"
    text = f'On {dataset}, "{_name(top)}" from {top.folder.name} has the highest '
    text += f"{terms.in_words(metric)}: {score}."
    # The table shows the controls of every folder, so the strongest may be another folder's.
    controls = (_Entry(found, row) for found in folders if (row := found.strongest_control))
    if control := max(controls, key=lambda entry: entry.folder.mean(entry.row), default=None):
        standing = top.folder.standing(top.row, control.row, home=control.folder)
        if standing:
            text += " " + beats(standing, f'the strongest control, "{_name(control)}"')
    return text


def _folders(folders: Sequence[Findings], datasets: dict[str, str]) -> Table:
    def name(found: Findings) -> str:
        marks = {" (ORACLE)": found.oracle, " (unfinished)": not found.finished}
        return found.name + "".join(text for text, applies in marks.items() if applies)

    def seeds(found: Findings) -> str:
        return str(max((row["n"] for row in found.results), default=0))

    columns = [
        Column("folder", name),
        Column("data", lambda found: datasets[found.data]),
        Column("command", lambda found: found.kind),
        Column("preset", lambda found: ", ".join(found.presets) or "-"),
        Column("training", lambda found: terms.epochs(found) or "-"),
        Column("objective", lambda found: ", ".join(found.objectives) or "-"),
        Column("seeds", seeds),
    ]
    return table("folders", "Where the rows come from", columns, [folders], labels=6)


def _notes(folders: Sequence[Findings], datasets: dict[str, str]) -> list[str]:
    recipes = {(found.data, *terms.recipe(found)) for found in folders}
    versions = {code for found in folders for code in found.training_code}
    notes = {
        "These rows were trained by different versions of raygge's own code, so a shipped method "
        "may differ from one folder to the next.": len(versions) > 1,
        f"These folders used {len(datasets)} different datasets. Compare scores only within a "
        "column.": len(datasets) > 1,
        "Folders on the same data differ in their preset or epochs, so a gap between their rows "
        "may not be the method's.": len(recipes) > len(datasets),
        "An ORACLE row was chosen with the test split in view, so it is never counted as the "
        "best.": any(found.oracle for found in folders),
    }
    return [note for note, applies in notes.items() if applies]
