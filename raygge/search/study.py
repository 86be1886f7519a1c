"""One search, as an Optuna study that draws trials and judges their progress.

Every start reads the study afresh, so resuming and extending are the same thing: go on with the
trials that have not ended, and ask for more until there are enough.
"""

from collections.abc import Iterable, Sequence

import optuna
from optuna.trial import TrialState

from raygge.data.splits import Metric
from raygge.files import digest
from raygge.results.run import InferenceSearch, Run, sign
from raygge.results.studies import OPTUNA_STATES, Studies
from raygge.search.asha import Asha
from raygge.search.sampler import FreshSampler
from raygge.search.space import Space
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
        trials: int,
        begun: Iterable[Run],
    ) -> None:
        """Open the study called `name`, which is to reach `trials` and has `begun` these."""
        self._studies, self._name, self._space = studies, name, space
        self._objectives, self._wanted = objectives, trials
        self._sampler = FreshSampler(space, space.config({}).seed)
        self.study = optuna.create_study(
            storage=studies.storage,
            study_name=name,
            sampler=self._sampler,
            pruner=_pruner(space),
            directions=["maximize" if sign(name) > 0 else "minimize" for name in objectives],
            load_if_exists=True,
        )
        is_asha = space.search.pruner == "asha" and len(objectives) == 1
        self.asha = Asha(objectives[0], space.search.grace_epochs) if is_asha else None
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

    def ask(self) -> Run:
        """Draw the next trial's settings."""
        live = self._trial(self._unsaved.pop(0)) if self._unsaved else self.study.ask()
        self._live[live.number] = live
        self.count += 1
        params = self._space.draw(lambda path, found: found.suggest(live, path))
        settings = self._space.config(params).settings()
        self._sampler.remember(settings)
        metrics = [Metric.parse(name) for name in self._objectives]
        inference = None
        if grid := self._space.inference_for(settings):
            # The choice is made on validation, even where an oracle ranks its trials on test.
            name = str(metrics[0]._replace(split="val") if metrics[0].is_test else metrics[0])
            inference = InferenceSearch(grid=grid, objective=name, sign=sign(name))
        return Run(
            # With the hash, a study restored from an older snapshot never meets a checkpoint that
            # has this number and other settings.
            key=f"trial-{live.number}-{digest([self._name, settings])}",
            name=f"trial-{live.number}",
            settings=settings,
            test="every_epoch" if any(metric.is_test for metric in metrics) else "never",
            inference=inference,
            search=self._name,
            number=live.number,
            params=params,
        )

    def report(self, run: Run) -> None:
        """Give Optuna the epochs that it lacks. It follows a single objective only."""
        if len(self._objectives) == 1:
            live = self._trial(run.number)
            trial_id = self._studies.trial_id(self._name, run.number)
            known = self._studies.storage.get_trial(trial_id).last_step or 0
            for step, epoch in enumerate(run.history[known:], start=known + 1):
                if (value := epoch["metrics"].get(self._objectives[0])) is not None:
                    live.report(value, step)

    def should_prune(self, run: Run) -> bool:
        return len(self._objectives) == 1 and self._trial(run.number).should_prune()

    def tell(self, run: Run) -> None:
        """Give Optuna the outcome of a trial that has ended."""
        values = [run.metrics[n] for n in self._objectives] if run.state == "complete" else None
        self.study.tell(run.number, values, OPTUNA_STATES[run.state], skip_if_finished=True)
        self._live.pop(run.number, None)

    def _trial(self, number: int) -> optuna.Trial:
        if number not in self._live:
            self._live[number] = optuna.Trial(
                self.study, self._studies.trial_id(self._name, number)
            )
        return self._live[number]


def _pruner(space: Space) -> optuna.pruners.BasePruner:
    """Return the space's pruner, whose steps are counts of finished epochs."""
    search = space.search
    grace = search.grace_epochs
    if search.pruner == "median":
        return optuna.pruners.MedianPruner(search.startup_trials, n_warmup_steps=grace)
    if search.pruner == "successive_halving":
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=grace, reduction_factor=3)
    if search.pruner == "hyperband":
        epochs = space.config({}).epochs
        return optuna.pruners.HyperbandPruner(grace, max(grace, epochs), reduction_factor=3)
    return optuna.pruners.NopPruner()
