"""Carries out a command that trains, from its options to its JSON result."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from raygge import plugins
from raygge.analysis.findings import read_findings
from raygge.analysis.searches import selection_rule
from raygge.cluster.executors import local_executor, tune_executor
from raygge.commands import detaching, resuming
from raygge.commands.checks import estimate, runs_in_process
from raygge.commands.locating import find_dataset, one_folder, recorded_tracker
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
    Options,
    ResumeOptions,
    TrainOptions,
    TuneOptions,
    check_count,
)
from raygge.reporting.notes import faults, notes
from raygge.reporting.verdict import verdict
from raygge.reporting.wording import duration
from raygge.results import layout
from raygge.results.claim import claim, give_up
from raygge.results.experiment import Experiment, Hardware
from raygge.results.folder import ResultsFolder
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
    request, tracker = _opened(options)
    asked = _build(request, options).model_copy(update={"command": without_secrets(arguments)})
    folder, stored = resuming.find(request, asked)
    experiment = resuming.carried_on(stored, asked) if stored else asked
    with plugins.provided(experiment.code):
        plan = Plan(
            _as_started(experiment, request, folder, tracker), request.dataset, request.info
        )
        if stored:
            resuming.say_newer_defaults(plan, asked, folder)
        work = _Start(plan, folder, request, tracker, started)
        return work.carry_out(asked.earlier, progress, options)


def resume(directory: str, options: ResumeOptions, progress: Callback) -> dict[str, Any]:
    """Go on with the work in a folder or a storage, and return what its command would."""
    started = time.monotonic()
    folder = _with_storage(one_folder(directory, options.out))
    stored = resuming.stored_in(folder)
    assert stored
    given = {name: value for name, value in vars(options).items() if value is not None}
    hardware: dict[str, Any] = {name: given.get(name, value) for name, value in stored.hardware}
    shared = Options(
        data=find_dataset(folder, stored, options.data).data,
        preset=tuple(stored.presets),
        out=folder.path.parent,
        name=folder.path.name,
        storage=str(folder.storage.parent) if folder.has_separate_storage else None,
        tracking_uri=recorded_tracker(stored, options.tracking_uri, folder.path.parent),
        address=options.address,
        **hardware,
    )
    request, tracker = _opened(shared)
    code = resuming.visible_code(folder, stored, options.code, folder.was_fetched)
    experiment = stored.model_copy(update=_counts(options, stored) | {"code": code})
    experiment = _as_started(experiment, request, folder, tracker)
    if options.data is None:  # As it was typed, it can also be found after a project has moved.
        experiment = experiment.model_copy(update={"data": stored.data})
    with plugins.provided(code):
        plan = Plan(experiment, request.dataset, request.info)
        work = _Start(plan, folder, request, tracker, started)
        return work.carry_out(stored.earlier, progress, options)


def _opened(options: Options) -> tuple[Request, TrackerAddress]:
    tracker = TrackerAddress.choose(options.tracking_uri, options.out.expanduser().absolute())
    return Request(options), tracker


def _build(request: Request, options: NewWork) -> Experiment:
    """If a file of the user's is gone, the folder that the command names has a copy of it."""
    build = _BUILDERS[type(options)]
    try:
        experiment: Experiment = build(request, options)
    except plugins.MissingCodeError:
        folder = request.folder(options.name) if options.name else None
        if folder is None or not folder.exists:
            raise
        vouched = getattr(options, "code", ())
        code = resuming.visible_code(folder, folder.experiment(), vouched, folder.was_fetched)
        with plugins.standing_in(Path(source.path) for source in code.values()):
            experiment = build(request, options)
    return experiment


def _with_storage(folder: ResultsFolder) -> ResultsFolder:
    """Return the folder with its recorded storage, unless that is the original's of this copy."""
    if folder.has_separate_storage:
        return folder
    recorded = folder.with_recorded_storage()
    is_renamed = recorded.has_separate_storage and recorded.storage.name != folder.path.name
    if is_renamed and folder.twins():
        return ResultsFolder(folder.path, recorded.storage.parent / folder.path.name)
    return recorded


def _counts(options: ResumeOptions, stored: Experiment) -> dict[str, Any]:
    """Return the counts and the time limits that `resume` changes."""
    check_count("--trials", options.trials, 1)
    check_count("--seeds", options.seeds, 0 if len(stored.searches) == 1 else 1)
    counts = {"trials": options.trials, "seeds": options.seeds, **options.limits()}
    changed = {name: value for name, value in counts.items() if value is not None}
    for name in changed:
        needs_a_search = name in ("trials", "time_budget")
        if stored.is_single_run or (needs_a_search and not stored.searches):
            flag = name.replace("_", "-")
            raise InputError(f"--{flag} does not apply to the work of `raygge {stored.kind}`.")
    return changed


def _as_started(
    experiment: Experiment, request: Request, folder: ResultsFolder, tracker: TrackerAddress
) -> Experiment:
    """Return the experiment with where and with what it runs now."""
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


