"""How far a folder's work has come. Its driver keeps that in a small file, which is quick to read.

docs/commands.md lists its keys.
"""

import contextlib
import json
import re
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from raygge.migrations import folder as migrations
from raygge.results.experiment import Experiment, Outline
from raygge.results.row import summarize_trial
from raygge.results.run import Run, sign

Status = dict[str, Any]

_KEYS = {
    *("kind", "state", "objective", "trials", "runs", "best", "searches", "running"),
    *("failures", "seconds", "seconds_left", "updated"),
}


def about(experiment: Experiment) -> Status:
    """Return the keys of a status that say what the work is."""
    return {
        "kind": experiment.kind,
        "command": experiment.command,
        "data": experiment.data_name,
        "methods": experiment.methods,
    }


def describe(
    experiment: Experiment, outline: Outline, runs: Mapping[str, Run], run_ids: Mapping[str, str]
) -> Status:
    """Return what the runs tell. A driver adds what only it knows, such as the time left."""
    trials = [run for run in runs.values() if run.search]
    keys = {key for row in (*outline.rows, *outline.controls) for key in row.keys}
    seeds = [runs[key] for key in keys if key in runs]
    objective = next(iter(experiment.objectives), None)
    searches = {}
    for name in experiment.searches:
        if winner := experiment.rule.winner(name, runs):
            searches[name] = summarize_trial(
                winner, experiment.objectives, experiment.rule, run_ids
            )
    best = None
    if objective and searches:
        best = max(searches.values(), key=lambda t: sign(objective) * t["metrics"][objective])
    is_over = not outline.is_searching and len(keys) == sum(run.has_ended for run in seeds)
    wanted = experiment.trials * len(experiment.searches)
    return {
        **about(experiment),
        "state": "finished" if is_over else "stopped",
        "objective": objective,
        "trials": _counts(trials) | {"wanted": max(wanted, len(trials))},
        "runs": _counts(seeds) | {"wanted": len(keys)},
        "best": best,
        "searches": searches if len(experiment.searches) > 1 else {},
        "running": [],
        "reason": None,
        "failures": [
            {"cause": cause.text, "count": len(cause.runs), "first": cause.runs[0].name}
            for cause in causes([*trials, *seeds])
        ],
        "seconds": None,
        "seconds_left": None,
        "updated": time.time(),
    }


def parse(content: bytes | None) -> Status | None:
    """Return what a driver wrote, or None if that is damaged. Each start writes it afresh."""
    with contextlib.suppress(ValueError, TypeError):
        found = dict(json.loads(content or ""))
        return migrations.status(found) if found.keys() >= _KEYS else None
    return None


def as_of_now(status: Status, is_alive: bool) -> Status:
    """Return a stored status as it stands now, when its driver may have died."""
    status = {"reason": None} | status
    if not is_alive:
        for counts in (status["trials"], status["runs"]):
            counts["paused"], counts["running"] = counts["paused"] + counts["running"], 0
        state = "finished" if status["state"] == "finished" else "stopped"
        if state == "finished" and not (status["trials"]["complete"] or status["runs"]["complete"]):
            state = "failed"
        return status | {"state": state, "running": [], "seconds_left": None}
    since = max(0, time.time() - status["updated"])
    for run in status["running"]:
        if run["silent_seconds"] is not None:
            run["silent_seconds"] += since
    left = status["seconds_left"] and max(0, status["seconds_left"] - since)
    seconds = status["seconds"] and status["seconds"] + since
    return status | {"state": "running", "seconds": seconds, "seconds_left": left}


class Cause(NamedTuple):
    text: str
    runs: list[Run]


def causes(runs: Iterable[Run]) -> list[Cause]:
    """Return why runs failed, commonest first. Errors that differ only in numbers are one."""
    found: dict[str, Cause] = {}
    for run in (run for run in runs if run.state == "failed"):
        line = (run.error or "").strip().partition("\n")[0] or "no cause was recorded"
        # What follows the first sentence is advice or detail.
        text = re.sub(r" in epoch \d+(, step \d+)?", "", re.split(r"\.(?: (?=[A-Z])|$)", line)[0])
        found.setdefault(re.sub(r"\d[\d.]*", "0", text), Cause(text, [])).runs.append(run)
    return sorted(found.values(), key=lambda cause: -len(cause.runs))


def _counts(runs: Iterable[Run]) -> dict[str, int]:
    counts = Counter(run.state for run in runs)
    return {state: counts[state] for state in ("complete", "running", "paused", "pruned", "failed")}
