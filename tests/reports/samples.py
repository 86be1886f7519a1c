"""Inputs and hand-made results for the tests of reports."""

import json

import optuna

from raygge.analysis.bootstrap import Bootstrap
from raygge.analysis.findings import Findings
from raygge.analysis.searches import SearchOutcome
from raygge.analysis.statistics import scored, summarize
from raygge.results.experiment import Experiment, Marks, Outline, PlannedRow, Search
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


def findings(
    rows,
    controls=(),
    *,
    oracle=False,
    data_name=None,
    settings=None,
    predicted_answers=None,
    **more,
):
    """`more` are fields of the findings, of their outline or of their experiment."""

    def taken(names):
        return {name: more.pop(name) for name in names if name in more}

    settings, answers = settings or {}, predicted_answers or {}
    runs = {
        f"run-{number}": Run(f"run-{number}", name, {}, "at_end", diagnostics={"answers": shares})
        for number, (name, shares) in enumerate(answers.items())
    }
    planned = [
        PlannedRow(
            name=name,
            settings=settings.get(name, {}),
            seeds=[],
            keys=[key for key, run in runs.items() if run.name == name],
        )
        for name in settings | answers
    ]
    own = {
        "name": "example",
        "runs": runs,
        "split": "test",
        "searches": [],
        "prior_curve": [],
        "test_looks": {"here": 0, "in_all": 0},
        "selection": "No search ran here.",
        "finished": True,
        "bootstrap": Bootstrap(None, [], {}, []),
    }
    own |= taken(list(own))
    outline = Outline(rows=planned, **taken(Outline.model_fields))
    about = {"kind": "ablate", "fingerprint": "abc", "objectives": ["val/accuracy"]} | more
    experiment = Experiment(name="", marks=Marks(oracle=oracle), data=data_name, **about)
    tables = {"results": rows, "controls": list(controls), "reference": None}
    return Findings(experiment=experiment, outline=outline, **tables, **own).against(
        rows[0]["name"]
    )


def outcome_of(study, runs, objective):
    searches = {study.study_name: Search.model_construct()}
    experiment = Experiment.model_construct(objectives=[objective], searches=searches)
    return SearchOutcome(study, experiment, runs, {})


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
    return outcome_of(study, by_key, "val/accuracy")


def sweep(*trials, **more):
    rows = [row("baseline", [20, 21, 22]), row("gge (tuned)", [50, 52, 54]) | SEARCHED]
    rows.append(row("gge (defaults)", [60, 61, 62]))
    settings = {found["name"]: {"train.epochs": 4} for found in rows}
    about = {"kind": "tune", "data_name": "slake-cp", "presets": ["small"], "settings": settings}
    return findings(rows, searches=[search(*trials or [70])], **about | more)
