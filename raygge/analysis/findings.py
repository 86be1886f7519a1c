"""All that one results folder shows, whether or not its work has ended."""

import contextlib
import functools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from raygge.analysis.bootstrap import Bootstrap
from raygge.analysis.controls import PriorCurve, baseline_controls
from raygge.analysis.searches import SearchOutcome, selection_rule
from raygge.analysis.statistics import Standing, summarize
from raygge.config import Settings
from raygge.errors import InputError
from raygge.results.experiment import Experiment, Outline, PlannedRow, bare_outline
from raygge.results.folder import ResultsFolder
from raygge.results.row import Row
from raygge.results.run import Run


@dataclass(frozen=True)
class Findings:
    name: str
    experiment: Experiment
    outline: Outline
    runs: Mapping[str, Run]
    searches: list[SearchOutcome]
    results: list[Row]
    controls: list[Row]
    split: str
    """The split on which rows are compared. That is val if test's questions have no labels."""
    prior_curve: list[dict[str, Any]]
    """The baseline's `metrics` at each `strength` of the correction for the prior."""
    test_looks: dict[str, int]
    """How often test was scored: `here`, and `in_all`, which counts the neighbouring folders."""
    selection: str
    """The rule that chose among runs, in words."""
    finished: bool
    bootstrap: Bootstrap = field(compare=False, repr=False)
    reference: str | None
    """The name of the row that the others are compared with. A report may choose another."""
    labels: dict[str, str] = field(default_factory=dict)
    """The printed name of each row that the user has given one."""

    @property
    def fingerprint(self) -> str:
        return self.experiment.fingerprint

    @property
    def oracle(self) -> bool:
        return self.experiment.marks.oracle

    @property
    def rows(self) -> list[Row]:
        return [*self.results, *self.controls]

    @property
    def table_runs(self) -> list[Run]:
        """The complete runs behind the rows and the controls."""
        keys = {key for row in self.rows for key in row.get("keys", ())}
        return [self.runs[key] for key in sorted(keys)]

    @functools.cached_property
    def settings(self) -> dict[str, Settings]:
        """The settings of each row and trained control, by its name."""
        return {row.name: row.settings for row in (*self.outline.rows, *self.outline.controls)}

    @property
    def headline(self) -> str:
        """The metric by which rows are compared."""
        return f"{self.split}/accuracy"

    @property
    def failure(self) -> str | None:
        """Why the work has nothing to show, if no trial or no run of it completed."""
        return self._failure_of_searches() if self.searches else self._failure_of_rows()

    @property
    def ranked(self) -> list[Row]:
        """The rows that have a score, best first. One that answered constants comes last."""
        scored = (row for row in self.results if self.headline in row["metrics"])
        return sorted(scored, key=lambda row: ("constant" in row, -self.mean(row)))

    @property
    def winner(self) -> Row | None:
        """The row of a lone search, which was chosen without test, and else the best row."""
        is_sweep = len(self.searches) == 1
        return next((row for row in self.ranked if "search" in row or not is_sweep), None)

    @property
    def strongest_control(self) -> Row | None:
        scored = (row for row in self.controls if self.headline in row["metrics"])
        return max(scored, key=self.mean, default=None)

    def row(self, name: str | None) -> Row | None:
        return next((row for row in self.rows if name in names_of(row)), None)

    def label(self, row: Row) -> str:
        """Return the name under which a row is printed."""
        return self.labels.get(row["name"], row["name"])

    def prefix(self, search: SearchOutcome) -> str:
        """Return what starts a title or a note on a search, which names it if there are several."""
        return f"{search.name}: " if len(self.searches) > 1 else ""

    def mean(self, row: Row, metric: str | None = None) -> float:
        """Return a row's mean, by default of the headline metric."""
        return row["metrics"][metric or self.headline]["mean"]

    def standing(
        self, row: Row, other: Row, metric: str | None = None, home: Self | None = None
    ) -> Standing | None:
        """Return how a row stands to any other row or control, by default on the headline.

        `other` may have its `home` in another folder on the same data.
        """
        metric = metric or self.headline
        gap = self.bootstrap.difference(row, other, metric, (home or self).bootstrap)
        return gap and Standing(self.mean(row, metric), self.mean(other, metric), gap)

    def against(self, name: str | None) -> Self:
        """Return the findings with the row or control of this name as the reference, if any."""
        if not (reference := self.row(name)):
            return self
        results = self.bootstrap.with_differences(self.results, reference)
        return replace(self, reference=reference["name"], results=results)

    def table(self) -> dict[str, Any]:
        """Return the part of a command's JSON that holds the table."""
        return {
            "reference": self.reference,
            "results": self.results,
            "controls": self.controls,
            "prior_curve": self.prior_curve,
            "selection": self.selection,
            "test_looks": self.test_looks,
        }

    def _failure_of_searches(self) -> str | None:
        if any(search.winner for search in self.searches):
            return None
        first = self.searches[0]
        if first.unmet:
            return (
                f"{first.unmet} Raise --trials, or ask for less under another --name, where "
                "--from keeps these trials."
            )
        text = f"{self.prefix(first)}none of the {len(first.trials)} trials finished."
        if failed := next((trial for trial in first.trials if trial["error"]), None):
            text += f" The first cause, in trial {failed['number']}: {failed['error']}"
        return text

    def _failure_of_rows(self) -> str | None:
        failures = [(row["name"], seed) for row in self.results for seed in row["failed"]]
        if not failures or any(row["n"] for row in self.results):
            return None
        name, seed = failures[0]
        if self.experiment.kind == "train":
            return seed["error"]
        return (
            f"none of the {len(failures)} runs finished. The first cause, in {name}, seed "
            f"{seed['seed']}: {seed['error']}"
        )


