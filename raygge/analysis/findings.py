"""All that one results folder shows, whether or not its work has ended."""

import contextlib
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from raygge.analysis.bootstrap import Evidence
from raygge.analysis.controls import PriorCurve, baseline_controls
from raygge.analysis.searches import SearchOutcome, selection_rule
from raygge.analysis.statistics import Standing, difference, summarize, with_differences
from raygge.config import Settings
from raygge.errors import InputError
from raygge.results.experiment import PlannedRow, bare_outline
from raygge.results.folder import ResultsFolder
from raygge.results.row import Row
from raygge.results.run import Run, Shares


@dataclass(frozen=True)
class Findings:
    name: str
    kind: str
    """The command: train, tune, ablate or compare."""
    fingerprint: str
    results: list[Row]
    controls: list[Row] = field(default_factory=list)
    reference: str | None = None
    """The name of the row that the others are compared with."""
    baseline: str | None = None
    """The name of the row or control that is the plain model."""
    objectives: list[str] = field(default_factory=list)
    oracle: bool = False
    searches: list[SearchOutcome] = field(default_factory=list)
    published_source: str | None = None
    """Where the rows' `published` figures come from."""
    remarks: list[str] = field(default_factory=list)
    """What the command knew at its start, such as how far its objective can be trusted."""
    selection: str = ""
    """The rule that chose among runs, in words."""
    dev_from_test: float = 0
    prior_curve: list[dict[str, Any]] = field(default_factory=list)
    """The baseline's `metrics` at each `strength` of the correction for the prior."""
    test_looks: dict[str, int] = field(default_factory=dict)
    """How often test was scored: `here`, and `in_all`, which counts the neighbouring folders."""
    true_answers: dict[str, Shares] = field(default_factory=dict)
    """The shares of the true answers, by split."""
    predicted_answers: dict[str, Shares] = field(default_factory=dict)
    """The shares of each row's answers on test, averaged over its seeds."""
    finished: bool = True
    data_name: str | None = None
    """What the user calls the dataset, if that was recorded."""
    is_shifted: bool | None = None
    """Whether test's priors differ from train's by design, if the folder says."""
    labels: dict[str, str] = field(default_factory=dict)
    """The printed name of each row that the user has given one."""
    command: list[str] = field(default_factory=list)
    """The arguments that began the work, without any folder or host."""
    methods: list[str] = field(default_factory=list)
    training_code: frozenset[str] = frozenset()
    """The versions of raygge's own code that trained the table's runs, where they are known."""
    presets: list[str] = field(default_factory=list)
    settings: dict[str, Settings] = field(default_factory=dict)
    """The settings of each row and trained control, by its name."""
    time_budget: float | None = None
    out_of_time: list[str] = field(default_factory=list)
    """The searches that the budget ended."""
    sources: dict[str, int] = field(default_factory=dict)
    """How many of the table's runs trained in each other folder, by its name."""
    evidence: Evidence | None = field(default=None, compare=False, repr=False)
    """What the runs' predictions tell about the test questions."""

    @property
    def data(self) -> str:
        """Names the questions behind the scores. Only rows that share it can be compared."""
        if not self.dev_from_test:
            return self.fingerprint
        return f"{self.fingerprint}, with {100 * self.dev_from_test:g}% of the test images as dev"

    @property
    def rows(self) -> list[Row]:
        return [*self.results, *self.controls]

    @property
    def headline(self) -> str:
        """The metric by which rows are compared. Test questions may have no labels."""
        tested = any("test/accuracy" in row["metrics"] for row in self.rows)
        return "test/accuracy" if tested else "val/accuracy"

    @property
    def failure(self) -> str | None:
        """Why the work has nothing to show, if no trial or no run of it completed."""
        if self.searches:
            if any(search.winner for search in self.searches):
                return None
            first = self.searches[0]
            if first.unmet:
                return (
                    f"{first.unmet} Raise --trials, or ask for less under another --name, where "
                    "--from keeps these trials."
                )
            failed = next((trial for trial in first.trials if trial["error"]), None)
            owner = f"{first.name}: " if len(self.searches) > 1 else ""
            cause = failed and f" The first cause, in trial {failed['number']}: {failed['error']}"
            return f"{owner}none of the {len(first.trials)} trials finished.{cause or ''}"
        failures = [(row["name"], seed) for row in self.results for seed in row["failed"]]
        if not failures or any(row["n"] for row in self.results):
            return None
        name, seed = failures[0]
        if self.kind == "train":
            return seed["error"]
        return (
            f"none of the {len(failures)} runs finished. The first cause, in {name}, seed "
            f"{seed['seed']}: {seed['error']}"
        )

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
        return next((row for row in self.rows if name in (row["name"], full_name(row))), None)

    def label(self, row: Row) -> str:
        """Return the name under which a row is printed."""
        return self.labels.get(row["name"], row["name"])

    def mean(self, row: Row, metric: str | None = None) -> float:
        """Return a row's mean, by default of the headline metric."""
        return row["metrics"][metric or self.headline]["mean"]

    def standing(
        self, row: Row, other: Row, metric: str | None = None, home: "Findings | None" = None
    ) -> Standing | None:
        """Return how a row stands to any other row or control, by default on the headline.

        `other` may have its `home` in another folder on the same data.
        """
        ours, theirs = self.evidence, (home or self).evidence
        compare = partial(ours.compare, elsewhere=theirs) if ours and theirs else None
        gap = difference(row, other, metric or self.headline, compare)
        return gap and Standing(self.mean(row, metric), self.mean(other, metric), gap)

    def against(self, reference: str | None) -> "Findings":
        """Return the findings with another reference, if they have a row of that name."""
        if not (row := self.row(reference)):
            return self
        compare = self.evidence.compare if self.evidence else None
        results = with_differences(self.results, row["name"], compare, self.controls)
        return replace(self, reference=row["name"], results=results)

    def table(self) -> dict[str, Any]:
        return {
            "reference": self.reference,
            "results": self.results,
            "controls": self.controls,
            "prior_curve": self.prior_curve,
            "selection": self.selection,
            "test_looks": self.test_looks,
        }


