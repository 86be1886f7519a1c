"""The types of a table's rows and of trial summaries. They are stored and printed as they are."""

from collections.abc import Mapping, Sequence
from typing import Any, NotRequired, TypedDict

from raygge.results.ranking import Rule
from raygge.results.run import Run, State


class MeanAndSd(TypedDict):
    mean: float
    sd: float | None
    """The sample standard deviation, which a single value lacks."""


class WithQuestions(TypedDict):
    """An interval and a p that cover the choice of test questions as well as that of seeds."""

    interval: list[float] | None
    p: float | None
    p_holm: float | None


class Difference(TypedDict):
    """A seed-paired difference. Without a spread it has no interval and no p."""

    n: int
    mean: float
    interval: list[float] | None
    p: float | None
    p_holm: float | None
    with_questions: NotRequired[WithQuestions]
    """It is there for a test metric that is a mean score, if each run kept its predictions."""


class FailedSeed(TypedDict):
    seed: int
    error: str | None
    run_id: str | None


class SearchCost(TypedDict):
    trials: int
    epochs: int
    seconds: float


class Row(TypedDict):
    """One configuration, summarised over its seeds. docs/commands.md describes each key."""

    name: str
    method: str
    n: int
    seeds: list[int]
    run_ids: list[str | None]
    metrics: dict[str, MeanAndSd]
    values: dict[str, list[float]]
    failed: list[FailedSeed]
    unfinished: list[int]
    seconds: float
    keys: NotRequired[list[str]]
    differences: NotRequired[dict[str, Difference]]
    intervals: NotRequired[dict[str, Difference]]
    code: NotRequired[str]
    constant: NotRequired[list[int]]
    overlap: NotRequired[dict[str, list[int]]]
    search: NotRequired[SearchCost]
    published: NotRequired[Mapping[str, float]]


class TrialSummary(TypedDict):
    """A trial, as `--json` prints it."""

    number: int
    state: State
    params: dict[str, Any]
    inference: dict[str, Any]
    values: list[float | None]
    """The value of each objective, from the newest epoch if the trial is not complete."""
    run_id: str | None
    epochs: int
    seconds: float
    metrics: dict[str, float]
    error: str | None
    unmet: list[str]
    """The requirements that keep a complete trial from winning."""
    source: str | None
    """The results folder in which it trained, if `--from` took it from there."""


def summarize_trial(
    run: Run, objectives: Sequence[str], rule: Rule, run_ids: Mapping[str, str]
) -> TrialSummary:
    scores = {} if run.state == "failed" else run.latest
    return {
        "number": run.number,
        "state": run.state,
        "params": run.params,
        "inference": run.chosen,
        "values": [scores.get(name) for name in objectives],
        "run_id": run_ids.get(run.key),
        "epochs": len(run.history),
        "seconds": run.seconds,
        "metrics": {name: v for name, v in scores.items() if not name.startswith("train/")},
        "error": run.error,
        "unmet": [*map(str, rule.unmet(run))],
        "source": run.source,
    }