def full_name(row: Row) -> str:
    """Return a name that says whether the row was tuned, which a comparison's own names do not."""
    is_unmarked = "search" in row and not row["name"].endswith(" (tuned)")
    return f"{row['name']} (tuned)" if is_unmarked else row["name"]


def names_of(row: Row) -> tuple[str, str]:
    """Return the names by which a user may ask for a row."""
    return row["name"], full_name(row)


def read_findings(folder: ResultsFolder, run_ids: Mapping[str, str] | None = None) -> Findings:
    """Return what the folder shows now. This takes no lock, so the work may still be running.

    `run_ids` are MLflow's, by key. The default is those known when the command last ended.
    """
    experiment = folder.experiment()
    with folder:
        runs = {run.key: run for run in folder.runs()}
        outline = folder.outline() or bare_outline(list(runs.values()))
        if run_ids is None:
            run_ids = _stored_run_ids(folder, runs)
        begun = folder.studies.names() if folder.has_studies else []
        searches = {
            name: SearchOutcome(folder.studies.load(name), experiment, runs, run_ids)
            for name in experiment.searches
            if name in begun
        }

    def summary(planned: PlannedRow) -> Row:
        seeds = _runs_of(planned, runs)
        row = summarize(planned.name, seeds, run_ids)
        row["keys"] = [run.key for run in seeds if run.state == "complete"]
        if planned.search in searches:
            row["search"] = searches[planned.search].cost()
        if published := experiment.published.get(planned.name):
            row["published"] = published
        return row

    # The control comes first: it is there only when no row is a plain baseline.
    baselines = [r for r in (*outline.controls, *outline.rows) if r.name == experiment.baseline]
    baseline = _runs_of(baselines[0], runs) if baselines else []
    curve = PriorCurve(baseline)
    results = [summary(row) for row in outline.rows]
    controls = [*outline.blind_controls, *map(summary, outline.controls)]
    controls += baseline_controls(baseline, run_ids)
    bootstrap = Bootstrap(folder, [*results, *controls], runs, baseline)
    results = [bootstrap.with_intervals(curve.with_gains(row), curve) for row in results]
    controls = [bootstrap.with_intervals(curve.with_gains(row), curve) for row in controls]
    finalists = max((len(search.finalists) for search in searches.values()), default=0)
    selection = selection_rule(
        experiment.example,
        experiment.rule if experiment.searches else None,
        None if outline.is_searching else finalists,
    )
    if experiment.marks.oracle and not experiment.searches:
        selection += " Its settings or starting weights were an oracle's choice."
    rows = [*results, *controls]
    return Findings(
        name=folder.path.name,
        experiment=experiment,
        outline=outline,
        runs=runs,
        searches=list(searches.values()),
        results=[row | {"differences": {}} for row in results],
        controls=controls,
        split="test" if any("test/accuracy" in row["metrics"] for row in rows) else "val",
        prior_curve=curve.points(),
        test_looks=_count_looks(folder, experiment.fingerprint),
        selection=selection,
        finished=not (outline.is_searching or any(row["unfinished"] for row in rows)),
        bootstrap=bootstrap,
        reference=experiment.reference,
    ).against(experiment.reference)


def _runs_of(row: PlannedRow, runs: Mapping[str, Run]) -> list[Run]:
    """Return the run of each seed of a row. One that has no record yet counts as queued."""
    return [
        runs.get(key) or Run(key, row.name, row.settings | {"seed": seed}, "at_end")
        for key, seed in zip(row.keys, row.seeds, strict=True)
    ]


def _stored_run_ids(folder: ResultsFolder, runs: Mapping[str, Run]) -> dict[str, str]:
    result = folder.result()
    with contextlib.suppress(KeyError, TypeError):
        if "results" not in result:  # a single run
            return dict.fromkeys(runs, result["run_id"])
        return {
            key: run_id
            for row in (*result["results"], *result["controls"])
            for key, run_id in zip(row.get("keys", ()), row["run_ids"], strict=False)
        }
    return {}


def _count_looks(folder: ResultsFolder, fingerprint: str) -> dict[str, int]:
    """Return `Findings.test_looks`. A run that was taken from a neighbour counts once in all."""
    here, in_all = _looks(folder, fingerprint, with_reused=True), _looks(folder, fingerprint)
    for other in ResultsFolder.inside(folder.path.parent):
        if other.path != folder.path:
            # A neighbour that cannot be read is no reason to withhold this folder's results.
            with contextlib.suppress(InputError, OSError, KeyError, TypeError):
                in_all += _looks(other, fingerprint)
    return {"here": here, "in_all": max(here, in_all)}


def _looks(folder: ResultsFolder, fingerprint: str, with_reused: bool = False) -> int:
    """Count every scoring of test: replaced winners, dropped rows and each epoch of an oracle."""
    experiment = folder.experiment()
    if experiment.fingerprint != fingerprint:
        return 0
    scores = [run.metrics for run in folder.seed_runs() if not run.source or with_reused]
    if experiment.marks.oracle:
        with folder:
            scores += [epoch["metrics"] for run in folder.trials() for epoch in run.history]
    return sum("test/accuracy" in metrics for metrics in scores)
