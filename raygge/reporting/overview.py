"""The section that opens a report of several folders: one table of methods by datasets."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from raygge import plugins
from raygge.analysis.findings import Findings, full_name
from raygge.analysis.statistics import correct_together
from raygge.reporting import terms
from raygge.reporting.document import Column, Section, Table
from raygge.reporting.tables import Choice
from raygge.reporting.terms import BASELINES, data_id, mean_text, method_of, planned_seeds
from raygge.reporting.verdict import beats
from raygge.reporting.wording import counted, joined
from raygge.results.row import Row


class _Result(NamedTuple):
    """A row or a control, with the folder that it comes from."""

    folder: Findings
    row: Row

    @property
    def is_oracles(self) -> bool:
        """Whether an oracle chose it. It chooses no fixed row beside a search, nor a blind one."""
        has_search = any("search" in row for row in self.folder.results)
        is_chosen = "search" in self.row if has_search else bool(self.row["seeds"])
        return self.folder.oracle and is_chosen

    @property
    def name(self) -> str:
        name = self.folder.labels.get(self.row["name"]) or full_name(self.row)
        return f"{name} (ORACLE)" if self.is_oracles else name

    @property
    def mean(self) -> float:
        return self.folder.mean(self.row)


class _Line(NamedTuple):
    name: str
    results: dict[str, _Result]
    """What stands under each dataset, by its `data_id`."""


def overview(folders: Sequence[Findings], choice: Choice) -> Section:
    """Return the rows of all the folders, with a group of columns for each dataset."""
    datasets = _dataset_names(folders)
    by_data = {data: [found for found in folders if data_id(found) == data] for data in datasets}
    lines = _lines([_Result(found, row) for found in folders for row in found.results], choice)
    controls = _lines([_Result(found, row) for found in folders for row in found.controls], choice)
    tables = [_folders(folders, datasets)]
    if lines or controls:
        tables.insert(0, _main(lines, controls, by_data, datasets, choice))
    control_rows = [result.row for line in controls for result in line.results.values()]
    return Section(
        title="Overview",
        subtitle=f"{len(folders)} results folders, on {counted(len(datasets), 'dataset')}",
        verdict=[_verdict(datasets[data], same) for data, same in by_data.items()],
        tables=tables,
        notes=list(_notes(folders, len(datasets))),
        terms=terms.explain(tables[0].metrics, "test", control_rows),
        labels=[label for found in folders for label in found.labels.values()],
    )


def _dataset_names(folders: Sequence[Findings]) -> dict[str, str]:
    """Name each `data_id`. Different data under one name is told apart by its fingerprint."""
    named = {f.fingerprint: name for f in reversed(folders) if (name := f.experiment.data_name)}
    uses, names = Counter(named.values()), {}
    for found in folders:
        name = named.get(found.fingerprint) or terms.data_name(found)
        details = [found.fingerprint[:8]] if uses[name] > 1 else []
        details += terms.dev_share(found)
        names[data_id(found)] = f"{name} ({', '.join(details)})" if details else name
    return names


def _lines(results: Sequence[_Result], choice: Choice) -> list[_Line]:
    """Return a line for each name, or several if folders score it differently on one dataset."""
    by_name: dict[str, list[_Result]] = {}
    for name in dict.fromkeys(row["name"] for row in choice.pick([r.row for r in results])):
        for result in results:
            if result.row["name"] == name and choice.pick([result.row]):
                by_name.setdefault(result.name, []).append(result)
    names = list(by_name)
    if not choice.rows:  # Baselines come first, and each method's rows stand together.
        method = {name: method_of(own[0].row["name"]) for name, own in by_name.items()}
        methods = [*BASELINES, *method.values()]
        names.sort(key=lambda name: methods.index(method[name]))
    lines = []
    for name in names:
        for version, own in _by_version(name, by_name[name]).items():
            lines += _told_apart(version, own)
    return lines


def _by_version(name: str, results: Sequence[_Result]) -> dict[str, list[_Result]]:
    """Return the results under names that keep methods apart, and versions of a user's code."""
    methods = {plugins.short_name(result.row["method"]) for result in results}
    versions = {result.row.get("code") for result in results}
    found: dict[str, list[_Result]] = {}
    for result in results:
        details = [plugins.short_name(result.row["method"])] if len(methods) > 1 else []
        if len(versions) > 1 and "code" in result.row:
            details.append(f"version {result.row['code'][:6]}")
        found.setdefault(f"{name} [{', '.join(details)}]" if details else name, []).append(result)
    return found


