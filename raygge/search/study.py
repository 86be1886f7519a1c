"""One search, as an Optuna study that draws trials and judges their progress.

Every start reads the study afresh, so resuming and extending are the same thing: go on with the
trials that have not ended, and ask for more until there are enough.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import optuna
from optuna.trial import TrialState

from raygge.data.splits import Metric
from raygge.files import digest
from raygge.results.experiment import Experiment
from raygge.results.run import InferenceSearch, Run, State, sign
from raygge.results.studies import OPTUNA_STATES, Studies
from raygge.search.sampler import FreshSampler
from raygge.search.space import Params, Space
from raygge.training.config import RunConfig

_REDUCTION = 3
"""Each pruner that has rungs lets one in this many trials pass."""


class Searcher:
    """Draws and judges the trials of one search for the scheduler. It saves no run itself."""

    def __init__(
        self,
        studies: Studies,
        experiment: Experiment,
        name: str,
        space: Space,
        runs: Mapping[str, Run],
    ) -> None:
        """Open the study called `name`. `runs` always holds the newest version of each run."""
        self._studies, self._experiment, self._runs = studies, experiment, runs
        self._name, self._space = name, space
        objectives, pruner = experiment.objectives, pruner_of(experiment, space)
        self.sampler = FreshSampler(space, space.config({}).seed)
        self._study = optuna.create_study(
            storage=studies.storage,
            study_name=name,
            sampler=self.sampler,
            pruner=_optuna_pruner(pruner, space),
            directions=["maximize" if sign(name) > 0 else "minimize" for name in objectives],
            load_if_exists=True,
        )
        self.asha = Asha(objectives[0], space.search.grace_epochs) if pruner == "asha" else None
        self._live: dict[int, optuna.Trial] = {}

        by_number = {run.number: run for run in self.trials}
        for run in by_number.values():
            self.sampler.remember(RunConfig.from_settings(run.settings).settings())
        found = [t for t in self._study.get_trials(False) if t.state != TrialState.WAITING]
        still_open = [trial.number for trial in found if trial.state == TrialState.RUNNING]
        # A driver may die after it asks and before it saves, or after it saves and before it tells.
        self._unsaved = [number for number in still_open if number not in by_number]
        self.count = len(found) - len(self._unsaved)
        """How many trials have been handed out."""
        for number in still_open:
            if number in by_number and by_number[number].has_ended:
                self.tell(by_number[number])

    @property
    def trials(self) -> list[Run]:
        return [run for run in self._runs.values() if run.search == self._name]

    @property
    def draws_left(self) -> int:
        """The most trials that `ask` may still give."""
        room = self._experiment.trials - self.count
        if self._unsaved:
            return max(room, len(self._unsaved))
        return 0 if room <= 0 or self.sampler.exhausted() else room

    def ask(self) -> Run:
        """Draw the next trial's settings."""
        live = self._trial(self._unsaved.pop(0)) if self._unsaved else self._study.ask()
        self._live[live.number] = live
        self.count += 1
        params = self._space.draw(lambda path, found: found.suggest(live, path))
        run = new_trial(self._experiment, self._name, self._space, live.number, params)
        self.sampler.remember(run.settings)
        return run

    def adopt(self, earlier: Run) -> Run | None:
        """Add a trial that ended in another search, unless this one has its settings already."""
        if self.sampler.has_seen(earlier.settings):
            return None
        number = len(self._study.get_trials(False))
        kept = ("state", "history", "metrics", "error", "chosen", "training_code", "source")
        outcome = {name: getattr(earlier, name) for name in kept}
        new = new_trial(self._experiment, self._name, self._space, number, earlier.params)
        run, ranges = replace(new, **outcome), self._space.ranges
        trial = optuna.create_trial(
            state=OPTUNA_STATES[run.state],
            values=self._values(run),
            params={path: ranges[path].encode(value) for path, value in run.params.items()},
            distributions={path: ranges[path].distribution() for path in run.params},
            intermediate_values=self._curve(run),
            constraints=self._constraints(run),
            user_attrs={"run": run.to_record()},
        )
        self._study.add_trial(trial)  # This is one write, so the trial is there whole or absent.
        self.sampler.remember(run.settings)
        self.count += 1
        return run

    def report(self, run: Run) -> None:
        """Give Optuna the epochs that it lacks."""
        trial_id = self._studies.trial_id(self._name, run.number)
        known = self._studies.storage.get_trial(trial_id).last_step or 0
        for step, value in self._curve(run).items():
            if step > known:
                self._trial(run.number).report(value, step)

    def judge(self, run: Run) -> State:
        """Return the state that a trial has earned with the epoch that was just reported."""
        if self.asha:
            trials = [run if other.key == run.key else other for other in self.trials]
            return "paused" if run.key in self.asha.held(trials) else run.state
        has_one_objective = len(self._experiment.objectives) == 1
        if has_one_objective and self._trial(run.number).should_prune():
            return "pruned"
        return run.state

    def held(self) -> set[str]:
        """Return the keys of the trials that must wait at a rung."""
        return self.asha.held(self.trials) if self.asha else set()

    def has_held_a_choice(self, trials: Sequence[Run]) -> bool:
        """Return whether this is a grid that gave all of these trials one of several choices."""
        if self._space.search.sampler != "grid":
            return False
        for path, found in self._space.ranges.items():
            tried = {repr(run.params.get(path)) for run in trials if run.search == self._name}
            if len(tried) == 1 and len(found.values or ()) > 1:
                return True
        return False

    def tell(self, run: Run) -> None:
        """Give Optuna the outcome of a trial that has ended."""
        for name, value in self._constraints(run).items():
            live = self._trial(run.number)
            if name not in live.constraints:
                live.set_constraint(name, value)
        state = OPTUNA_STATES[run.state]
        self._study.tell(run.number, self._values(run), state, skip_if_finished=True)
        self._live.pop(run.number, None)

    def _values(self, run: Run) -> list[float] | None:
        if run.state != "complete":
            return None
        return [run.metrics[name] for name in self._experiment.objectives]

    def _constraints(self, run: Run) -> dict[str, float]:
        judged = self._experiment.rule.requirements if run.state == "complete" else ()
        return {str(requirement): requirement.shortfall(run.metrics) for requirement in judged}

    def _curve(self, run: Run) -> dict[int, float]:
        """Return the objective by epoch. Optuna follows only a single one."""
        name, *others = self._experiment.objectives
        if others:
            return {}
        scores = (epoch["metrics"].get(name) for epoch in run.history)
        return {step: value for step, value in enumerate(scores, 1) if value is not None}

    def _trial(self, number: int) -> optuna.Trial:
        if number not in self._live:
            self._live[number] = optuna.Trial(
                self._study, self._studies.trial_id(self._name, number)
            )
        return self._live[number]


