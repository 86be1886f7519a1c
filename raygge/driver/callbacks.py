"""The callbacks that keep a folder's files: status, snapshots, checkpoints, models and report."""

import contextlib
import logging
import os
import shlex
import sqlite3
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.analysis.findings import Findings
from raygge.driver import Callback
from raygge.driver.driver import patiently
from raygge.driver.rows import weights_run
from raygge.driver.scheduler import Scheduler
from raygge.errors import InputError
from raygge.files import atomic, write_text
from raygge.reporting.report_files import FILE_NAMES, write_report
from raygge.results import layout, snapshots, status
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.lock import Lease
from raygge.results.run import Run
from raygge.training.checkpoint import Checkpoint, DamagedCheckpointError, is_intact
from raygge.training.config_file import run_config_text
from raygge.training.first_stage import first_stage_key

log = logging.getLogger(__name__)

_SECONDS_BETWEEN_SNAPSHOTS = 2
_SECONDS_AFTER_A_FAILURE = 30
_SECONDS_BETWEEN_SAVES = 5
"""The status also counts the time towards a budget, so it is saved even when no run changes."""


class CheckpointRetention(Callback):
    """Deletes the checkpoints of failed runs, and of trials that have ended and are not the best.

    A row's models always stay, because a later command may ask for that row or seed again. A shared
    first stage stays while a leader has it, or a run that has not ended.
    """

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        self._experiment, self._runs = experiment, runs
        self._delete()

    def on_run_update(self, run: Run) -> None:
        if run.has_ended:
            # Ray Train stops a pruned run's workers a moment later, so its folder waits a turn.
            self._delete(spare=run.key if run.state == "pruned" else None)

    def on_experiment_end(self, findings: Findings) -> None:
        self._delete()

    def _delete(self, spare: str | None = None) -> None:
        runs = self._runs.values()
        experiment = self._experiment
        kept = [run for name in experiment.searches for run in experiment.rule.may_win(name, runs)]
        spent = {run.key for run in runs if run.role in ("trial", "finalist") and run.has_ended}
        # A failed run that has scores was complete, and failed only on a test set added later.
        spent |= {run.key for run in runs if run.state == "failed" and not run.metrics}
        spent -= {spare, *(run.key for run in kept)}
        waiting = [run for run in runs if not run.has_ended and run.state != "abandoned"]
        stages = {first_stage_key(run) for run in (*kept, *waiting)}
        try:
            stored = self._folder.checkpoint_keys()
            spent |= set(filter(layout.STAGE_KEY.fullmatch, stored)) - stages
            self._folder.delete_checkpoints(spent.intersection(stored))
        except OSError as error:
            log.warning(f"could not delete old checkpoints, and will try again: {error}")


class Snapshots(Callback):
    """Saves a snapshot soon after each change, from a thread that works a tenth of the time.

    It also brings each tested run's predictions from the storage into the folder.
    """

    def __init__(self, folder: ResultsFolder, lease: Lease, mlflow_store: Path | None) -> None:
        self._folder, self._lease, self._mlflow_store = folder, lease, mlflow_store
        self._changed, self._stop = threading.Event(), threading.Event()
        self._saving = threading.Lock()
        self._study_bytes = 0
        self._unfetched: list[Run] = []

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        self._folder.give_predictions(run for run in runs.values() if run.is_tested)
        self._save()
        threading.Thread(target=self._save_after_changes, name="snapshots", daemon=True).start()

    def on_run_update(self, run: Run) -> None:
        self._changed.set()
        if run.state == "complete" and run.is_tested:
            self._unfetched.append(run)
            try:
                self._folder.take_predictions(self._unfetched)
                self._unfetched.clear()
            except OSError as error:
                log.warning(f"could not fetch the predictions of {run.name}: {error}")

    def on_step(self) -> None:
        self._lease.check()

    def close(self, error: BaseException | None) -> None:
        self._stop.set()
        self._changed.set()
        self.try_to_save()

    def _save_after_changes(self) -> None:
        while self._changed.wait() and not self._stop.is_set():
            self._changed.clear()
            started, pause = time.monotonic(), _SECONDS_BETWEEN_SNAPSHOTS
            if not self.try_to_save():
                self._changed.set()
                pause = _SECONDS_AFTER_A_FAILURE
            self._stop.wait(max(pause, 10 * (time.monotonic() - started)))

    def _save(self) -> None:
        self._study_bytes = snapshots.save(self._folder, self._mlflow_store, self._study_bytes)

    def try_to_save(self, patience: float = 0) -> bool:
        """Save a snapshot within `patience` seconds, and return whether that worked."""
        try:
            with self._saving:
                if not self._lease.is_lost:  # The snapshot would then be another driver's.
                    patiently(self._save, patience)
        except (OSError, sqlite3.Error) as error:
            log.warning(f"could not save a snapshot to {self._folder.storage}: {error}")
            return False
        return True


