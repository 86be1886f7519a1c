"""Decides which run starts next, and whether a running one continues, pauses or stops."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MappingProxyType

from raygge.driver.callback import Callback
from raygge.driver.rows import RowPlanner
from raygge.driver.run_results import (
    Completed,
    Decision,
    Failed,
    Progress,
    RunResult,
    StorageFailed,
    WorkerLost,
    WorkerUnfit,
)
from raygge.errors import RESUME_ADVICE, DatasetError, RunError
from raygge.experiments.experiment import Experiment
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run, best_trial, search_key
from raygge.search.study import Search
from raygge.training.checkpoint import is_intact
from raygge.training.config import RunConfig
from raygge.training.diagnostics import fingerprints_of_test_sets

ATTEMPTS = 5
"""A run gets this many attempts with no new epoch between them."""
_TABLE = "the table"
"""This stands in place of a run's key for the driver's own reading of the dataset."""


class Scheduler:
    """The only writer of runs. An executor calls `suggest`, `on_result` and `on_step`.

    Each change is saved in the folder before anything else hears of it, and a new scheduler reads
    all that it needs from there. So a driver may die at any moment, and the same command resumes.
    """

    def __init__(
        self,
        experiment: Experiment,
        folder: ResultsFolder,
        say: Callable[[str], None],
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.experiment, self.say = experiment, say
        self._folder, self._clock = folder, clock
        self._callbacks: Sequence[Callback] = ()
        self._runs = {run.key: run for run in folder.runs()}
        self.runs = MappingProxyType(self._runs)
        """Every run that has begun or is queued, by key."""
        self._open = [run.key for run in self._runs.values() if run.search and not run.has_ended]
        """The keys of the runs that are wanted and have not ended, in the order of their turns."""
        self._faults: Counter[str] = Counter()
        self._retry_at = 0.0
        self._lengths: dict[str, int] = {}
        self._settled: set[str] = set()
        """The keys of the complete runs whose predictions need no more thought at this start."""
        for run in list(self._runs.values()):
            if run.state in ("running", "queued"):  # Its driver has stopped.
                self._save(replace(run, state="paused"))
        self._searches = {
            name: Search(
                folder.studies,
                name,
                space,
                experiment.objectives,
                trials=experiment.trials,
                begun=self._trials(name),
            )
            for name, space in experiment.searches.items()
        }
        self._planner = RowPlanner(experiment, self._runs.values())
        self._planned_for: object = None
        self._settle()

    @property
    def is_finished(self) -> bool:
        return not (self._open or self._has_more_trials or self._faults[_TABLE])

    @property
    def _has_more_trials(self) -> bool:
        return any(search.has_more for search in self._searches.values())

    def start(self, callbacks: Sequence[Callback]) -> None:
        """Tell the callbacks of the runs so far, and of each change from now on."""
        for callback in callbacks:
            callback.on_experiment_start(self.experiment, self.runs)
        self._callbacks = callbacks

    def suggest(self) -> Run | None:
        """Return a run to start, or None if there is none for now."""
        if self._clock() < self._retry_at:  # A new run would meet the same failing storage.
            return None
        if self._faults[_TABLE]:
            self._settle()
        ready = self._ready()
        searching = [name for name, search in self._searches.items() if search.has_more]
        if ready:
            run = ready[0]
        elif searching:
            # Searches take turns, so that an interrupted comparison has been fair so far.
            run = self._ask(min(searching, key=lambda name: self._searches[name].count))
        else:
            return None
        self._save(run := replace(run, state="running"))
        self._settle()
        return run

    def on_result(self, key: str, result: RunResult) -> Decision:
        """Record what a running run's worker has sent, and return what the worker should do."""
        before = run = self._runs[key]
        if isinstance(result, Progress | Completed) and len(result.history) > len(run.history):
            # A run that fell back to an older checkpoint repeats epochs. Each is recorded once.
            run = replace(run, history=run.history + result.history[len(run.history) :])
            del self._faults[key]
            if run.search:
                self._searches[run.search].report(run)
        match result:
            case Progress():
                run = self._judged(run, is_new_epoch=run is not before)
            case Completed():
                run = self._completed(run, result)
            case Failed():
                run = replace(run, state="failed", error=result.error)
            case WorkerLost():
                run = self._after_lost_worker(run, result)
            case WorkerUnfit():
                raise RunError(f"{result.cause} {RESUME_ADVICE}")
            case StorageFailed():
                self._retry_later(key, result)
                run = replace(run, state="queued")
        if run.state == "failed" and self._lacks_only_predictions(run):
            cause = (run.error or "").partition("\n")[0]
            self.say(f"Warning: {run.name} keeps its scores, but has no predictions: {cause}")
            run = replace(run, state="complete", error=None)
        self._save(run)
        if run.state == "running":
            return Decision.CONTINUE
        self._settle()
        return Decision.PAUSE if run.state == "paused" else Decision.STOP

    def on_step(self) -> None:
        """Let time pass. An executor calls this often, and lets any error stop it."""
        for callback in self._callbacks:
            callback.on_step()

    def _save(self, run: Run) -> None:
        self._folder.save(run)
        self._runs[run.key] = run
        if run.has_ended:
            self._open.remove(run.key)
            self._settled.add(run.key)
            if run.search:
                self._searches[run.search].tell(run)
        for callback in self._callbacks:
            callback.on_run_update(run)

    def _trials(self, search: str) -> list[Run]:
        return [run for run in self._runs.values() if run.search == search]

    def _ask(self, search: str) -> Run:
        run = self._searches[search].ask()
        name = f"{search}, trial {run.number}" if len(self._searches) > 1 else run.name
        self._open.append(run.key)
        return replace(run, name=name, parent=search_key(self.experiment.kind, search))

    def _ready(self) -> list[Run]:
        """Return the runs that could start now. A paused trial may have to wait at its rung."""
        searches = self._searches.items()
        held = {key for name, s in searches if s.asha for key in s.asha.held(self._trials(name))}
        return [
            run
            for run in (self._runs[key] for key in self._open)
            if run.state == "queued"
            or (run.state == "paused" and (run.key not in held or self._has_trained(run)))
        ]

    def _has_trained(self, run: Run) -> bool:
        """Return whether a run has had its last epoch, so that only scoring is left."""
        if run.key not in self._lengths:
            self._lengths[run.key] = RunConfig.from_settings(run.settings).epochs
        return len(run.history) >= self._lengths[run.key]

    def _judged(self, run: Run, is_new_epoch: bool) -> Run:
        """Return the run, pruned or paused if its search has seen enough of it."""
        if not run.search or not is_new_epoch or self._has_trained(run):
            return run
        search = self._searches[run.search]
        if search.asha:
            trials = [run if other.key == run.key else other for other in self._trials(run.search)]
            return replace(run, state="paused") if run.key in search.asha.held(trials) else run
        return replace(run, state="pruned") if search.should_prune(run) else run

    def _completed(self, run: Run, result: Completed) -> Run:
        wanted = self.experiment.objectives if run.search else ()
        if missing := [name for name in wanted if name not in result.metrics]:
            return replace(run, state="failed", error=f"the run has no value for {missing[0]}.")
        diagnostics = result.diagnostics
        if self._lacks_only_predictions(run) and "predictions" in diagnostics:
            # The table stays as it was, although an earlier release may have worked it out.
            diagnostics = run.diagnostics | {"predictions": diagnostics["predictions"]}
            return replace(run, state="complete", diagnostics=diagnostics)
        scores = replace(run, metrics=result.metrics, diagnostics=diagnostics)
        return replace(scores, state="complete", chosen=result.chosen)

    def _after_lost_worker(self, run: Run, result: WorkerLost) -> Run:
        self._faults[run.key] += not result.was_preempted
        if self._faults[run.key] >= ATTEMPTS:
            error = (
                f"its worker died {ATTEMPTS} times in the same epoch, perhaps killed for running "
                f"out of memory. The last cause: {result.cause}"
            )
            return replace(run, state="failed", error=error)
        self.say(f"{run.key} lost a worker, and goes on from its last epoch.")
        return replace(run, state="queued")

    def _retry_later(self, key: str, result: StorageFailed) -> None:
        """Start nothing for a while, or raise `RunError` if that cannot help or has not."""
        self._faults[key] += 1
        cause = result.cause.rstrip(".")
        if not result.is_retryable or self._faults[key] >= ATTEMPTS:
            raise RunError(f"{key} cannot go on: {cause}. {RESUME_ADVICE}")
        self.say(f"{key} met a storage error, and will retry: {cause}")
        self._retry_at = max(self._retry_at, self._clock() + 2 ** self._faults[key])

    def _settle(self) -> None:
        """End the searches that can go no further, and queue the rows that are now known."""
        for name, search in self._searches.items():
            if search.asha and not search.has_more:
                self._end_paused_trials(name)
        if self._has_more_trials:
            self._plan_rows(None)
            return
        objectives = self.experiment.objectives
        if self._faults[_TABLE] and self._clock() < self._retry_at:
            return
        leaders = {name: best_trial(self._trials(name), objectives[0]) for name in self._searches}
        busy = {self._runs[key].search for key in self._open}
        # Fixed rows do not wait for the winners, so they fill the slots that the last trials leave.
        has_rows = self.experiment.seeds > 0 and (not leaders or any(leaders.values()))
        winners = {name: best for name, best in leaders.items() if best and name not in busy}
        try:
            self._plan_rows(winners if has_rows else None)
            del self._faults[_TABLE]
        except DatasetError as error:  # The controls are scored here, on the driver.
            self._retry_later(_TABLE, StorageFailed.of(error))

    def _end_paused_trials(self, search: str) -> None:
        """Once no paused trial can earn a promotion, prune them all, unless none has completed."""
        trials, asha = self._trials(search), self._searches[search].asha
        paused = [run for run in trials if not run.has_ended]
        is_stuck = {run.state for run in paused} == {"paused"}
        if not asha or not is_stuck or any(run.search == search for run in self._ready()):
            return
        if any(run.state == "complete" for run in trials):
            for run in paused:
                self._save(replace(run, state="pruned"))
        else:
            self._save(replace(asha.leader(paused), state="queued"))

    def _plan_rows(self, winners: dict[str, Run] | None) -> None:
        """Queue the table's runs and save its outline. Without `winners` it has no rows yet."""
        unfinished = {self._runs[key].search for key in self._open}
        is_searching = any(s.has_more or name in unfinished for name, s in self._searches.items())
        if self._planned_for == (situation := (is_searching, winners and [*winners])):
            return
        outline, wanted = self._planner.outline(is_searching), list[Run]()
        if winners is not None:
            used = {run.settings["seed"] for run in self._runs.values() if run.search}
            outline, wanted = self._planner.plan(winners, used, is_searching)
        for run in (self._runs.get(new.key, new) for new in wanted):
            if run.key not in self._open and self._needs_a_worker(run):
                self._runs[run.key] = replace(run, state="queued", error=None)
                self._open.append(run.key)
        for run in [] if is_searching else list(self._runs.values()):
            if run.state == "paused" and run.key not in self._open:
                self._save(replace(run, state="abandoned"))
        if not self.experiment.is_single_run:
            self._folder.save_outline(outline)
        self._planned_for = situation

    def _needs_a_worker(self, run: Run) -> bool:
        if run.state == "failed":  # Whoever repeats `train` may have found more memory.
            return self.experiment.is_single_run
        if run.state != "complete":
            return True
        # The worker of a complete run finds the finished model if there is one, and only scores it.
        return not self._is_up_to_date(run) or self._can_get_predictions(run)

    def _is_up_to_date(self, run: Run) -> bool:
        """Return whether the scores of a run that has been complete still stand."""
        test_sets = fingerprints_of_test_sets(self.experiment.dataset)
        is_lost = self.experiment.is_single_run and not is_intact(self._folder.model)
        return not is_lost and run.diagnostics.get("test_sets", {}) == test_sets

    def _can_get_predictions(self, run: Run) -> bool:
        """Return whether a complete run lacks its predictions, and has the model to make them."""
        if not run.is_tested or run.key in self._settled:
            return False
        self._settled.add(run.key)
        if self._folder.predictions(run):
            return False
        if self.experiment.is_single_run:  # Its model is at the top of the folder.
            return True
        model = self._folder.final_checkpoint(run.key)
        return is_intact(model.path) if model.path else model.size() is not None

    def _lacks_only_predictions(self, run: Run) -> bool:
        """Return whether a run that is with a worker was complete in every other way."""
        return run.is_tested and self._is_up_to_date(run)
