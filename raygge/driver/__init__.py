"""Runs any `Experiment`: a scheduler decides, an executor trains, and callbacks look on.

The base class of callbacks is here, where the command line can import it without loading torch.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from raygge.analysis.findings import Findings
    from raygge.results.experiment import Experiment
    from raygge.results.run import Run


class Callback:
    """Follows an experiment without steering it.

    Every method does nothing until a subclass overrides it. All run in the driver's thread.
    """

    def on_experiment_start(self, experiment: "Experiment", runs: Mapping[str, "Run"]) -> None:
        """Begin to follow `runs`, a view by key that always holds each run's newest version."""

    def on_run_update(self, run: "Run") -> None:
        """Hear that a run has started, finished an epoch or changed its state, and was saved."""

    def on_worker_start(self, run: "Run") -> None:
        """Hear that a run's worker has its device and its data, and begins to train."""

    def on_step(self) -> None:
        """Act while runs train. An error stops the experiment."""

    def on_experiment_end(self, findings: "Findings") -> None:
        """Hear that every run has ended. This is not called after an error or an interruption."""

    def close(self, error: BaseException | None) -> None:
        """Clean up, whatever happened. Callbacks close in the reverse of their order."""