class StatusFile(Callback):
    """Keeps the file that `raygge status` reads."""

    def __init__(
        self, folder: ResultsFolder, scheduler: Scheduler, run_ids: Callable[[], Mapping[str, str]]
    ) -> None:
        self._folder, self._scheduler, self._run_ids = folder, scheduler, run_ids
        self._is_due, self._saved_at = False, 0.0

    def on_worker_start(self, run: Run) -> None:
        self.save()

    def on_run_update(self, run: Run) -> None:
        self.save()
        self._is_due = run.has_ended  # The scheduler goes on to plan whatever follows it.

    def on_step(self) -> None:
        if self._is_due or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def on_experiment_end(self, findings: Findings) -> None:
        self.save()

    def save(self, reason: str | None = None) -> None:
        """Save the status, with the reason if the driver is stopping before its end."""
        scheduler = self._scheduler
        experiment, runs, silences = (
            scheduler.experiment,
            scheduler.runs,
            scheduler.silences(),
        )
        found = status.describe(experiment, scheduler.outline, runs, self._run_ids())
        if scheduler.outline.is_searching:
            rows = len(experiment.searches) + len(experiment.rows) + len(experiment.controls)
            found["runs"]["wanted"] = rows * experiment.seeds
        found["running"] = [
            {
                "name": run.name,
                "epoch": len(run.history),
                "epochs": scheduler.pace.length(run),
                "silent_seconds": silences.get(run.key),
            }
            for run in runs.values()
            if run.state == "running"
        ]
        times = {"seconds": scheduler.elapsed(), "seconds_left": scheduler.seconds_left()}
        self._folder.save_status(found | times | {"reason": reason})
        self._is_due, self._saved_at = False, time.monotonic()


def _write_config(folder: ResultsFolder, file: Path, run: Run, comment: Sequence[str] = ()) -> None:
    """Write settings that name the folder's own copy of the user's code, so that they can move."""
    experiment = folder.experiment()
    copies = {
        key: Path(os.path.relpath(folder.code / name, file.parent)).as_posix()
        for key, name in plugins.file_names(experiment.code).items()
    }
    write_text(file, run_config_text(run, experiment, "\n".join(comment), copies))


class SingleModel(Callback):
    """Puts the settings and the model of `raygge train` at the top of its folder."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        folder = self._folder
        (run,) = runs.values()
        _write_config(folder, folder.config, run)
        if not run.has_ended and is_intact(folder.model):  # It only has a new test set to meet.
            folder.final_checkpoint(run.key).upload(folder.model)

    def on_experiment_end(self, findings: Findings) -> None:
        folder = self._folder
        (run,) = folder.seed_runs()
        _write_config(folder, folder.config, run)
        if not findings.failure and not is_intact(folder.model):
            folder.final_checkpoint(run.key).download(folder.model)
        if not folder.has_separate_storage:  # The disk need not hold the model twice.
            folder.delete_checkpoints([run.key])


class Winners(Callback):
    """Saves the settings of each search's winner, and a sweep's winning weights."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder

    def on_experiment_end(self, findings: Findings) -> None:
        experiment = self._folder.experiment()
        for search in findings.searches:
            if (best := search.winner) is None:
                continue
            planned = experiment.searches[search.name]
            file = self._folder.path / planned.best_config
            objective = search.objectives[0]
            score = f"{objective} {best.metrics[objective]:.2f}"
            lines = [
                f"Trial {best.number} of {findings.name}: {score}",
                findings.selection,
                f"To train it again, give this file to `raygge train --config`, with the --data "
                f"whose fingerprint is {findings.fingerprint}.",
            ]
            if findings.oracle:
                lines.insert(0, "ORACLE: these settings may have been chosen on the test split.")
            _write_config(self._folder, file, best, lines)
            if planned.keeps_weights and not self._save_weights(best):
                data = ["--data", experiment.data] if experiment.data else []
                command = shlex.join(["raygge", "train", "--config", str(file), *data])
                log.warning(
                    f"the winner's weights in {self._folder.storage} were not kept, or are "
                    f"damaged. `{command}` makes them again."
                )

    def _save_weights(self, best: Run) -> bool:
        """Return whether the folder now holds the winner's weights."""
        target = self._folder.best_model
        with contextlib.suppress(InputError):
            if Checkpoint.load(target).settings == best.final_settings:
                return True
        try:
            with atomic(target) as partial:
                places = map(self._folder.final_checkpoint, (best.key, weights_run(best).key))
                found = [place for place in places if place.size() is not None]
                if not found:
                    raise FileNotFoundError(best.key)
                found[0].download(partial)
                model = Checkpoint.load(partial)
                if best.chosen:
                    replace(model, settings=best.final_settings, metrics=best.metrics).save(partial)
        except (FileNotFoundError, DamagedCheckpointError):
            target.unlink(missing_ok=True)  # An earlier winner must not pass for this one.
            return False
        return True


class Report(Callback):
    """Writes the tables and plots of an experiment that has ended."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self.files: dict[str, Path] = {}
        """What was written, by its name within the report."""

    def on_experiment_end(self, findings: Findings) -> None:
        if findings.failure:
            return
        try:
            self.files |= write_report([findings], self._directory, FILE_NAMES)
        except Exception as error:  # The results matter more than their report.
            log.warning(f"could not write the report ({type(error).__name__}: {error}).")
