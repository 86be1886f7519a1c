"""Takes finished runs from other results folders, in place of training them again."""

import contextlib
import functools
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from raygge.errors import InputError
from raygge.results import layout
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.storage import Location
from raygge.training.checkpoint import is_intact
from raygge.versions import training_code


class EarlierTrial(NamedTuple):
    """A trial that `--from` carries into a search."""

    run: Run
    """Its `params` are those of the new space."""
    weights: Location


class Neighbours:
    """The other results folders under one `--out` that were made on the same dataset."""

    def __init__(self, folder: ResultsFolder, fingerprint: str) -> None:
        self._folder, self._fingerprint = folder, fingerprint

    def take(self, wanted: Run) -> Run | None:
        """Return the finished twin of a row's run, once the folder has its model and predictions.

        A run's key is a hash of its settings, its seed and the user's code.
        """
        for other in self._others:
            # Whatever is wrong with a neighbour, the run can still be trained here.
            with contextlib.suppress(InputError, OSError):
                twin = other.seed_run(wanted.key)
                if twin and self._copy(twin, other):
                    own = {name: getattr(wanted, name) for name in ("name", "parent", "row")}
                    taken = replace(twin, source=twin.source or other.path.name, **own)
                    self._folder.take_predictions([taken])
                    return taken
        return None

    @functools.cached_property
    def _others(self) -> list[ResultsFolder]:
        found = []
        for other in ResultsFolder.inside(self._folder.path.parent):
            with contextlib.suppress(InputError, OSError, KeyError, TypeError):
                manifest, is_own = other.manifest(), other.path == self._folder.path
                if manifest and not is_own and manifest.setup["data"] == self._fingerprint:
                    found.append(other.with_recorded_storage())
        return found

    def _copy(self, twin: Run, other: ResultsFolder) -> bool:
        if twin.state != "complete" or twin.training_code != training_code():
            return False
        model = Location(str(other.model)) if twin.parent is None else None
        if not copy_model(
            model or other.final_checkpoint(twin.key), self._folder.final_checkpoint(twin.key)
        ):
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
