"""Tells which of a table's runs need a worker, although they may have ended before."""

import contextlib
import logging
from collections.abc import Iterable

from raygge.errors import some
from raygge.experiments.plan import Plan
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.training.checkpoint import is_intact
from raygge.training.diagnostics import fingerprints_of_test_sets

log = logging.getLogger(__name__)


class Rescoring:
    """The worker of a complete run finds the finished model if there is one, and only scores it."""

    def __init__(self, plan: Plan, folder: ResultsFolder) -> None:
        self._dataset, self._folder = plan.dataset, folder
        self._looked_for: set[str] = set()
        self.settled: set[str] = set()
        """The keys of the complete runs whose predictions need no more thought at this start."""

    def needs_a_worker(self, run: Run) -> bool:
        if run.state == "failed":  # Whoever repeats `train` may have found more memory.
            return run.role == "single"
        if run.state != "complete":
            return True
        return not self._is_up_to_date(run) or self._can_get_predictions(run)

    def warn_of_lost_models(self, runs: Iterable[Run]) -> None:
        """Name the complete runs of the table whose models are no longer in the storage."""
        new = [run for run in runs if run.state == "complete" and run.key not in self._looked_for]
        self._looked_for.update(run.key for run in new)
        folder = self._folder
        with contextlib.suppress(OSError):
            seeds = (run for run in new if run.role == "seed" and run.key not in self.settled)
            if lost := [run.name for run in seeds if not folder.final_checkpoint(run.key).size()]:
                log.warning(
                    f"{folder.storage} lacks the models of {some(lost)}. Their scores stay. To "
                    "have models again, run the command under another --name."
                )

    def lacks_only_predictions(self, run: Run) -> bool:
        """Return whether a run that is with a worker was complete in every other way."""
        return run.is_tested and self._is_up_to_date(run)

    def _is_up_to_date(self, run: Run) -> bool:
        """Return whether the scores of a run that has been complete still stand."""
        test_sets = fingerprints_of_test_sets(self._dataset)
        is_lost = run.role == "single" and not is_intact(self._folder.model)
        return not is_lost and run.diagnostics.get("test_sets", {}) == test_sets

    def _can_get_predictions(self, run: Run) -> bool:
        """Return whether a complete run lacks some predictions, and has the model to make them."""
        if not run.is_tested or run.key in self.settled:
            return False
        self.settled.add(run.key)
        if (kept := self._folder.predictions(run)) and "shuffled_score" in kept.columns:
            return False
        if run.role == "single":  # Its model is at the top of the folder.
            return True
        model = self._folder.final_checkpoint(run.key)
        return is_intact(model.path) if model.path else model.size() is not None
