"""One search, as an Optuna study that draws trials and judges their progress.

Every start reads the study afresh, so resuming and extending are the same thing: go on with the
trials that have not ended, and ask for more until there are enough.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import optuna
from optuna.trial import TrialState

from raygge.data.splits import Metric
from raygge.files import digest
from raygge.results.ranking import Requirement
from raygge.results.run import InferenceSearch, Run, sign
from raygge.results.studies import OPTUNA_STATES, Studies
from raygge.search.asha import Asha
from raygge.search.sampler import FreshSampler
from raygge.search.space import Params, Space
from raygge.training.config import RunConfig


class Search:
    """The scheduler's adviser on one space. It keeps no run of its own, and saves none."""

    def __init__(
        self,
        studies: Studies,
        name: str,
        space: Space,
        objectives: Sequence[str],
        *,
        requirements: Sequence[Requirement],
        trials: int,
        begun: Iterable[Run],
    ) -> None:
        """Open the study called `name`, which is to reach `trials` and has `begun` these."""
        self._studies, self._name, self._space = studies, name, space
        self._objectives, self._requirements, self._wanted = objectives, requirements, trials
        pruner = pruner_of(space, objectives, requirements)
        self._sampler = FreshSampler(space, space.config({}).seed)
        self.study = optuna.create_study(
            storage=studies.storage,
            study_name=name,
            sampler=self._sampler,
            pruner=_optunas(pruner, space),
            directions=["maximize" if sign(name) > 0 else "minimize" for name in objectives],
            load_if_exists=True,
        )
        self.asha = Asha(objectives[0], space.search.grace_epochs) if pruner == "asha" else None
        self._live: dict[int, optuna.Trial] = {}

        by_number = {run.number: run for run in begun}
        for run in by_number.values():
            self._sampler.remember(RunConfig.from_settings(run.settings).settings())
        found = [t for t in self.study.get_trials(False) if t.state != TrialState.WAITING]
        still_open = [trial.number for trial in found if trial.state == TrialState.RUNNING]
        # A driver may die after it asks and before it saves, or after it saves and before it tells.
        self._unsaved = [number for number in still_open if number not in by_number]
        self.count = len(found) - len(self._unsaved)
        """How many trials have been handed out."""
        for number in still_open:
            if number in by_number and by_number[number].has_ended:
                self.tell(by_number[number])

    @property
    def has_more(self) -> bool:
        """Whether `ask` can give another trial."""
        has_room = self.count < self._wanted and not self._sampler.exhausted()
        return bool(self._unsaved) or has_room

    @property
    def draws_left(self) -> int:
        """The most trials that `ask` may still give."""
        return max(self._wanted - self.count, len(self._unsaved)) if self.has_more else 0

    @property
    def untried(self) -> int:
        """How many of the space's enqueued settings no trial has."""
        return self._sampler.untried()

    def ask(self) -> Run:
        """Draw the next trial's settings."""
        live = self._trial(self._unsaved.pop(0)) if self._unsaved else self.study.ask()
        self._live[live.number] = live
        self.count += 1
        params = self._space.draw(lambda path, found: found.suggest(live, path))
        run = self._new(live.number, params)
        self._sampler.remember(run.settings)
        return run

    def adopt(self, earlier: Run, placed: Callable[[Run], Run]) -> Run | None:
        """Add a trial that ended in another search, unless this one has its settings already.

        `placed` gives a trial its name and its parent.
        """
        if self._sampler.has_seen(earlier.settings):
            return None
        number = len(self.study.get_trials(False))
        kept = ("state", "history", "metrics", "error", "chosen", "training_code", "source")
        outcome = {name: getattr(earlier, name) for name in kept}
        run = replace(placed(self._new(number, earlier.params)), **outcome)
        ranges, is_complete = self._space.ranges, run.state == "complete"
        trial = optuna.create_trial(
            state=OPTUNA_STATES[run.state],
            values=[run.metrics[name] for name in self._objectives] if is_complete else None,
            params={path: ranges[path].encode(value) for path, value in run.params.items()},
            distributions={path: ranges[path].distribution() for path in run.params},
            intermediate_values=self._curve(run),
            constraints=self._constraints(run),
            user_attrs={"run": run.to_record()},
        )
        self.study.add_trial(trial)  # This is one write, so the trial is there whole or absent.
        self._sampler.remember(run.settings)
        self.count += 1
        return run

    def report(self, run: Run) -> None:
        """Give Optuna the epochs that it lacks."""
        trial_id = self._studies.trial_id(self._name, run.number)
        known = self._studies.storage.get_trial(trial_id).last_step or 0
        for step, value in self._curve(run).items():
            if step > known:
                self._trial(run.number).report(value, step)

    def should_prune(self, run: Run) -> bool:
        return len(self._objectives) == 1 and self._trial(run.number).should_prune()

    def tell(self, run: Run) -> None:
        """Give Optuna the outcome of a trial that has ended."""
        for name, value in self._constraints(run).items():
            if name not in (live := self._trial(run.number)).constraints:
                live.set_constraint(name, value)
        values = [run.metrics[n] for n in self._objectives] if run.state == "complete" else None
        self.study.tell(run.number, values, OPTUNA_STATES[run.state], skip_if_finished=True)
        self._live.pop(run.number, None)

    def _new(self, number: int, params: Params) -> Run:
        judged_by = self._objectives, self._requirements
        return new_trial(self._name, number, self._space, params, *judged_by)

    def _curve(self, run: Run) -> dict[int, float]:
        """Return the objective by epoch. Optuna follows only a single one."""
        name, *others = self._objectives
        scores = (epoch["metrics"].get(name) for epoch in ([] if others else run.history))
        return {step: value for step, value in enumerate(scores, 1) if value is not None}

    def _constraints(self, run: Run) -> dict[str, float]:
        judged = self._requirements if run.state == "complete" else ()
        return {str(requirement): requirement.shortfall(run.metrics) for requirement in judged}

    def _trial(self, number: int) -> optuna.Trial:
        if number not in self._live:
            self._live[number] = optuna.Trial(
                self.study, self._studies.trial_id(self._name, number)
            )
        return self._live[number]