def _told_apart(name: str, results: Sequence[_Result]) -> list[_Line]:
    """Return lines whose names have the least detail that leaves no two scores in one cell."""
    details: list[Callable[[Findings], str]] = [
        lambda found: "",
        lambda found: ", ".join(terms.recipe(found)),
        lambda found: found.name,
    ]
    for detail in details:
        lines: dict[str, dict[str, _Result]] = {}
        for result in results:
            line = lines.setdefault(detail(result.folder), {})
            first = line.setdefault(data_id(result.folder), result)
            if first is not result and not _are_same(result.row, first.row):
                break
        else:
            return [_Line(f"{name} [{key}]" if key else name, own) for key, own in lines.items()]
    return [
        _Line(f"{name} [{result.folder.name}, {number}]", {data_id(result.folder): result})
        for number, result in enumerate(results, start=1)
    ]


def _are_same(row: Row, other: Row) -> bool:
    """Return whether two rows are the same scores. Gains differ with each folder's baseline."""
    shared = {m for m in row["values"].keys() & other["values"] if not m.endswith("/gain")}
    return bool(shared) and all(row["values"][m] == other["values"][m] for m in shared)


def _main(
    lines: Sequence[_Line],
    controls: Sequence[_Line],
    by_data: Mapping[str, Sequence[Findings]],
    datasets: Mapping[str, str],
    choice: Choice,
) -> Table:
    columns, spans = [Column("", lambda line: line.name)], []
    references: dict[str, str | None] = {}
    for data, same in by_data.items():
        split = same[0].split
        metrics = terms.papers_columns([row for found in same for row in found.rows], split)
        if len(datasets) > 1 and split == "test":  # A paper's page has no room for it.
            metrics = [metric for metric in metrics if metric != terms.IN_DOMAIN]
        metrics = list(dict.fromkeys(choice.columns)) or metrics or [same[0].headline]
        reference = _reference(same, choice)
        references[datasets[data]] = reference and reference.name
        _compare(lines, data, reference, metrics)
        columns += [_column(data, metric, split, metric == metrics[0]) for metric in metrics]
        spans.append((datasets[data], len(metrics)))
    rows = [result.row for line in lines for result in line.results.values()]
    counts = {planned_seeds(row) for row in rows}
    seeds = counted(counts.pop(), "seed") if len(counts) == 1 else "seeds"
    caption = f"Mean ± sample sd over {seeds}, in percent."
    if any(terms.mark(row, metric) for row in rows for metric in row["differences"]):
        caption += f" {_marks_explained(references)}"
    if lines and controls:
        caption += " Controls are below the rule."
    title = "Methods by datasets"
    if len(spans) == 1:
        title, spans = f"Methods on {spans[0][0]}", []
    return Table("main", title, columns, lines, caption, controls=controls, spans=spans)


def _reference(folders: Sequence[Findings], choice: Choice) -> _Result | None:
    """Return the chosen reference among folders on one dataset, or else the first one's own."""
    for found in folders:
        row = found.row(choice.reference or found.reference)
        if row and row["n"]:
            return _Result(found, row)
    return None


def _compare(
    lines: Sequence[_Line], data: str, reference: _Result | None, metrics: Sequence[str]
) -> None:
    """Give the rows on one dataset `differences` from its reference, in place of their own."""
    rows = []
    for line in lines:
        if data not in line.results:
            continue
        folder, row = line.results[data]
        differences = {}
        if reference and not _are_same(row, reference.row):
            for metric in metrics:
                theirs = reference.folder.bootstrap
                if gap := folder.bootstrap.difference(row, reference.row, metric, theirs):
                    differences[metric] = gap
        line.results[data] = _Result(folder, row | {"differences": differences})
        rows.append(differences)
    for metric in metrics:
        correct_together([own[metric] for own in rows if metric in own])


