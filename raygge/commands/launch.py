"""Carries out a command that trains, from its options to its JSON result."""

import contextlib
import logging
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.analysis.findings import read_findings
from raygge.analysis.searches import selection_rule
from raygge.cluster.executors import local_executor, tune_executor
from raygge.commands import detaching, resuming
from raygge.commands.checks import estimate, open_request, runs_in_process
from raygge.commands.teardown import Teardown
from raygge.commands.warm_start import earlier_trials
from raygge.driver import Callback, driver
from raygge.driver.callbacks import (
    CheckpointRetention,
    Report,
    SingleModel,
    Snapshots,
    StatusFile,
    Winners,
)
from raygge.driver.reuse import EarlierTrial
from raygge.driver.scheduler import Scheduler
from raygge.errors import HangUp, InputError, RunError
from raygge.experiments import ablation, sweep, train
from raygge.experiments.plan import Plan
from raygge.experiments.request import Request
from raygge.installation import git_commit, versions
from raygge.options import (
    AblateOptions,
    CompareOptions,
    ResumeOptions,
    TrainOptions,
    TuneOptions,
    Where,
)
from raygge.reporting.notes import faults, notes
from raygge.reporting.verdict import verdict
from raygge.reporting.wording import duration
from raygge.results import layout
from raygge.results.claim import claim, give_up
from raygge.results.experiment import Experiment, Hardware
from raygge.results.folder import ResultsFolder
from raygge.results.lock import Lease
from raygge.results.run import Run
from raygge.storage import Location
from raygge.tracking.address import TrackerAddress, hide_secrets, without_secrets
from raygge.tracking.callback import MlflowCallback

log = logging.getLogger(__name__)

NewWork = TrainOptions | TuneOptions | CompareOptions | AblateOptions

_BUILDERS: dict[type, Any] = {
    TrainOptions: train.build,
    TuneOptions: sweep.tune,
    CompareOptions: sweep.compare,
    AblateOptions: ablation.build,
}


def launch(options: NewWork, arguments: Sequence[str], progress: Callback) -> dict[str, Any]:
    """Begin the work that a command asks for, or go on with it, and return what `--json` prints.

    Args:
        arguments: The command as it was typed.
        progress: The callback that shows runs to the user.
    """
    started = time.monotonic()
    request, tracker = open_request(options)
    asked = _build(request, options).model_copy(update={"command": without_secrets(arguments)})
    folder, stored = resuming.find(request, asked)
    experiment = resuming.carried_on(stored, asked) if stored else asked
    experiment = _as_started(experiment, request, folder, tracker)
    with plugins.provided(experiment.code):
        plan = Plan(experiment, request.dataset, request.info)
        if stored:
            resuming.say_newer_defaults(plan, asked, folder)
        start = _Start(plan, folder, request, tracker, options, progress, started)
        return start.carry_out(asked.earlier)


def resume(directory: Where, options: ResumeOptions, progress: Callback) -> dict[str, Any]:
    """Go on with the work in a folder or a storage, and return what its command would."""
    started = time.monotonic()
    folder, stored = resuming.named_work(directory, options.out)
    request, tracker = open_request(resuming.recorded_options(folder, stored, options))
    code = resuming.visible_code(folder, stored, options.code)
    experiment = stored.model_copy(update=resuming.new_counts(stored, options) | {"code": code})
    experiment = _as_started(experiment, request, folder, tracker)
    if options.data is None:  # As it was typed, it can also be found after a project has moved.
        experiment = experiment.model_copy(update={"data": stored.data})
    with plugins.provided(code):
        plan = Plan(experiment, request.dataset, request.info)
        start = _Start(plan, folder, request, tracker, options, progress, started)
        return start.carry_out(stored.earlier)


def _build(request: Request, options: NewWork) -> Experiment:
    """Return the experiment that the command asks for.

    If a file of the user's is gone, the folder that `--name` gives may have a copy of it.
    """
    build = _BUILDERS[type(options)]
    try:
        experiment: Experiment = build(request, options)
    except plugins.MissingCodeError:
        folder = request.folder(options.name) if options.name else None
        if folder is None or not folder.exists:
            raise
        code = resuming.visible_code(folder, folder.experiment(), getattr(options, "code", ()))
        with plugins.standing_in(Path(source.path) for source in code.values()):
            experiment = build(request, options)
    return experiment


