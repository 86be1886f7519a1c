"""An experiment with its dataset open, from which runs can be drawn."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property

from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.files import digest
from raygge.results.experiment import Experiment
from raygge.results.ranking import REPEATS
from raygge.results.run import Run
from raygge.search.space import Space
from raygge.training.config import RunConfig


class Plan:
    """New work and stored work get their plan alike, inside `plugins.provided` for their code."""

    def __init__(self, experiment: Experiment, dataset: Dataset, info: DataInfo) -> None:
        self.experiment, self.dataset = experiment, dataset
        self.spaces = {
            name: Space.from_record(search, experiment.presets, info)
            for name, search in experiment.searches.items()
        }
        fixed = [*experiment.rows.values(), *experiment.controls.values()]
        configs = [RunConfig.from_settings(settings) for settings in fixed if experiment.seeds]
        self._rows = {_without_seed(config.settings()): config for config in configs}

    @cached_property
    def example(self) -> RunConfig:
        """A typical run: the first trial of the last search, or else the first row."""
        if self.spaces:
            return list(self.spaces.values())[-1].first_trial()
        return next(iter(self._rows.values()))

    def workload(self, begun: Sequence[Run] = ()) -> list[tuple[RunConfig, int]]:
        """Return a typical run of each search and of each row, with the most runs it has left."""
        experiment, found = self.experiment, []
        ended = {run.key: run for run in begun if run.has_ended}
        seeds = Counter(_without_seed(run.settings) for run in ended.values() if run.is_in_a_row)
        for name, space in self.spaces.items():
            trials = {run.key for run in ended.values() if run.search == name}
            repeats, retrained = REPEATS * self.finalists, experiment.seeds
            if len(trials) >= experiment.trials and (winner := experiment.rule.winner(name, ended)):
                repeats -= sum(run.parent in trials for run in ended.values())
                retrained -= seeds[_without_seed(winner.final_settings)]
            left = (experiment.trials - len(trials), repeats, retrained)
            found.append((space.first_trial(), sum(max(0, count) for count in left)))
        rows = self._rows.items()
        return found + [(config, max(0, experiment.seeds - seeds[key])) for key, config in rows]

    @cached_property
    def most_runs(self) -> int:
        return sum(count for _, count in self.workload())

    @property
    def kept_models(self) -> int:
        """How many final models stay on disk. A winner is there twice."""
        deleted_per_search = self.experiment.trials - 2 + (REPEATS - 1) * self.finalists
        return self.most_runs - len(self.spaces) * deleted_per_search

    @property
    def finalists(self) -> int:
        """The most trials of a search that train on further seeds."""
        return self.experiment.finalists if self.experiment.finalists > 1 else 0

    def largest(self) -> list[RunConfig]:
        """Return runs among which is the one that needs the most memory."""
        extremes = (config for space in self.spaces.values() for config in space.extremes())
        return [*extremes, *self._rows.values()]


def _without_seed(settings: dict[str, object]) -> str:
    return digest(settings | {"seed": None}, 16)
