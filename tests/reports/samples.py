"""Inputs and hand-made results for the tests of reports."""

import json

from raygge.analysis.findings import Findings
from raygge.analysis.statistics import summarize, with_differences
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
