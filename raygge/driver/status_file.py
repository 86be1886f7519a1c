"""The callback that keeps the file which `raygge status` reads."""

import time
from collections.abc import Callable, Mapping

from raygge.analysis.findings import Findings
from raygge.driver.callback import Callback
from raygge.driver.scheduler import Scheduler
from raygge.results import status
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run

_SECONDS_BETWEEN_SAVES = 5
"""The file also counts the time towards a budget, so it is saved even when no run changes."""


class StatusFile(Callback):
    def __init__(
        self, folder: ResultsFolder, scheduler: Scheduler, run_ids: Callable[[], Mapping[str, str]]
    ) -> None:
        self._folder, self._scheduler, self._run_ids = folder, scheduler, run_ids
        manifest = folder.manifest()
        assert manifest
        self._manifest, self._is_due, self._saved_at = manifest, False, 0.0

    def on_run_update(self, run: Run) -> None:
        self.save()
        self._is_due = run.has_ended  # The scheduler goes on to plan whatever follows it.

    def on_step(self) -> None:
        if self._is_due or time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def on_experiment_end(self, findings: Findings) -> None:
        self.save()

    def save(self) -> None:
        scheduler = self._scheduler
        experiment, runs, silences = scheduler.experiment, scheduler.runs, scheduler.silences()
        found = status.describe(self._manifest, scheduler.outline, runs, self._run_ids())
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
        self._folder.save_status(found | times)
        self._is_due, self._saved_at = False, time.monotonic()
