"""Carries out `train`, `tune`, `compare` or `ablate`, from its options to its JSON result."""

import functools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.analysis.caveats import notes
from raygge.analysis.reading import read_findings
from raygge.cluster.executors import LocalExecutor, TuneExecutor
from raygge.cluster.resources import ResourceRequest
from raygge.commands.dry_run import estimate, runs_in_process
from raygge.commands.resuming import build_or_resume
from raygge.commands.warm_start import earlier_trials
from raygge.driver import driver
from raygge.driver.callback import Callback
from raygge.driver.housekeeping import CheckpointRetention, Snapshots
from raygge.driver.outputs import Report, SingleModel, Winners
from raygge.driver.reuse import EarlierTrial
from raygge.driver.scheduler import Scheduler
from raygge.driver.status_file import StatusFile
from raygge.experiments.experiment import Experiment
from raygge.experiments.request import Options, Request
from raygge.files import read_text
from raygge.reporting.document import duration
from raygge.reporting.summary import verdict
from raygge.results.claim import claim
from raygge.results.folder import ResultsFolder
from raygge.results.provenance import Provenance
from raygge.results.run import top_key
from raygge.tracking.address import TrackerAddress
from raygge.tracking.callback import MlflowCallback
from raygge.versions import git_commit, versions


def launch(
    build: Callable[[Request], Experiment],
    options: Options,
    progress: Callback,
    say: Callable[[str], None],
    *,
    dry_run: bool = False,
) -> dict[str, Any]:
    """Build an experiment, run whatever is left of it, and return what `--json` prints.

    Args:
        build: A command's own `build` from `raygge.experiments`, with its arguments bound.
        progress: The callback that shows runs to the user.
        say: Where messages for the user go.
        dry_run: Return the plan and its cost, and start nothing.
    """
    started = time.monotonic()
    ResourceRequest.of(options)  # A bad flag is refused before the data is opened.
    tracker = TrackerAddress.choose(options.tracking_uri, options.out.expanduser().absolute())
    with build_or_resume(Request(options), build, say) as (request, experiment):
        for line in _introduction(experiment):
            say(line)
        earlier = earlier_trials(experiment, request.folder(experiment.name), say)
        if dry_run:
            return estimate(experiment, request) | {"tracking_uri": str(tracker)}
        return _run(experiment, request, tracker, progress, say, started, earlier)


def _run(
    experiment: Experiment,
    request: Request,
    tracker: TrackerAddress,
    progress: Callback,
    say: Callable[[str], None],
    started: float,
    earlier: Sequence[EarlierTrial],
) -> dict[str, Any]:
    options = request.options
    folder = request.folder(experiment.name)
    # Only the store that raygge made in --out goes into snapshots.
    store = tracker.file if tracker.is_default else None
    is_local = runs_in_process(experiment, options)

    @functools.cache
    def open_tracker() -> None:
        from raygge.tracking.tracker import check_reachable  # loads MLflow, which takes seconds

        check_reachable(tracker, say)

    with (
        claim(folder, experiment.kind, experiment.setup, say, store) as lease,
        plugins.provided(experiment.code),
    ):
        if is_local or not store:  # raygge's own store can be opened while Ray starts.
            open_tracker()
        folder.save_provenance(_provenance(experiment, options, folder, tracker))
        report = Report(folder, say)
        mlflow = MlflowCallback(tracker, folder, report.files, say)
        outputs = [Winners(folder, say), report]
        snapshots = [Snapshots(folder, lease, store, say)] if lease else []
        scheduler = Scheduler(experiment, folder, say, started=started, earlier=earlier)
        status = StatusFile(folder, scheduler, lambda: mlflow.run_ids)
        status.save()
        callbacks = [
            status,
            *snapshots,
            CheckpointRetention(folder, say),
            *([SingleModel(folder)] if experiment.is_single_run else outputs),
            mlflow,
            progress,
        ]
        executor: driver.Executor = (
            LocalExecutor(experiment, folder, request, say)
            if is_local
            else TuneExecutor(experiment, folder, request, say, open_tracker)
        )
        if not experiment.is_single_run:
            say(f"{experiment.name}: {_extent(scheduler)}.")
        if not (had_work := not scheduler.is_finished):
            open_tracker()
        driver.run(scheduler, folder, executor, callbacks)

        result = {
            "directory": str(folder.path),
            "tracking_uri": str(tracker),
            "experiment_id": mlflow.experiment_id,
            "fingerprint": experiment.dataset.fingerprint,
            **_outcome(scheduler, folder, dict(mlflow.run_ids)),
        }
        folder.save_result(result)
        status.save()
        budget = experiment.steering.time_budget
        if budget and had_work and scheduler.elapsed() > budget:
            say(
                f"Warning: the work took {duration(scheduler.elapsed())}, over its budget. "
                "Each search needs one whole trial, and the retraining is never cut short."
            )
        for callback in snapshots:
            callback.try_to_save()
        return result


