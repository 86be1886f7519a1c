"""Reads a results folder. It takes no lock, so the work in it may still be running."""

import contextlib
import json
import statistics
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import optuna
import sqlalchemy.exc

from raygge.analysis.differences import with_differences
from raygge.analysis.findings import Findings
from raygge.analysis.prior_curve import PriorCurve
from raygge.analysis.rows import Row, summarize
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.selection import selection_rule
from raygge.errors import InputError
from raygge.experiments.folder import RESULT_FILE, SETUP_FILE, read_setup
from raygge.experiments.outline import Outline, PlannedRow, read_outline
from raygge.experiments.seed_runs import Record, read_records
from raygge.results.run import Run
from raygge.search.study import STUDY_FILE, open_storage, read_trials
from raygge.training.diagnostics import Shares


def read_findings(directory: Path, run_ids: Mapping[str, str] | None = None) -> Findings:
    """`run_ids` are MLflow's, by key. By default, those known when the command last ended."""
    if (claim := read_setup(directory)) is None:
        raise InputError(f"{directory} holds no results of raygge's.")
    records = read_records(directory)
    outline = read_outline(directory) or _bare_outline(records)
    run_ids = _stored_run_ids(directory, records) if run_ids is None else run_ids
    with _studies(directory) as studies:
        searches = {
            name: SearchOutcome(name, studies[name], outline.objectives, run_ids)
            for name in outline.searches
            if name in studies
        }
    stored = {record.run.key: record.run for record in records}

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
                **{key: sum(t[key] for t in search.trials) for key in ("epochs", "seconds")},
            }
        return row | ({"published": planned.published} if planned.published else {})

    # The control comes first: it is there only when no row is a plain baseline.
    baselines = [r for r in (*outline.controls, *outline.rows) if r.name == outline.baseline]
    curve = PriorCurve(runs_of(baselines[0]) if baselines else [])
    rows = [curve.with_gains(summary(row)) for row in outline.rows]
    results = with_differences(rows, outline.reference)
    controls = [
        *map(curve.with_gains, (*outline.blind_controls, *map(summary, outline.controls))),
        *([curve.with_gains(curve.control(run_ids))] if baselines else ()),
    ]
    settings = outline.rows[0].settings if outline.rows else {}
    unfinished = any(row["unfinished"] for row in (*results, *controls))
    fingerprint = claim["setup"]["data"]
    return Findings(
        name=directory.name,
        kind=claim["kind"],
        fingerprint=fingerprint,
        results=results,
        controls=controls,
        reference=outline.reference,
        objectives=outline.objectives,
        oracle=bool(claim["setup"].get("oracle")),
        searches=list(searches.values()),
        published_source=outline.published_source,
        remarks=outline.remarks,
        selection=outline.selection or selection_rule(outline.objectives, settings),
        dev_from_test=outline.dev_from_test or settings.get("train.dev_from_test", 0),
        prior_curve=curve.points(),
        test_looks=_count_looks(directory, fingerprint),
        true_answers=outline.true_answers,
        predicted_answers={
            row.name: shares for row in outline.rows if (shares := _mean_shares(runs_of(row)))
        },
        finished=not (unfinished or outline.is_searching),
    )


def _bare_outline(records: Sequence[Record]) -> Outline:
    """A single run has no outline."""
    return Outline(
        [
            PlannedRow(row, run.settings, [run.settings["seed"]], [run.key])
            for row, run, _ in records
        ]
    )


def _stored_run_ids(directory: Path, records: Sequence[Record]) -> dict[str, str]:
    with contextlib.suppress(OSError, ValueError, KeyError, TypeError):
        result = json.loads((directory / RESULT_FILE).read_bytes())
        if "results" not in result:  # a single run
            return {record.run.key: result["run_id"] for record in records}
        return {
            key: run_id
            for row in (*result["results"], *result["controls"])
            for key, run_id in zip(row.get("keys", ()), row["run_ids"], strict=False)
        }
    return {}


@contextlib.contextmanager
def _studies(directory: Path) -> Iterator[dict[str, optuna.Study]]:
    if not (directory / STUDY_FILE).exists():
        yield {}
        return
    try:
        with open_storage(directory) as storage:
            names = optuna.get_all_study_names(storage)
            yield {name: optuna.load_study(study_name=name, storage=storage) for name in names}
    except sqlalchemy.exc.DBAPIError as error:
        raise InputError(f"cannot read {directory / STUDY_FILE}: {error.orig}.") from None


def _mean_shares(runs: Sequence[Run]) -> Shares:
    found = [run.diagnostics["answers"] for run in runs if "answers" in run.diagnostics]
    return {
        kind: {answer: statistics.fmean(s[kind][answer] for s in found) for answer in shares}
        for kind, shares in (found[0] if found else {}).items()
    }


def _count_looks(directory: Path, fingerprint: str) -> dict[str, int]:
    here = in_all = _looks(directory, fingerprint)
    for setup in directory.parent.glob(f"*/{SETUP_FILE}"):
        if setup.parent != directory:
            # A neighbour that cannot be read is no reason to withhold this folder's results.
            with contextlib.suppress(InputError, OSError, KeyError, TypeError):
                in_all += _looks(setup.parent, fingerprint)
    return {"here": here, "in_all": in_all}


def _looks(directory: Path, fingerprint: str) -> int:
    """Replaced winners and rows taken out of a study count too, and each epoch of an oracle."""
    claim = read_setup(directory)
    if not claim or claim["setup"]["data"] != fingerprint:
        return 0
    scores = [record.run.metrics for record in read_records(directory)]
    if claim["setup"].get("oracle"):
        with _studies(directory) as studies:
            trials = [trial for study in studies.values() for trial in read_trials(study)]
        scores += [epoch["metrics"] for trial in trials for epoch in trial.run.history]
    return sum("test/accuracy" in metrics for metrics in scores)
