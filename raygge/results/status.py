"""How far a folder's work has come. Its driver keeps that in a small file, which is quick to read.

docs/commands.md lists its keys.
"""

import contextlib
import json
import time
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from raygge.results.failures import causes
from raygge.results.manifest import Manifest
from raygge.results.outline import Outline
from raygge.results.ranking import Rule
from raygge.results.row import summarize_trial
from raygge.results.run import Run, sign

Status = dict[str, Any]

_KEYS = {
    *("kind", "state", "objective", "trials", "runs", "best", "searches", "running"),
    *("failures", "seconds", "seconds_left", "updated"),
}


def describe(
    manifest: Manifest, outline: Outline, runs: Mapping[str, Run], run_ids: Mapping[str, str]
) -> Status:
    """Return what the runs tell. A driver adds what only it knows, such as the time left."""
    trials = [run for run in runs.values() if run.search]
    keys = {key for row in (*outline.rows, *outline.controls) for key in row.keys}
    seeds = [runs[key] for key in keys if key in runs]
    best, searches, objective = None, {}, next(iter(outline.objectives), None)
    if objective:
        rule = Rule.of(manifest.setup, outline.finalists)
        leaders = {name: run for name in outline.searches if (run := rule.winner(name, runs))}
        searches = {
            name: summarize_trial(run, outline.objectives, rule, run_ids)
            for name, run in leaders.items()
        }
        best = max(
            searches.values(), key=lambda t: sign(objective) * t["metrics"][objective], default=None
        )
    is_over = not outline.is_searching and len(keys) == sum(run.has_ended for run in seeds)
    wanted = outline.trials * len(outline.searches)
    return {
        "kind": manifest.kind,
        "state": "finished" if is_over else "stopped",
        "objective": objective,
        "trials": _counts(trials) | {"wanted": max(wanted, len(trials))},
        "runs": _counts(seeds) | {"wanted": len(keys)},
        "best": best,
        "searches": searches if manifest.kind == "compare" else {},
        "running": [],
        "failures": [
            {"cause": cause.text, "count": len(cause.runs), "first": cause.runs[0].name}
            for cause in causes([*trials, *seeds])
        ],
        "seconds": None,
        "seconds_left": None,
        "updated": time.time(),
    }


def parse(content: bytes | None) -> Status | None:
    """Read what a driver wrote. Each start writes it afresh, so damage is absence."""
    with contextlib.suppress(ValueError, TypeError):
        found = dict(json.loads(content or ""))
        return found if found.keys() >= _KEYS else None
    return None


def as_of_now(status: Status, is_alive: bool) -> Status:
    """Return a stored status as it stands now, when its driver may have died."""
    if not is_alive:
        for counts in (status["trials"], status["runs"]):
            counts["paused"], counts["running"] = counts["paused"] + counts["running"], 0
        state = "finished" if status["state"] == "finished" else "stopped"
        return status | {"state": state, "running": [], "seconds_left": None}
    since = max(0, time.time() - status["updated"])
    for run in status["running"]:
        if run["silent_seconds"] is not None:
            run["silent_seconds"] += since
    left = status["seconds_left"] and max(0, status["seconds_left"] - since)
    seconds = status["seconds"] and status["seconds"] + since
    return status | {"state": "running", "seconds": seconds, "seconds_left": left}


def _counts(runs: Iterable[Run]) -> dict[str, int]:
    counts = Counter(run.state for run in runs)
    return {state: counts[state] for state in ("complete", "running", "paused", "pruned", "failed")}