def _provenance(
    experiment: Experiment, options: Options, folder: ResultsFolder, tracker: TrackerAddress
) -> Provenance:
    before = folder.provenance()
    files = {key: (path.stem, read_text(path)) for key, path in experiment.files.items()}
    own = [plugins.whereabouts(name, text).parent for name, text in experiment.code.items()]
    commit, now = git_commit([*own, Path(), Path(__file__).parent]), time.time_ns() // 10**6
    commits = before.commits + [(now, commit)] * (commit != before.commit_at(now))
    storage = str(folder.storage) if folder.has_separate_storage else None
    places = storage, None if tracker.is_default else str(tracker)
    return Provenance(files, experiment.code, options.data, versions(), commits, *places)


def _introduction(experiment: Experiment) -> list[str]:
    """Return what a user should know before anything trains."""
    moved = [path for space in experiment.searches.values() for path in space.defaults()[1]]
    note = (
        f"Note: the default lies outside the range for {', '.join(dict.fromkeys(moved))}, so "
        "trial 0 takes the nearest value."
    )
    rule = [experiment.selection] if experiment.searches else []
    return [*[note] * bool(moved), *rule, *experiment.remarks]


def _extent(scheduler: Scheduler) -> str:
    experiment = scheduler.experiment
    if not experiment.searches:
        extra = ", and a baseline for the controls" * bool(experiment.controls)
        return f"{len(experiment.rows)} rows x {experiment.seeds} seeds{extra}"
    each = f" each for {', '.join(experiment.searches)}" * (experiment.kind == "compare")
    ended = [run.has_ended for run in scheduler.runs.values() if run.search]
    return f"{experiment.trials} trials{each}" + f", {sum(ended)} of them done already" * bool(
        ended
    )


def _outcome(
    scheduler: Scheduler, folder: ResultsFolder, run_ids: dict[str, str]
) -> dict[str, Any]:
    """Return the part of the JSON result that differs between the commands."""
    experiment = scheduler.experiment
    if (key := top_key(experiment.kind)) is None:
        (run,) = scheduler.runs.values()
        about = {"checkpoint": str(folder.model), "metrics": run.metrics}
        return {"run_id": run_ids.get(run.key), **about, "selection": experiment.selection}
    found = read_findings(folder, run_ids)
    own: dict[str, Any] = {"objectives": found.objectives} if found.searches else {}
    if experiment.kind == "tune":
        own |= {"oracle": found.oracle, **found.searches[0].describe()}
        own["config"] = str(folder.best_config())
        own["checkpoint"] = str(folder.best_model) if folder.best_model.exists() else None
    elif experiment.kind == "compare":
        own["searches"] = {
            s.name: s.describe() | {"config": str(folder.best_config(s.name)) if s.winner else None}
            for s in found.searches
        }
    return {
        "run_id": run_ids.get(key),
        **own,
        **found.table(),
        "verdict": verdict(found),
        "notes": notes(found),
    }
