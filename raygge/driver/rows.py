"""Plans the rows of an experiment's table, as runs on shared seeds.

The same settings, seed and code always give the same run, under any row's name. So only what is
missing is ever trained.
"""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from raygge import plugins
from raygge.analysis.controls import blind_controls
from raygge.config import CLASS_PATHS, Settings
from raygge.errors import InputError
from raygge.experiments.experiment import Experiment
from raygge.files import digest
from raygge.results.outline import Outline, PlannedRow
from raygge.results.ranking import REPEATS
from raygge.results.run import Run
from raygge.training.config import MAX_SEED, RunConfig
from raygge.training.diagnostics import answer_shares
from raygge.training.evaluation import is_scorable

_FINALIST_SEEDS = 1000
"""The finalists' seeds start this far after the master seed, so the table's stay the same."""


class RowPlanner:
    def __init__(self, experiment: Experiment, begun: Iterable[Run]) -> None:
        self._experiment = experiment
        # A run that an earlier release stored may have another key than its settings give today.
        self._keys = {
            _identity(_with_defaults(run.settings), run.code): run.key
            for run in begun
            if not run.search and not run.is_repeat
        }

    def outline(self, is_searching: bool) -> Outline:
        """Return the outline of a table that has no rows yet."""
        experiment = self._experiment
        return Outline(
            rows=[],
            objectives=list(experiment.objectives),
            searches=list(experiment.searches),
            is_searching=is_searching,
            reference=experiment.reference,
            baseline=experiment.baseline,
            published_source=experiment.published_source,
            remarks=list(experiment.remarks),
            selection=experiment.selection,
            dev_from_test=experiment.example.train.dev_from_test,
            trials=experiment.trials,
            finalists=experiment.finalists,
            time_budget=experiment.steering.time_budget,
        )

    def repeats(self, finalist: Run, used_seeds: set[int]) -> list[Run]:
        """Return the runs that repeat a finalist on further seeds, and are never tested."""
        seeds = fresh_seeds(self._experiment.master_seed + _FINALIST_SEEDS, REPEATS, used_seeds)
        return [
            Run(
                key=f"run-{digest([finalist.key, seed], 12)}",
                name=f"{finalist.name}, seed {seed}",
                settings=_with_defaults(finalist.final_settings) | {"seed": seed},
                test="never",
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
            seeds = [experiment.example.seed]
        else:
            seeds = fresh_seeds(experiment.master_seed, experiment.seeds, used_seeds)

        def row(name: str, settings: Settings, search: str | None = None) -> PlannedRow:
            own = self._runs_of(name, settings, seeds)
            for run in own:
                runs.setdefault(run.key, run)
            keys, published = [run.key for run in own], experiment.published.get(name)
            return PlannedRow(name, settings, seeds, keys, search, published)

        rows = [
            row(experiment.winner_row(search, best.settings), best.final_settings, search)
            for search, best in winners.items()
        ]
        rows += [row(name, config.settings()) for name, config in experiment.rows.items()]
        controls = [row(name, config.settings()) for name, config in experiment.controls.items()]
        from_labels = self._from_labels if rows and not experiment.is_single_run else {}
        outline = replace(self.outline(is_searching), rows=rows, controls=controls, **from_labels)
        return outline, list(runs.values())

    def _runs_of(self, row: str, settings: Settings, seeds: list[int]) -> list[Run]:
        settings = _with_defaults(settings)  # A winner's settings are as its trial stored them.
        sources = plugins.sources(settings[path] for path in CLASS_PATHS)
        code, runs = digest(sources, 12) if sources else None, []
        alone = self._experiment.is_single_run
        parent = None if alone else f"row-{_identity(settings | {'seed': None}, code)}"
        for seed in seeds:
            identity = _identity(own := settings | {"seed": seed}, code)
            key = self._keys.get(identity, f"run-{identity}")
            name = row if alone else f"{row}, seed {seed}"
            runs.append(Run(key, name, own, "at_end", parent, row=row, code=code))
        return runs

    @functools.cached_property
    def _from_labels(self) -> dict[str, Any]:
        """This reads the test labels, so it is needed only once no trial is left to draw."""
        dataset = self._experiment.example.train.view(self._experiment.dataset)
        splits = ("train", "test") if is_scorable(dataset, "test") else ()
        truth = {s: answer_shares(dataset, s, dataset.split(s).labels.top()) for s in splits}
        return {"blind_controls": blind_controls(dataset), "true_answers": truth}


def fresh_seeds(master: int, count: int, used: set[int]) -> list[int]:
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