def new_trial(
    search: str,
    number: int,
    space: Space,
    params: Params,
    objectives: Sequence[str],
    requirements: Sequence[Requirement],
) -> Run:
    """Return the run that trains these drawn values."""
    settings = space.config(params).settings()
    metrics = [Metric.parse(name) for name in objectives]
    inference = None
    if grid := space.inference_for(settings):
        # The choice is made on validation, even where an oracle ranks its trials on test.
        name = str(metrics[0]._replace(split="val") if metrics[0].is_test else metrics[0])
        inference = InferenceSearch(grid=grid, objective=name, sign=sign(name))
        if requirements:
            inference["require"] = [*map(str, requirements)]
    return Run(
        # With the hash, a study restored from an older snapshot never meets a checkpoint that has
        # this number and other settings.
        key=f"trial-{number}-{digest([search, settings])}",
        name=f"trial-{number}",
        role="trial",
        settings=settings,
        test="every_epoch" if any(metric.is_test for metric in metrics) else "never",
        inference=inference,
        search=search,
        number=number,
        params=params,
    )


def pruner_of(space: Space, objectives: Sequence[str], requirements: Sequence[Requirement]) -> str:
    """Return the pruner that acts. Any sees one score, and could stop a winner by another."""
    return "none" if len(objectives) > 1 or requirements else space.search.pruner


def _optunas(pruner: str, space: Space) -> optuna.pruners.BasePruner:
    """Return Optuna's form of a pruner, whose steps are counts of finished epochs."""
    search = space.search
    grace = search.grace_epochs
    if pruner == "median":
        return optuna.pruners.MedianPruner(search.startup_trials, n_warmup_steps=grace)
    if pruner == "successive_halving":
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=grace, reduction_factor=3)
    if pruner == "hyperband":
        epochs = space.config({}).epochs
        return optuna.pruners.HyperbandPruner(grace, max(grace, epochs), reduction_factor=3)
    return optuna.pruners.NopPruner()
