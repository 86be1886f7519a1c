"""A row of a results table: one configuration, summarised over its seeds."""

import statistics
from collections.abc import Mapping, Sequence

from raygge.results.row import MeanAndSd, Row
from raygge.results.run import Run


def summarize(name: str, runs: Sequence[Run], run_ids: Mapping[str, str]) -> Row:
    """Return the mean and sd of each metric over the complete runs, and list the other seeds."""
    complete = [run for run in runs if run.state == "complete"]
    return scored(name, runs[0].settings["method.name"], [run.metrics for run in complete]) | {
        "seeds": [run.settings["seed"] for run in complete],
        "run_ids": [run_ids.get(run.key) for run in complete],
        "failed": [
            {"seed": run.settings["seed"], "error": run.error, "run_id": run_ids.get(run.key)}
            for run in runs
            if run.state == "failed"
        ],
        "unfinished": [run.settings["seed"] for run in runs if not run.has_ended],
        "seconds": sum(run.seconds for run in runs),
    }


def mean_and_sd(values: Sequence[float]) -> MeanAndSd:
    spread = statistics.stdev(values) if len(values) > 1 else None
    return {"mean": statistics.fmean(values), "sd": spread}


def scored(
    name: str, method: str, scores: Sequence[Mapping[str, float]], *, train: bool = False
) -> Row:
    """Return a row of bare scores, without any metric that one of them lacks.

    A run's `train/*` metrics are its losses, which are left out unless `train` is set.
    """
    values = {
        metric: [found[metric] for found in scores]
        for metric in (scores[0] if scores else ())
        if (train or not metric.startswith("train/")) and all(metric in found for found in scores)
    }
    return {
        "name": name,
        "method": method,
        "n": len(scores),
        "seeds": [],
        "run_ids": [],
        "metrics": {metric: mean_and_sd(found) for metric, found in values.items()},
        "values": values,
        "failed": [],
        "unfinished": [],
        "seconds": 0.0,
    }