def _marks_explained(references: Mapping[str, str | None]) -> str:
    """Return what the marks mean, given each dataset's reference, if it has one."""
    named = {data: name for data, name in references.items() if name}
    if len(set(named.values())) == 1:
        text = terms.marks_explained(next(iter(named.values())))
    else:
        text = terms.marks_explained(joined([f"{name} on {data}" for data, name in named.items()]))
    if lacking := [data for data in references if data not in named]:
        text += f" Nothing is marked on {joined(lacking)}, which has no such row."
    return text


def _column(data: str, metric: str, split: str, is_first: bool) -> Column:
    """Return one metric's column. A dataset's first column also says which seeds failed."""

    def cell(line: _Line) -> str:
        if data not in line.results:
            return "-"
        row = line.results[data].row
        text = mean_text(row, metric)
        if is_first and "constant" in row:
            text += " (failed)"
        elif is_first and planned_seeds(row) > row["n"]:
            text += f" ({row['n']} of {counted(planned_seeds(row), 'seed')})"
        return text + terms.mark(row, metric)

    def score(line: _Line) -> float | None:
        result = line.results.get(data)
        return terms.score(result.row, metric) if result and not result.is_oracles else None

    return Column(terms.heading(metric, split), cell, metric, score)


def _verdict(dataset: str, folders: Sequence[Findings]) -> str:
    results = (_Result(found, row) for found in folders for row in found.ranked)
    fair = [result for result in results if not result.is_oracles and "constant" not in result.row]
    if not fair:
        return f"On {dataset}, no row has a held-out score."
    top = max(fair, key=lambda result: result.mean)
    metric = top.folder.headline
    text = (
        f'On {dataset}, "{top.name}" from {top.folder.name} has the highest '
        f"{terms.in_words(metric)}: {mean_text(top.row, metric)} over "
        f"{counted(top.row['n'], 'seed')}."
    )
    # The table shows the controls of every folder, so the strongest may be another folder's.
    controls = (_Result(found, row) for found in folders if (row := found.strongest_control))
    control = max(controls, key=lambda result: result.mean, default=None)
    if control and (standing := top.folder.standing(top.row, control.row, home=control.folder)):
        text += " " + beats(standing, f'the strongest control, "{control.name}"')
    return text


def _folders(folders: Sequence[Findings], datasets: Mapping[str, str]) -> Table:
    def name(found: Findings) -> str:
        text = f"{found.name} (ORACLE)" if found.oracle else found.name
        return text if found.finished else f"{text} (unfinished)"

    columns = [
        Column("folder", name),
        Column("data", lambda found: datasets[data_id(found)]),
        Column("command", lambda found: found.experiment.kind),
        Column("preset", lambda found: ", ".join(found.experiment.presets) or "-"),
        Column("training", lambda found: terms.epochs(found) or "-"),
        Column("objective", lambda found: ", ".join(found.experiment.objectives) or "-"),
        Column("seeds", lambda found: str(max((row["n"] for row in found.results), default=0))),
    ]
    return Table("folders", "Where the rows come from", columns, folders, text_columns=6)


def _notes(folders: Sequence[Findings], datasets: int) -> Iterator[str]:
    versions = {run.training_code for found in folders for run in found.table_runs}
    if len(versions - {None}) > 1:
        yield (
            "These rows were trained by different versions of raygge's own code, so a shipped "
            "method may differ from one folder to the next."
        )
    if datasets > 1:
        yield (
            f"These folders used {datasets} different datasets. Compare scores only within a "
            "column."
        )
    if len({(data_id(found), *terms.recipe(found)) for found in folders}) > datasets:
        yield (
            "Folders on the same data differ in their preset or epochs, so a gap between their "
            "rows may not be the method's."
        )
    if any(found.oracle for found in folders):
        yield (
            "An ORACLE row was chosen with the test split in view, so it is never counted as the "
            "best."
        )
