"""Inputs and hand-made results for the tests of reports."""

import json

import optuna

from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import scored, summarize, with_differences
from raygge.results.ranking import Rule
from raygge.results.run import Run

AWKWARD = r'=1+1 <b>50% & $x_1$</b> | \input{a} *"β"* [é] 中文'

SPACE = """
base:
  method: {name: gge}
  train: {epochs: 2}
params:
  train.learning_rate: {log: [3e-3, 2e-2]}
  method.biases: {choice: [d, dq]}
  method.schedule: {choice: [iter, tog], when: {method.biases: dq}}
"""


def study_text(more_rows=""):
    """Its published figures claim the sizes of the `tiny` dataset."""
    return f"""
base:
  method: {{name: gge}}
  train: {{epochs: 2}}
rows:
  GGE-DQ: {{}}
  {json.dumps(AWKWARD)}: {{method.biases: d}}
  twin: {{method.biases: dq}}
  broken: {{train.learning_rate: 1e30}}
  {more_rows}
published:
  - source: an example
    dataset: the tiny set
    train_questions: 801
    test_questions: 150
    metrics: [test/accuracy, test/other]
    rows: {{GGE-DQ: [12.34, null]}}
"""


def row(name, scores, seeds=(1, 2, 3)):
    """A score of None is a failed seed."""
    runs = [
        Run(
            f"{name}-{seed}",
            name,
            {"method.name": "gge", "seed": seed},
            "at_end",
            state="failed" if score is None else "complete",
            metrics={} if score is None else {"test/accuracy": score, "val/accuracy": 80.0},
            error="training diverged\nin epoch 1" if score is None else None,
        )
        for seed, score in zip(seeds, scores, strict=False)
    ]
    return summarize(name, runs, {})


def findings(rows, controls=(), **more):
    reference = rows[0]["name"]
    fields = {"name": "example", "kind": "ablate", "fingerprint": "abc", "reference": reference}
    return Findings(
        results=with_differences(rows, reference), controls=list(controls), **fields | more
    )


SEARCHED = {"search": {"trials": 4, "epochs": 8, "seconds": 1.0}}


def control(name, score, method="inverted_prior"):
    return scored(
        name, method, [{"test/accuracy": score, "val/accuracy": 10.0, "test/shuffled_drop": 0}]
    )


def search(*outcomes):
    """A number is a trial's score, and a text is the error that it failed with."""
    runs = [
        Run(
            f"trial-{number}",
            "search",
            {"train.epochs": 4},
            "never",
            state="failed" if isinstance(outcome, str) else "complete",
            metrics={} if isinstance(outcome, str) else {"val/accuracy": outcome},
            error=outcome if isinstance(outcome, str) else None,
            search="search",
            number=number,
            params={"method.knob": number / 2},
        )
        for number, outcome in enumerate(outcomes)
    ]
    study, by_key = optuna.create_study(study_name="search"), {run.key: run for run in runs}
    return SearchOutcome(study, by_key, ["val/accuracy"], Rule("val/accuracy"), {})


def sweep(*trials, **more):
    rows = [row("baseline", [20, 21, 22]), row("gge (tuned)", [50, 52, 54]) | SEARCHED]
    rows.append(row("gge (defaults)", [60, 61, 62]))
    settings = {found["name"]: {"train.epochs": 4} for found in rows}
    about = {"kind": "tune", "data_name": "slake-cp", "presets": ["small"], "settings": settings}
    return findings(rows, searches=[search(*trials or [70])], **about | more)


def lines(table):
    return [list(line) for group in table.groups for line in group]