class _Start:
    """One start of an experiment's driver."""

    def __init__(
        self,
        plan: Plan,
        folder: ResultsFolder,
        request: Request,
        tracker: TrackerAddress,
        started: float,
    ) -> None:
        self._plan, self._folder, self._request = plan, folder, request
        self._tracker, self._started = tracker, started
        # Only the store that raygge made in --out goes into snapshots.
        self._store = tracker.file if tracker.is_default else None
        self._is_under_way = False
        """Whether the work has passed every check, so that its user may have left."""

    def carry_out(
        self, sources: Sequence[str], progress: Callback, options: NewWork | ResumeOptions
    ) -> dict[str, Any]:
        """Run whatever is left. `sources` are the folders from which it takes trials."""
        plan, folder = self._plan, self._folder
        self._introduce()
        earlier = earlier_trials(plan, folder, sources)
        teardown = Teardown(folder) if options.down_when_done else None
        if options.dry_run:
            return estimate(plan, folder, self._request) | {"tracking_uri": str(self._tracker)}
        taken_from = list(dict.fromkeys([*plan.experiment.earlier, *sources]))
        plan.experiment = plan.experiment.model_copy(update={"earlier": taken_from})
        if options.detach:
            return self._detach(options)
        if teardown is None:
            return self._run(earlier, progress)
        try:
            result = self._run(earlier, progress)
        except (Exception, HangUp):
            if self._is_under_way:
                try:
                    teardown.carry_out()
                except RunError as error:  # The work's own error is the one to raise.
                    log.warning(str(error))
            raise
        return result | {"ended_instances": teardown.carry_out()}

    def _detach(self, options: NewWork | ResumeOptions) -> dict[str, Any]:
        """Store the experiment, and leave it to a driver that outlives this process."""
        folder, experiment, tracker = self._folder, self._plan.experiment, self._tracker
        with claim(folder, experiment, self._store):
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
            pid = detaching.start(folder.path, flags, {"MLFLOW_TRACKING_URI": tracker.uri})
        except InputError:
            if is_new:
                give_up(folder)
            raise
        about = {"tracking_uri": str(tracker), "log": str(folder.path / layout.LOG), "pid": pid}
        return {"directory": str(folder.path), "detached": True, **about}

    def _on_checked(self) -> None:
        self._is_under_way = True
        detaching.say_ready()

    @contextlib.contextmanager
    def _noting_why(self, status: StatusFile, snapshots: Sequence[Snapshots]) -> Iterator[None]:
        """If the block fails, put the reason where `raygge status` finds it from any machine."""
        try:
            yield
        except BaseException as error:
            is_fault = isinstance(error, Exception)
            with contextlib.suppress(OSError):
                status.save(_reason(error))
            for callback in snapshots if self._is_under_way else ():
                callback.try_to_save(detaching.patience() if is_fault else 0)
            raise

    def _introduce(self) -> None:
        """Say what a user should know before anything trains."""
        plan, experiment = self._plan, self._plan.experiment
        if moved := [path for space in plan.spaces.values() for path in space.defaults()[1]]:
            log.info(
                f"Note: the default lies outside the range for {', '.join(dict.fromkeys(moved))}, "
                "so trial 0 takes the nearest value."
            )
        if experiment.searches:
            log.info(selection_rule(experiment.objectives, experiment.example, experiment.rule))
        for remark in experiment.remarks:
            log.info(remark)

    def _run(self, earlier: Sequence[EarlierTrial], progress: Callback) -> dict[str, Any]:
        plan, folder, request, tracker = self._plan, self._folder, self._request, self._tracker
        experiment, store, patience = plan.experiment, self._store, detaching.patience()
        is_local = runs_in_process(experiment, request.options)
        with claim(folder, experiment, store) as lease:
            report = Report(folder.report)
            mlflow = MlflowCallback(tracker, folder, report.files)
            if is_local or not store:  # raygge's own store can be opened while Ray starts.
                mlflow.connect()
            snapshots = [Snapshots(folder, lease, store)] if lease else []
            outputs = (
                [SingleModel(folder)] if experiment.is_single_run else [Winners(folder), report]
            )
            scheduler = Scheduler(
                plan, folder, started=self._started, earlier=earlier, patience=patience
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
            if not (had_work := not scheduler.is_finished):
                mlflow.connect()
            callbacks = [
                status,
                *snapshots,
                CheckpointRetention(folder),
                *outputs,
                mlflow,
                progress,
                _OnStart(self._on_checked),
            ]
            with self._noting_why(status, snapshots):
                driver.run(scheduler, folder, executor, callbacks)

            result = {
                "directory": str(folder.path),
                "tracking_uri": str(tracker),
                "experiment_id": mlflow.experiment_id,
                "fingerprint": experiment.fingerprint,
                **_outcome(scheduler, folder, dict(mlflow.run_ids)),
            }
            folder.save_result(result)
            status.save()
            if experiment.time_budget and had_work and scheduler.elapsed() > experiment.time_budget:
                log.warning(
                    f"the work took {duration(scheduler.elapsed())}, over its budget. Each search "
                    "needs one whole trial, and the retraining is never cut short."
                )
            for callback in snapshots:
                callback.try_to_save(patience)
            return result


class _OnStart(Callback):
    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        self._action()


def _reason(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "its terminal was closed." if isinstance(error, HangUp) else "it was interrupted."
    is_worded = isinstance(error, InputError | RunError)
    return hide_secrets(str(error) if is_worded else f"{type(error).__name__}: {error}")


def _extent(scheduler: Scheduler) -> str:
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
        about = {"checkpoint": str(folder.model), "metrics": run.metrics, "oracle": found.oracle}
        about |= {"selection": found.selection, "notes": faults(found)}
        return {"run_id": run_ids.get(run.key), **about}
    outcome: dict[str, Any] = {"run_id": run_ids.get(experiment.top), "oracle": found.oracle}
    searches = {}
    for search in found.searches:
        config = folder.path / experiment.searches[search.name].best_config
        searches[search.name] = search.describe() | {
            "config": str(config) if search.winner else None
        }
    if searches:
        outcome["objectives"] = found.objectives
    if len(searches) > 1:
        outcome["searches"] = searches
    elif searches:
        (only,) = searches.values()
        weights = str(folder.best_model) if folder.best_model.exists() else None
        outcome |= only | {"checkpoint": weights}
    return outcome | found.table() | {"verdict": verdict(found), "notes": notes(found)}
