"""Callbacks that write what a user takes away: models, settings and the report."""

import contextlib
import logging
import os
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.analysis.findings import Findings
from raygge.driver.callback import Callback
from raygge.driver.rows import weights_run
from raygge.errors import InputError
from raygge.files import atomic, write_text
from raygge.reporting.files import FILE_NAMES, write_report
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.training.checkpoint import Checkpoint, DamagedCheckpointError, is_intact
from raygge.training.config_file import run_config_text

log = logging.getLogger(__name__)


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
        folder, (run,) = self._folder, runs.values()
        _write_config(folder, folder.config, run)
        if not run.has_ended and is_intact(folder.model):  # It only has a new test set to meet.
            folder.final_checkpoint(run.key).upload(folder.model)

    def on_experiment_end(self, findings: Findings) -> None:
        folder, (run,) = self._folder, self._folder.seed_runs()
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
