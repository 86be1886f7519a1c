"""Turns a results folder into findings. It takes no lock, so the work may still be running."""

import contextlib
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence

from raygge.analysis.bootstrap import Evidence
from raygge.analysis.controls import PriorCurve, baseline_controls
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.selection import selection_rule
from raygge.analysis.statistics import summarize, with_differences
from raygge.errors import InputError
from raygge.results.experiment import PlannedRow, bare_outline
from raygge.results.folder import ResultsFolder
from raygge.results.row import Row
from raygge.results.run import Run, Shares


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