def _as_started(
    experiment: Experiment, request: Request, folder: ResultsFolder, tracker: TrackerAddress
) -> Experiment:
    """Return the experiment with the hardware, the places and the versions of this start."""
    options, now = request.options, time.time_ns() // 10**6
    files = (Path(source.path) for source in experiment.code.values() if source.path)
    commit = git_commit([*(file.parent for file in files), Path(), Path(__file__).parent])
    commits = list(experiment.commits)
    if commit != experiment.commit_at(now):
        commits.append((now, commit))
    here = str(folder.path.resolve())
    started = {
        "hardware": Hardware(**{name: getattr(options, name) for name in Hardware.model_fields}),
        "data": options.data,
        "data_location": options.data and str(Location.parse(options.data, "--data")),
        "storage": str(folder.storage) if folder.has_separate_storage else None,
        "tracker": None if tracker.is_default else str(tracker),
        "directories": [*(path for path in experiment.directories if path != here), here],
        "versions": versions(),
        "commits": commits,
    }
    return experiment.model_copy(update=started)


@dataclass
class _Start(Callback):
    """One start of an experiment's driver. As a callback, it hears when the work is under way."""

    plan: Plan
    folder: ResultsFolder
    request: Request
    tracker: TrackerAddress
    options: NewWork | ResumeOptions
    progress: Callback
    started: float
    is_under_way: bool = False
    """Whether the work has passed every check, so that its user may have left."""

    @property
    def store(self) -> Path | None:
        """MLflow's file, if raygge made it in --out. No other store goes into snapshots."""
        return self.tracker.file if self.tracker.is_default else None

    def carry_out(self, sources: Sequence[str]) -> dict[str, Any]:
        """Run whatever is left. `sources` are the folders from which it takes trials."""
        plan, folder, options = self.plan, self.folder, self.options
        _introduce(plan)
        earlier = earlier_trials(plan, folder, sources)
        teardown = Teardown(folder) if options.down_when_done else None
        if options.dry_run:
            return estimate(plan, folder, self.request) | {"tracking_uri": str(self.tracker)}
        taken_from = list(dict.fromkeys([*plan.experiment.earlier, *sources]))
        plan.experiment = plan.experiment.model_copy(update={"earlier": taken_from})
        if options.detach:
            return self._detach()
        try:
            with claim(folder, plan.experiment, self.store) as lease:
                result = self._drive(earlier, lease)
        except (Exception, HangUp):
            if teardown and self.is_under_way:
                try:
                    teardown.carry_out()
                except RunError as error:  # The work's own error is the one to raise.
                    log.warning(str(error))
            raise
        return result | {"ended_instances": teardown.carry_out()} if teardown else result

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        self._on_checked()

    def _on_checked(self) -> None:
        self.is_under_way = True
        detaching.say_ready()

    def _detach(self) -> dict[str, Any]:
        """Store the experiment, and leave it to a driver that outlives this process."""
        folder, experiment, options = self.folder, self.plan.experiment, self.options
        with claim(folder, experiment, self.store):
            is_new = not folder.runs()
        # This command has loaded the user's code, so the driver may.
        trusted = [*getattr(options, "code", ()), *(s.path for s in experiment.code.values())]
        flags = [f"--code={file}" for file in trusted if file]
        if options.address:
            flags.append(f"--address={options.address}")
        if options.down_when_done:
            flags.append("--down-when-done")
        try:
            # Other users can see a command line, and the URI may hold a secret.
            pid = detaching.start(folder.path, flags, {"MLFLOW_TRACKING_URI": self.tracker.uri})
        except InputError:
            if is_new:
                give_up(folder)
            raise
        return {
            "directory": str(folder.path),
            "detached": True,
            "tracking_uri": str(self.tracker),
            "log": str(folder.path / layout.LOG),
            "pid": pid,
        }

    def _drive(self, earlier: Sequence[EarlierTrial], lease: Lease | None) -> dict[str, Any]:
        """Train what is left in the claimed folder, and save and return the result."""
        plan, folder, request = self.plan, self.folder, self.request
        experiment, patience = plan.experiment, detaching.patience()
        is_local = runs_in_process(experiment, request.options)
        report = Report(folder.report)
        mlflow = MlflowCallback(self.tracker, folder, report.files)
        if is_local or not self.store:  # raygge's own store can be opened while Ray starts.
            mlflow.connect()
        scheduler = Scheduler(
            plan, folder, started=self.started, earlier=earlier, patience=patience
        )
        status = StatusFile(folder, scheduler, lambda: mlflow.run_ids)
        status.save()
        executor = (
            local_executor(plan, folder, request)
            if is_local
            else tune_executor(plan, folder, request, mlflow.connect, self._on_checked)
        )
        if not experiment.is_single_run:
            log.info(f"{folder.path.name}: {_extent(scheduler)}.")
        has_work = not scheduler.is_finished
        if not has_work:
            mlflow.connect()
        snapshots = Snapshots(folder, lease, self.store) if lease else None
        outputs = [SingleModel(folder)] if experiment.is_single_run else [Winners(folder), report]
        callbacks = [status, snapshots, CheckpointRetention(folder), *outputs, mlflow]
        try:
            driver.run(scheduler, folder, executor, [*filter(None, callbacks), self.progress, self])
        except BaseException as error:
            # The reason goes where `raygge status` finds it from any machine.
            with contextlib.suppress(OSError):
                status.save(_reason(error))
            if snapshots and self.is_under_way:
                snapshots.try_to_save(patience if isinstance(error, Exception) else 0)
            raise
        result = {
            "directory": str(folder.path),
            "tracking_uri": str(self.tracker),
            "experiment_id": mlflow.experiment_id,
            "fingerprint": experiment.fingerprint,
            **_outcome(scheduler, folder, dict(mlflow.run_ids)),
        }
        folder.save_result(result)
        status.save()
        if experiment.time_budget and has_work and scheduler.elapsed() > experiment.time_budget:
            log.warning(
                f"the work took {duration(scheduler.elapsed())}, over its budget. Each search "
                "needs one whole trial, and the retraining is never cut short."
            )
        if snapshots:
            snapshots.try_to_save(patience)
        return result


