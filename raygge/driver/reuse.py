"""Takes finished runs from other results folders, in place of training them again."""

import contextlib
import functools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raygge.errors import InputError
from raygge.installation import training_code
from raygge.results import layout
from raygge.results.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.storage import Location
from raygge.training.checkpoint import is_intact


class EarlierTrial(NamedTuple):
    """A trial of another folder that counts as done in one of this folder's searches."""

    search: str
    run: Run
    """Its `params` are those of the new space."""
    weights: Location


class Neighbours:
    """The other results folders under one `--out` that were made on the same dataset."""

    def __init__(self, folder: ResultsFolder, experiment: Experiment) -> None:
        self._folder, self._experiment = folder, experiment

    def take(self, wanted: Run) -> Run | None:
        """Return the finished twin of a row's run, once the folder has its model and predictions.

        A run's key is a hash of its settings, its seed and the user's code.
        """
        for other, theirs in self.others:
            # Whatever is wrong with a neighbour, the run can still be trained here.
            with contextlib.suppress(InputError, OSError):
                twin = other.seed_run(wanted.key)
                if twin is None or theirs.marks_of(twin) != self._experiment.marks_of(wanted):
                    continue
                if self._copy(twin, other):
                    taken = replace(twin, name=wanted.name, role=wanted.role, parent=wanted.parent)
                    taken = replace(taken, row=wanted.row, source=twin.source or other.path.name)
                    self._folder.take_predictions([taken])
                    return taken
        return None

    @functools.cached_property
    def others(self) -> list[tuple[ResultsFolder, Experiment]]:
        found = []
        for other in ResultsFolder.inside(self._folder.path.parent):
            if other.path == self._folder.path:
                continue
            with contextlib.suppress(InputError, OSError):
                theirs = other.experiment()
                if theirs.fingerprint == self._experiment.fingerprint:
                    found.append((other.with_recorded_storage(), theirs))
        return found

    def _copy(self, twin: Run, other: ResultsFolder) -> bool:
        if twin.state != "complete" or twin.training_code != training_code():
            return False
        is_single = twin.role == "single"
        model = Location(str(other.model)) if is_single else other.final_checkpoint(twin.key)
        if not copy_model(model, self._folder.final_checkpoint(twin.key)):
            return False
        if predictions := other.predictions(twin):
            self._folder.stored_predictions(twin.key).write(predictions.content)
        return True


def copy_model(source: Location, target: Location) -> bool:
    """Copy a final checkpoint, and return whether there was a whole one."""
    with tempfile.TemporaryDirectory(prefix="raygge-") as scratch:
        file = source.path or Path(scratch, layout.MODEL)
        if not source.path and source.size() is not None:
            source.download(file)
        if is_whole := is_intact(file):
            target.upload(file)
    return is_whole