def full_name(row: Row) -> str:
    """Return a name that says whether the row was tuned, which a comparison's own names do not."""
    is_unmarked = "search" in row and not row["name"].endswith(" (tuned)")
    return f"{row['name']} (tuned)" if is_unmarked else row["name"]


def read_findings(folder: ResultsFolder, run_ids: Mapping[str, str] | None = None) -> Findings:
    """Return what the folder shows now.

    `run_ids` are MLflow's, by key. The default is those known when the command last ended.
    """
    experiment = folder.experiment()
    with folder:
        stored = {run.key: run for run in folder.runs()}
        outline = folder.outline() or bare_outline(list(stored.values()))
        run_ids = _stored_run_ids(folder, stored) if run_ids is None else run_ids
        begun = folder.studies.names() if folder.has_studies else []
        searches = {
            name: SearchOutcome(
                folder.studies.load(name),
                stored,
                experiment.objectives,
                experiment.rule,
                run_ids,
                begins_with_defaults=not (search.enqueue or experiment.earlier),
            )
            for name, search in experiment.searches.items()
            if name in begun
        }

    def runs_of(row: PlannedRow) -> list[Run]:
        return [
            stored.get(key) or Run(key, row.name, row.settings | {"seed": seed}, "at_end")
            for key, seed in zip(row.keys, row.seeds, strict=True)
        ]

    def summary(planned: PlannedRow) -> Row:
        runs = runs_of(planned)
        row = summarize(planned.name, runs, run_ids)
        row["keys"] = [run.key for run in runs if run.state == "complete"]
        if search := searches.get(planned.search or ""):
            row["search"] = {
                "trials": len(search.trials),
                "epochs": sum(trial["epochs"] for trial in search.trials),
                "seconds": sum(trial["seconds"] for trial in search.trials),
            }
        if published := experiment.published.get(planned.name):
            row["published"] = published
        return row

    # The control comes first: it is there only when no row is a plain baseline.
    baselines = [r for r in (*outline.controls, *outline.rows) if r.name == experiment.baseline]
    curve = PriorCurve(baseline := runs_of(baselines[0]) if baselines else [])
    rows = [curve.with_gains(summary(row)) for row in outline.rows]
    controls = [
        *map(curve.with_gains, (*outline.blind_controls, *map(summary, outline.controls))),
        *map(curve.with_gains, baseline_controls(baseline, run_ids)),
    ]
    evidence = Evidence(folder, [*rows, *controls], stored, baseline)
    rows = [evidence.with_intervals(row, curve) for row in rows]
    controls = [evidence.with_intervals(row, curve) for row in controls]
    results = with_differences(rows, experiment.reference, evidence.compare)
    rule = experiment.rule if experiment.searches else None
    finalists = max((len(search.finalists) for search in searches.values()), default=0)
    selection = selection_rule(
        experiment.objectives, experiment.example, rule, None if outline.is_searching else finalists
    )
    if experiment.marks.oracle and not experiment.searches:
        selection += " Its settings or starting weights were an oracle's choice."
    unfinished = any(row["unfinished"] for row in (*results, *controls))
    fingerprint = experiment.fingerprint
    keys = {key for row in (*results, *controls) for key in row.get("keys", ())}
    return Findings(
        name=folder.path.name,
        kind=experiment.kind,
        fingerprint=fingerprint,
        results=results,
        controls=controls,
        reference=experiment.reference,
        baseline=experiment.baseline,
        objectives=experiment.objectives,
        oracle=experiment.marks.oracle,
        searches=list(searches.values()),
        published_source=experiment.published_source,
        remarks=experiment.remarks,
        selection=selection,
        dev_from_test=experiment.dev_from_test,
        prior_curve=curve.points(),
        test_looks=_count_looks(folder, fingerprint),
        true_answers=outline.true_answers,
        predicted_answers={
            row.name: shares for row in outline.rows if (shares := _mean_shares(runs_of(row)))
        },
        finished=not (unfinished or outline.is_searching),
        data_name=experiment.data_name,
        command=experiment.public_command,
        methods=experiment.methods,
        is_shifted=experiment.is_shifted,
        training_code=frozenset(code for key in keys if (code := stored[key].training_code)),
        presets=experiment.presets,
        settings={row.name: row.settings for row in (*outline.rows, *outline.controls)},
        time_budget=outline.time_budget,
        out_of_time=outline.out_of_time,
        sources=Counter(source for key in sorted(keys) if (source := stored[key].source)),
        evidence=evidence,
    )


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


def _mean_shares(runs: Sequence[Run]) -> Shares:
    found = [run.diagnostics["answers"] for run in runs if "answers" in run.diagnostics]
    return {
        kind: {answer: statistics.fmean(s[kind][answer] for s in found) for answer in shares}
        for kind, shares in (found[0] if found else {}).items()
    }


def _count_looks(folder: ResultsFolder, fingerprint: str) -> dict[str, int]:
    """A run that was taken from a neighbour counts once in all."""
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
