"""The one description of what a command runs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from raygge import plugins
from raygge.config import Settings
from raygge.data.dataset import Dataset
from raygge.experiments.steering import UNSTEERED, Steering
from raygge.files import digest
from raygge.results.ranking import REPEATS, Rule
from raygge.search.space import Space
from raygge.training.config import RunConfig

Kind = Literal["train", "tune", "ablate", "compare"]


@dataclass(frozen=True)
class Experiment:
    """Searches whose winners are retrained, and rows with fixed settings, all on the same seeds.

    `tune` has one search, `compare` has several and `ablate` none. `train` is a single row, which
    runs once under its own seed.
    """

    kind: Kind
    name: str
    """The name of the results folder, and of the MLflow experiment."""
    setup: dict[str, Any]
    """What makes two commands the same work. Counts and resources are no part of it."""
    dataset: Dataset
    selection: str
    """The rule that chooses among runs, in words."""
    searches: Mapping[str, Space] = field(default_factory=dict)
    """The space of each search, by the name of its Optuna study."""
    trials: int = 0
    """How many trials each search gets."""
    objectives: Sequence[str] = ()
    rows: Mapping[str, RunConfig] = field(default_factory=dict)
    controls: Mapping[str, RunConfig] = field(default_factory=dict)
    """Rows that stand below the table, and are compared with nothing."""
    seeds: int = 1
    master_seed: int = 0
    """The rows' seeds are the first after this one that no trial has used."""
    reference: str | None = None
    """The row with which the others are compared."""
    baseline: str | None = None
    """The row or control whose checkpoints give the prior curve."""
    published: Mapping[str, Mapping[str, float]] = field(default_factory=dict)
    published_source: str | None = None
    remarks: Sequence[str] = ()
    """What the report should say, such as how far the objective can be trusted."""
    code: plugins.Sources = field(default_factory=dict)
    """The user's own code, as it was at the start. Later edits do not reach this work."""
    files: Mapping[str, Path] = field(default_factory=dict)
    """The YAML file behind each search by the search's name, or an ablation's under "study"."""
    steering: Steering = UNSTEERED

    @property
    def is_single_run(self) -> bool:
        return self.kind == "train"

    @property
    def oracle(self) -> bool:
        return bool(self.setup.get("oracle"))

    @cached_property
    def rule(self) -> Rule:
        """The rule that picks each search's winner."""
        return Rule.of(self.setup, self.finalists)

    @property
    def judged(self) -> list[str]:
        """The metrics that every complete trial must have."""
        return [*self.objectives, *(found.metric for found in self.steering.requirements)]

    def winner_row(self, search: str, settings: Settings) -> str:
        """Return the name of the row that retrains a search's winner."""
        return search if self.kind == "compare" else row_name(settings, "tuned")

    @cached_property
    def workload(self) -> list[tuple[RunConfig, int]]:
        """Typical runs, each with the most that there will be of its kind."""
        fixed = [*self.rows.values(), *self.controls.values()]
        distinct = {digest(config.settings(), 16): config for config in fixed}
        each = self.trials + self.seeds + REPEATS * self.finalists
        return [
            *((first_trial(s), each) for s in self.searches.values()),
            *((config, self.seeds) for config in distinct.values()),
        ]

    @property
    def example(self) -> RunConfig:
        """A typical run: the first trial of the last search, or else the first row."""
        return self.workload[max(0, len(self.searches) - 1)][0]

    @property
    def most_runs(self) -> int:
        return sum(count for _, count in self.workload)

    @property
    def kept_models(self) -> int:
        """How many final models stay on disk. A winner is there twice."""
        spent = self.trials - 2 + (REPEATS - 1) * self.finalists
        return self.most_runs - len(self.searches) * spent

    @property
    def finalists(self) -> int:
        """The most trials of a search that train on further seeds."""
        return self.steering.finalists if self.steering.finalists > 1 else 0

    def largest(self) -> list[RunConfig]:
        """Return runs among which is the one that needs the most memory."""
        extremes = (config for space in self.searches.values() for config in space.extremes())
        return [*extremes, *self.rows.values()]


def first_trial(space: Space) -> RunConfig:
    return space.config(space.defaults()[0])


def row_name(settings: Settings, kind: str) -> str:
    return f"{settings['method.name'].rpartition(':')[2]} ({kind})"
