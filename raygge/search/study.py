"""The Optuna study, which is a search's only state.

Every start reads it afresh, so resuming and extending are the same thing: hand out the trials that
were left running, then ask for more until there are enough.
"""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import optuna
import sqlalchemy
from optuna.trial import TrialState

from raygge.data.splits import Metric
from raygge.files import digest
from raygge.results.run import InferenceSearch, Run, State
from raygge.search.objectives import sign
from raygge.search.sampler import FreshSampler
from raygge.search.space import Params, Space
from raygge.search.space_file import SearchConfig
from raygge.training.config import RunConfig

STUDY_FILE = "study.db"
_STATES: dict[State, TrialState] = {
    "running": TrialState.RUNNING,
    "complete": TrialState.COMPLETE,
    "pruned": TrialState.PRUNED,
    "failed": TrialState.FAIL,
}


@dataclass
class Trial:
    number: int
    params: Params
    run: Run


@contextlib.contextmanager
def open_storage(directory: Path) -> Iterator[optuna.storages.RDBStorage]:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    url = sqlalchemy.URL.create("sqlite", database=str(directory / STUDY_FILE))
    storage = optuna.storages.RDBStorage(
        url.render_as_string(), engine_kwargs={"connect_args": {"timeout": 60}}
    )
    try:
        yield storage
    finally:
        storage.remove_session()
        storage.engine.dispose()


def read_trials(study: optuna.Study) -> list[Trial]:
    """The trials that were handed out, in order."""
    states = {stored: state for state, stored in _STATES.items()}
    return [
        Trial(
            trial.number,
            trial.user_attrs["run"]["params"],
            Run(**trial.user_attrs["run"]["run"] | {"state": states[trial.state]}),
        )
        for trial in study.get_trials(deepcopy=False)
        if "run" in trial.user_attrs
    ]


class Search:
    """Hands out trials, records what they report, and prunes them."""

    def __init__(
        self,
        storage: optuna.storages.RDBStorage,
        name: str,
        space: Space,
        objectives: Sequence[str],
        *,
        trials: int,
        parent: str,
    ) -> None:
        """`name` sets the study apart from others in `storage`. Trials nest under `parent`."""
        self.space, self.objectives, self.target = space, objectives, trials
        self._storage, self._parent = storage, parent
        self.seed = space.config({}).seed
        self._sampler = FreshSampler(space, self.seed)
        self.study = optuna.create_study(
            storage=storage,
            study_name=name,
            sampler=self._sampler,
            pruner=_pruner(space),
            directions=["maximize" if sign(name) > 0 else "minimize" for name in objectives],
            load_if_exists=True,
        )
        self.trials = {trial.run.key: trial for trial in read_trials(self.study)}
        for trial in self.trials.values():
            self._sampler.remember(RunConfig.from_settings(trial.run.settings).settings())
        self._count = len(self.study.get_trials(deepcopy=False))
        self._waiting = [t.number for t in self.study.get_trials(False, [TrialState.RUNNING])]
        self._live: dict[str, optuna.Trial] = {}

    @property
    def runs(self) -> list[Run]:
        return [trial.run for trial in self.trials.values()]

    @property
    def has_more(self) -> bool:
        return bool(self._waiting) or (self._count < self.target and not self._sampler.exhausted())

    @property
    def done(self) -> bool:
        return not self._live and not self.has_more

    def next_run(self) -> Run | None:
        if not self.has_more:
            return None
        if self._waiting:
            study_id = self._storage.get_study_id_from_name(self.study.study_name)
            number = self._waiting.pop(0)
            live = optuna.Trial(
                self.study, self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
            )
        else:
            live = self.study.ask()
            self._count += 1
        trial = next((t for t in self.trials.values() if t.number == live.number), None)
        trial = trial or self._draw(live)
        self._live[trial.run.key] = live
        self._store(trial)
        return trial.run

    def update(self, run: Run) -> None:
        """Store `run`'s progress. This may change its state to pruned, or to failed."""
        live, trial = self._live[run.key], self.trials[run.key]
        missing = [name for name in self.objectives if name not in run.metrics]
        if run.state == "complete" and missing:
            run.state, run.error = "failed", f"the run has no value for {missing[0]}."
        if len(self.objectives) == 1 and run.history:  # Optuna prunes on a single objective only
            self._report(live, run)
            last = len(run.history) >= run.epochs
            if run.state == "running" and not last and live.should_prune():
                run.state = "pruned"
        self._store(trial)
        if run.state != "running":
            complete = run.state == "complete"
            values = [run.metrics[name] for name in self.objectives] if complete else None
            self.study.tell(live, values, _STATES[run.state])
            del self._live[run.key]

    def best(self) -> Trial | None:
        """The complete trial with the best first objective; the earliest on a tie."""
        name = self.objectives[0]
        complete = [trial for trial in self.trials.values() if trial.run.state == "complete"]
        return max(
            complete, key=lambda t: (sign(name) * t.run.metrics[name], -t.number), default=None
        )

    def pareto(self) -> list[int]:
        """The numbers of the trials that no other beats on every objective."""
        return sorted(trial.number for trial in self.study.best_trials)

    def _draw(self, live: optuna.Trial) -> Trial:
        params = self.space.draw(lambda path, found: found.suggest(live, path))
        settings = self.space.config(params).settings()
        self._sampler.remember(settings)
        oracle = any(Metric.parse(name).is_test for name in self.objectives)
        run = Run(
            # With the hash, a study restored from an older snapshot never meets a checkpoint that
            # has this number and other settings.
            key=f"trial-{live.number}-{digest([self.study.study_name, settings])}",
            name=f"trial-{live.number}",
            settings=settings,
            test="every_epoch" if oracle else "never",
            parent=self._parent,
        )
        if grid := self.space.inference_for(settings):
            # On validation, even where an oracle's trials are ranked on the test split.
            metric = Metric.parse(self.objectives[0])
            name = str(metric._replace(split="val") if metric.is_test else metric)
            run.inference = InferenceSearch(grid=grid, objective=name, sign=sign(name))
        trial = self.trials[run.key] = Trial(live.number, params, run)
        return trial

    def _report(self, live: optuna.Trial, run: Run) -> None:
        stored = live.user_attrs.get("run", {}).get("run", {}).get("history", [])
        for epoch, record in list(enumerate(run.history, start=1))[len(stored) :]:
            if (value := record["metrics"].get(self.objectives[0])) is not None:
                live.report(value, epoch)

    def _store(self, trial: Trial) -> None:
        record = {"params": trial.params, "run": dataclasses.asdict(trial.run)}
        self._live[trial.run.key].set_user_attr("run", record)


def _pruner(space: Space) -> optuna.pruners.BasePruner:
    """Steps are counts of finished epochs."""
    search: SearchConfig = space.search
    grace = search.grace_epochs
    if search.pruner == "median":
        return optuna.pruners.MedianPruner(search.startup_trials, n_warmup_steps=grace)
    if search.pruner == "successive_halving":
        return optuna.pruners.SuccessiveHalvingPruner(min_resource=grace, reduction_factor=3)
    if search.pruner == "hyperband":
        epochs = space.config({}).epochs
        return optuna.pruners.HyperbandPruner(grace, max(grace, epochs), reduction_factor=3)
    return optuna.pruners.NopPruner()
