"""Plans the rows of an experiment's table, as runs on shared seeds.

The same settings, seed and code always give the same run, under any row's name. So only what is
missing is ever trained.
"""

import contextlib
import functools
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from raygge import plugins
from raygge.analysis.controls import CONTROLS
from raygge.analysis.statistics import scored
from raygge.config import CLASS_PATHS, Settings
from raygge.data.dataset import Dataset
from raygge.errors import InputError, some
from raygge.experiments.plan import Plan
from raygge.files import digest
from raygge.results.experiment import Outline, PlannedRow
from raygge.results.folder import ResultsFolder
from raygge.results.ranking import REPEATS
from raygge.results.row import Row
from raygge.results.run import Role, Run
from raygge.training.checkpoint import is_intact
from raygge.training.config import MAX_SEED, RunConfig
from raygge.training.diagnostics import (
    answer_shares,
    fingerprints_of_test_sets,
    table_control_metrics,
)
from raygge.training.evaluation import is_scorable

log = logging.getLogger(__name__)

_FINALIST_SEEDS = 1000
"""The finalists' seeds start this far after the master seed, so the table's stay the same."""


class RowPlanner:
    """Makes the runs that are not drawn: those of the table, and the finalists' further seeds."""

    def __init__(self, plan: Plan, begun: Iterable[Run]) -> None:
        self._plan, self._experiment = plan, plan.experiment
        # A stored key stays, although a setting that was added since would give another.
        self._keys = {
            _identity(_with_defaults(run.settings), run.code): run.key
            for run in begun
            if run.is_in_a_row
        }

    def repeats(self, finalist: Run, used_seeds: set[int]) -> list[Run]:
        """Return the runs that repeat a finalist on further seeds, and are never tested."""
        seeds = _fresh_seeds(self._experiment.master_seed + _FINALIST_SEEDS, REPEATS, used_seeds)
        return [
            Run(
                key=f"run-{digest([finalist.key, seed], 12)}",
                name=f"{finalist.name}, seed {seed}",
                settings=_with_defaults(finalist.final_settings) | {"seed": seed},
                test="never",
                role="finalist",
                parent=finalist.key,
            )
            for seed in seeds
        ]

    def plan(
        self, winners: Mapping[str, Run], used_seeds: set[int], is_searching: bool
    ) -> tuple[Outline, list[Run]]:
        """Return the table's outline, and each run of it as it is before it begins.

        Args:
            winners: The best trial of each search that has ended.
            used_seeds: The seeds of all trials and finalists, on which no row may be tested.
        """
        experiment, runs = self._experiment, dict[str, Run]()
        if experiment.is_single_run:
            seeds = [experiment.master_seed]
        else:
            seeds = _fresh_seeds(experiment.master_seed, experiment.seeds, used_seeds)

        def row(name: str, settings: Settings, search: str | None = None) -> PlannedRow:
            own = self._runs_of(name, settings, seeds)
            for run in own:
                runs.setdefault(run.key, run)
            keys = [run.key for run in own]
            return PlannedRow(name=name, settings=settings, seeds=seeds, keys=keys, search=search)

        rows = [
            row(experiment.searches[search].winner_row(best.settings), best.final_settings, search)
            for search, best in winners.items()
        ]
        rows += [row(name, settings) for name, settings in experiment.rows.items()]
        controls = [row(name, settings) for name, settings in experiment.controls.items()]
        from_labels = self._from_labels if rows and not experiment.is_single_run else {}
        outline = Outline(rows=rows, controls=controls, is_searching=is_searching, **from_labels)
        return outline, list(runs.values())

    def _runs_of(self, row: str, settings: Settings, seeds: list[int]) -> list[Run]:
        settings = _with_defaults(settings)  # A winner's settings are as its trial stored them.
        code = plugins.version(plugins.sources(settings[path] for path in CLASS_PATHS))
        alone = self._experiment.is_single_run
        role: Role = "single" if alone else "seed"
        parent = None if alone else f"row-{_identity(settings | {'seed': None}, code)}"
        runs = []
        for seed in seeds:
            own = settings | {"seed": seed}
            identity = _identity(own, code)
            key = self._keys.get(identity, f"run-{identity}")
            name = row if alone else f"{row}, seed {seed}"
            runs.append(Run(key, name, own, "at_end", parent, role=role, row=row, code=code))
        return runs

    @functools.cached_property
    def _from_labels(self) -> dict[str, Any]:
        """The outline's fields that need test labels, which stay unread while trials are drawn."""
        dataset = self._plan.example.train.view(self._plan.dataset)
        splits = ("train", "test") if is_scorable(dataset, "test") else ()
        truth = {s: answer_shares(dataset, s, dataset.split(s).labels.top()) for s in splits}
        return {"blind_controls": blind_controls(dataset), "true_answers": truth}


def weights_run(winner: Run) -> Run:
    """Return the run that makes the model of a trial which came without it."""
    key, name = f"run-{digest([winner.key], 12)}", f"{winner.name}, for its weights"
    return Run(key, name, winner.settings, "never", winner.key, role="weights")


def _fresh_seeds(master: int, count: int, used: set[int]) -> list[int]:
    """Return the first `count` seeds after `master` that are not `used`."""
    following = ((master + n) % (MAX_SEED + 1) for n in range(1, count + len(used) + 1))
    return [seed for seed in following if seed not in used][:count]


def _identity(settings: Settings, code: str | None) -> str:
    return digest([settings, code] if code else settings, 12)


def _with_defaults(settings: Settings) -> Settings:
    """Return the settings in one form: 1 as 1.0, and with whatever a later release has added."""
    try:
        return RunConfig.from_settings(settings).settings()
    except InputError:  # The code behind a row that was dropped may be gone.
        return settings


class Rescoring:
    """Decides which complete runs go to a worker again, for a new test set or lost predictions.

    That worker finds the finished model if there is one, and only scores it.
    """

    def __init__(self, plan: Plan, folder: ResultsFolder) -> None:
        self._dataset, self._folder = plan.dataset, folder
        self._looked_for: set[str] = set()
        self.settled: set[str] = set()
        """The keys of the runs that this driver has seen end, or has checked for predictions."""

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


def blind_controls(dataset: Dataset) -> list[Row]:
    """Return the rows of the two controls that need no model."""
    return [
        scored(CONTROLS[method].name, method, [metrics])
        for method, metrics in table_control_metrics(dataset).items()
    ]
