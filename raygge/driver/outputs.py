"""Callbacks that write what a user takes away: models, settings and the report."""

import contextlib
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from raygge import plugins
from raygge.analysis.findings import Findings
from raygge.config import CLASS_PATHS, Settings
from raygge.driver.callback import Callback
from raygge.errors import InputError
from raygge.experiments.experiment import Experiment
from raygge.files import atomic, write_text
from raygge.reporting.files import FILE_NAMES, write_report
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.training.checkpoint import Checkpoint, DamagedCheckpointError, is_intact
from raygge.training.config_file import config_text


def _write_config(
    folder: ResultsFolder, file: Path, settings: Settings, comment: Sequence[str] = ()
) -> None:
    """Write settings that name the folder's own copy of the user's code, so that they can move."""
    code = folder.provenance().code
    copies = dict(zip(code, (folder.code / name for name in plugins.as_tree(code)), strict=True))
    for name, copy in copies.items():
        if not copy.exists():  # The user may have gone on to edit it.
            write_text(copy, code[name])
    for path in CLASS_PATHS:
        where, _, attribute = settings[path].rpartition(":")
        if where in copies:
            relative = Path(os.path.relpath(copies[where], file.parent)).as_posix()
            settings = settings | {path: f"{relative}:{attribute}"}
    write_text(file, config_text(settings, "\n".join(comment)))


class SingleModel(Callback):
    """Puts the settings and the model of `raygge train` at the top of its folder."""

    def __init__(self, folder: ResultsFolder) -> None:
        self._folder = folder

    def on_experiment_start(self, experiment: Experiment, runs: Mapping[str, Run]) -> None:
        folder, (run,) = self._folder, runs.values()
        write_text(folder.config, config_text(run.settings))
        if not run.has_ended and is_intact(folder.model):  # It only has a new test set to meet.
            folder.final_checkpoint(run.key).upload(folder.model)

    def on_experiment_end(self, findings: Findings) -> None:
        folder, (run,) = self._folder, self._folder.seed_runs()
        _write_config(folder, folder.config, run.settings)
        if not findings.failure and not is_intact(folder.model):
            folder.final_checkpoint(run.key).download(folder.model)
        if not folder.has_separate_storage:  # The disk need not hold the model twice.
            folder.delete_checkpoints([run.key])


class Winners(Callback):
    """Saves the settings of each search's winner, and a sweep's winning weights."""

    def __init__(self, folder: ResultsFolder, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say

    def on_experiment_end(self, findings: Findings) -> None:
        for search in findings.searches:
            if (best := search.winner) is None:
                continue
            file = self._folder.best_config(search.name if findings.kind == "compare" else None)
            data = ["--data", given] if (given := self._folder.provenance().data) else []
            command = shlex.join(["raygge", "train", "--config", str(file), *data])
            objective = search.objectives[0]
            oracle = ["ORACLE: these settings may have been chosen on the test split."]
            score = f"{objective} {best.metrics[objective]:.2f}"
            lines = [
                *(oracle if findings.oracle else ()),
                f"Trial {best.number} of {findings.name}: {score}",
                findings.selection,
                f"Train it again with: {command}",
            ]
            _write_config(self._folder, file, best.final_settings, lines)
            if findings.kind == "tune" and not self._save_weights(best):
                self._say(
                    f"Warning: the winner's weights in {self._folder.storage} were not kept, or "
                    f"are damaged. `{command}` makes them again."
                )

    def _save_weights(self, best: Run) -> bool:
        """Return whether the folder now holds the winner's weights."""
        target = self._folder.best_model
        with contextlib.suppress(InputError):
            if Checkpoint.load(target).settings == best.final_settings:
                return True
        try:
            with atomic(target) as partial:
                self._folder.final_checkpoint(best.key).download(partial)
                model = Checkpoint.load(partial)
                if best.chosen:
                    replace(model, settings=best.final_settings, metrics=best.metrics).save(partial)
        except (FileNotFoundError, DamagedCheckpointError):
            target.unlink(missing_ok=True)  # An earlier winner must not pass for this one.
            return False
        return True


class Report(Callback):
    """Writes the tables and plots of an experiment that has ended."""

    def __init__(self, folder: ResultsFolder, say: Callable[[str], None]) -> None:
        self._folder, self._say = folder, say
        self.files: dict[str, Path] = {}
        """What was written, by its name within the report."""

    def on_experiment_end(self, findings: Findings) -> None:
        if findings.failure:
            return
        try:
            self.files |= write_report([findings], self._folder.report, FILE_NAMES, self._warn)
        except Exception as error:  # The results matter more than their report.
            self._warn(f"could not write the report ({type(error).__name__}: {error}).")

    def _warn(self, message: str) -> None:
        self._say(f"Warning: {message}")