def _introduce(plan: Plan) -> None:
    """Say what a user should know before anything trains."""
    experiment = plan.experiment
    if moved := [path for space in plan.spaces.values() for path in space.defaults()[1]]:
        log.info(
            f"Note: the default lies outside the range for {', '.join(dict.fromkeys(moved))}, "
            "so trial 0 takes the nearest value."
        )
    if experiment.searches:
        log.info(selection_rule(experiment.example, experiment.rule))
    for remark in experiment.remarks:
        log.info(remark)


def _reason(error: BaseException) -> str:
    """Return why the driver stopped, as `raygge status` says it."""
    if isinstance(error, KeyboardInterrupt):
        return "its terminal was closed." if isinstance(error, HangUp) else "it was interrupted."
    is_worded = isinstance(error, InputError | RunError)
    return hide_secrets(str(error) if is_worded else f"{type(error).__name__}: {error}")


def _extent(scheduler: Scheduler) -> str:
    """Return how much work there is, in words."""
    experiment = scheduler.experiment
    if not experiment.searches:
        summary = f"{len(experiment.rows)} rows x {experiment.seeds} seeds"
        return f"{summary}, and a baseline for the controls" if experiment.controls else summary
    summary = f"{experiment.trials} trials"
    if len(experiment.searches) > 1:
        summary += f" each for {', '.join(experiment.searches)}"
    if begun := [run for run in scheduler.runs.values() if run.search]:
        summary += f", {sum(run.has_ended for run in begun)} of them done already"
    return summary


def _outcome(
    scheduler: Scheduler, folder: ResultsFolder, run_ids: dict[str, str]
) -> dict[str, Any]:
    """Return the part of the JSON result that depends on what the experiment holds."""
    experiment, found = scheduler.experiment, read_findings(folder, run_ids)
    if experiment.top is None:
        (run,) = scheduler.runs.values()
        return {
            "run_id": run_ids.get(run.key),
            "checkpoint": str(folder.model),
            "metrics": run.metrics,
            "oracle": found.oracle,
            "selection": found.selection,
            "notes": faults(found),
        }
    outcome: dict[str, Any] = {"run_id": run_ids.get(experiment.top), "oracle": found.oracle}
    searches = {}
    for search in found.searches:
        config = folder.path / experiment.searches[search.name].best_config
        searches[search.name] = search.describe() | {
            "config": str(config) if search.winner else None
        }
    if searches:
        outcome["objectives"] = experiment.objectives
    if len(searches) > 1:
        outcome["searches"] = searches
    elif searches:
        (only,) = searches.values()
        weights = str(folder.best_model) if folder.best_model.exists() else None
        outcome |= only | {"checkpoint": weights}
    return outcome | found.table() | {"verdict": verdict(found), "notes": notes(found)}
