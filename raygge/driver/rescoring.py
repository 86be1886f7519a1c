"""Tells which of a table's runs need a worker, although they may have ended before."""

from raygge.experiments.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.training.checkpoint import is_intact
from raygge.training.diagnostics import fingerprints_of_test_sets


class Rescoring:
    """The worker of a complete run finds the finished model if there is one, and only scores it."""

    def __init__(self, experiment: Experiment, folder: ResultsFolder) -> None:
        self._experiment, self._folder = experiment, folder
        self.settled: set[str] = set()
        """The keys of the complete runs whose predictions need no more thought at this start."""

    def needs_a_worker(self, run: Run) -> bool:
        if run.state == "failed":  # Whoever repeats `train` may have found more memory.
            return self._experiment.is_single_run
        if run.state != "complete":
            return True
        return not self._is_up_to_date(run) or self._can_get_predictions(run)

    def lacks_only_predictions(self, run: Run) -> bool:
        """Return whether a run that is with a worker was complete in every other way."""
        return run.is_tested and self._is_up_to_date(run)

    def _is_up_to_date(self, run: Run) -> bool:
        """Return whether the scores of a run that has been complete still stand."""
        test_sets = fingerprints_of_test_sets(self._experiment.dataset)
        is_lost = self._experiment.is_single_run and not is_intact(self._folder.model)
        return not is_lost and run.diagnostics.get("test_sets", {}) == test_sets

    def _can_get_predictions(self, run: Run) -> bool:
        """Return whether a complete run lacks some predictions, and has the model to make them."""
        if not run.is_tested or run.key in self.settled:
            return False
        self.settled.add(run.key)
        if (kept := self._folder.predictions(run)) and "shuffled_score" in kept.columns:
            return False
        if self._experiment.is_single_run:  # Its model is at the top of the folder.
            return True
        model = self._folder.final_checkpoint(run.key)
        return is_intact(model.path) if model.path else model.size() is not None