def new_trial(
    experiment: Experiment, search: str, space: Space, number: int, params: Params
) -> Run:
    """Return the run that trains these drawn values."""
    settings = space.config(params).settings()
    metrics = [Metric.parse(name) for name in experiment.objectives]
    inference = None
    if grid := space.inference_for(settings):
        # The choice is made on validation, even where an oracle ranks its trials on test.
        name = str(metrics[0]._replace(split="val") if metrics[0].is_test else metrics[0])
        inference = InferenceSearch(grid=grid, objective=name, sign=sign(name))
        if experiment.requirements:
            inference["require"] = list(experiment.requirements)
    return Run(
        # With the hash, a study restored from an older snapshot never meets a checkpoint that has
        # this number and other settings.
        key=f"trial-{number}-{digest([search, settings])}",
        name=f"{search}, trial {number}" if len(experiment.searches) > 1 else f"trial-{number}",
        parent=experiment.searches[search].parent,
        role="trial",
        settings=settings,
        test="every_epoch" if any(metric.is_test for metric in metrics) else "never",
        inference=inference,
        search=search,
        number=number,
        params=params,
    )


def pruner_of(experiment: Experiment, space: Space) -> str:
    """Return the pruner that acts. None does if a winner needs more than the one score it sees."""
    return "none" if len(experiment.judged) > 1 else space.search.pruner


def _optuna_pruner(pruner: str, space: Space) -> optuna.pruners.BasePruner:
    """Return Optuna's form of a pruner, whose steps are counts of finished epochs."""
    search = space.search
    grace = search.grace_epochs
    if pruner == "median":
        return optuna.pruners.MedianPruner(search.startup_trials, n_warmup_steps=grace)
    if pruner == "successive_halving":
        return optuna.pruners.SuccessiveHalvingPruner(
            min_resource=grace, reduction_factor=_REDUCTION
        )
    if pruner == "hyperband":
        epochs = space.config({}).epochs
        return optuna.pruners.HyperbandPruner(
            grace, max(grace, epochs), reduction_factor=_REDUCTION
        )
    return optuna.pruners.NopPruner()


@dataclass(frozen=True)
class Asha:
    """Asynchronous successive halving with promotion (Li et al., MLSys 2020).

    A trial pauses at each rung, and goes on once it is in the best third of all that reached that
    rung. The rule reads only the trials' histories, so it has no state to store.
    """

    objective: str
    first_rung: int
    """The epochs before the first rung. Each later rung is three times as far."""

    def held(self, trials: Sequence[Run]) -> set[str]:
        """Return the keys of the trials that stand at a rung, and have not earned a promotion."""
        keys, rung = set[str](), self.first_rung
        while reached := [run for run in trials if len(run.history) >= rung]:
            ranked = sorted(reached, key=partial(self._merit, epochs=rung), reverse=True)
            keys |= {r.key for r in ranked[len(ranked) // _REDUCTION :] if len(r.history) == rung}
            rung *= _REDUCTION
        return keys

    def leader(self, paused: Sequence[Run]) -> Run:
        """Return the best trial among those that have come farthest."""
        return max(paused, key=lambda run: (len(run.history), self._merit(run, len(run.history))))

    def _merit(self, run: Run, epochs: int) -> tuple[float, int]:
        score = run.history[epochs - 1]["metrics"].get(self.objective) if epochs else None
        return -math.inf if score is None else sign(self.objective) * score, -run.number
