"""Decides which run starts next, and whether a running one continues, pauses or stops."""

import contextlib
import itertools
import logging
import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import MappingProxyType

from raygge.driver import Callback
from raygge.driver.reuse import EarlierTrial, Neighbours, copy_model
from raygge.driver.rows import Rescoring, RowPlanner, weights_run
from raygge.driver.run_results import (
    Completed,
    Decision,
    Failed,
    Paced,
    Progress,
    RunResult,
    Started,
    StorageFailed,
    WorkerLost,
    WorkerUnfit,
)
from raygge.driver.timing import Pace, TimeBudget, Watchdog
from raygge.errors import RESUME_ADVICE, DatasetError, RunError
from raygge.experiments.plan import Plan
from raygge.installation import training_code
from raygge.results.experiment import Outline
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run
from raygge.results.status import causes
from raygge.search.study import Searcher

log = logging.getLogger(__name__)

ATTEMPTS = 5
"""A run gets this many attempts with no new epoch between them."""
_LONGEST_PAUSE = 30
_ALIKE, _ALIKE_BY_CHANCE = 5, 10
"""A search stops after so many failures. It takes more where the draws may be to blame."""
_TABLE = "the table"
"""This stands in place of a run's key for the driver's own reading of the dataset."""


class Scheduler:
    """The only writer of runs. An executor calls `suggest`, `on_result` and `on_step`.

    Each change is saved in the folder before anything else hears of it, and a new scheduler reads
    all that it needs from there. So a driver may die at any moment, and a later one resumes.
    """

    def __init__(
        self,
        plan: Plan,
        folder: ResultsFolder,
        clock: Callable[[], float] = time.monotonic,
        *,
        started: float | None = None,
        earlier: Sequence[EarlierTrial] = (),
        patience: float = 0,
    ) -> None:
        """Take up the folder's work.

        Args:
            started: When the command began, by `clock`. The default is now.
            earlier: The trials of other sweeps that count as done in this one.
            patience: How many further seconds to wait for a storage that keeps failing.
        """
        self.experiment = experiment = plan.experiment
        self._folder, self._clock = folder, clock
        before = (folder.status() or {}).get("seconds") or 0
        self._origin = (clock() if started is None else started) - before
        self._callbacks: Sequence[Callback] = ()
        self._runs = {run.key: run for run in folder.runs()}
        self.runs = MappingProxyType(self._runs)
        """Every run that has begun or is queued, by key."""
        self._open = [run.key for run in self._runs.values() if run.search and not run.has_ended]
        """The keys of the runs that are wanted and have not ended, in the order of their turns."""
        self._lost_workers: Counter[str] = Counter()
        self._storage_errors: Counter[str] = Counter()
        """Both count by a run's key, since its last epoch."""
        self.patience = patience
        self._retry_at = 0.0
        self._drawn: list[str] = []
        """The keys of the trials that this driver has drawn."""
        self._rescoring = Rescoring(plan, folder)
        self.pace = Pace(plan, self.runs, clock)
        self._budget = TimeBudget(experiment, self.runs, self.pace, self.elapsed, folder)
        self._watchdog = Watchdog(self.runs, experiment.trial_timeout, clock)
        for run in list(self._runs.values()):
            if run.state in ("running", "queued"):  # Its driver has stopped.
                self._save(replace(run, state="paused"))
        self._searchers = {
            name: Searcher(folder.studies, experiment, name, space, self.runs)
            for name, space in plan.spaces.items()
        }
        for name, searcher in self._searchers.items():
            if earlier:
                self._adopt(name, earlier)
            if (waiting := searcher.sampler.untried() - searcher.draws_left) > 0:
                log.info(f"Note: --trials leaves no room for {waiting} of the enqueued settings.")
        self._neighbours = Neighbours(folder, experiment)
        self._planner = RowPlanner(plan, self._runs.values())
        self._planned_for: object = None
        """All that the table depended on when it was last planned."""
        self.outline = Outline(is_searching=True)
        """The table, as far as it is known."""
        self._settle()

    @property
    def is_finished(self) -> bool:
        return not (self._open or self._drawing or self._storage_errors[_TABLE])

    @property
    def _drawing(self) -> list[str]:
        """The searches that have trials left to draw, and the time for them."""
        closed = self._budget.closed
        return [name for name, s in self._searchers.items() if s.draws_left and name not in closed]

    def elapsed(self) -> float:
        """Return the seconds for which this driver and the earlier ones have been at work."""
        return self._clock() - self._origin

    def seconds_left(self) -> float | None:
        """Return an estimate that supposes no pruning, or None before any epoch has ended."""
        draws = {name: self._searchers[name].draws_left for name in self._drawing}
        left = self.pace.left([self._runs[key] for key in self._open], draws)
        if left and draws:  # The budget ends the searches.
            return min(left, max(0, self._budget.left))
        return left

    def silences(self) -> dict[str, float]:
        """Return the seconds since each training run was last heard of, by its key."""
        return self._watchdog.silences()

    def start(self, callbacks: Sequence[Callback]) -> None:
        """Tell the callbacks of the runs so far, and of each change from now on."""
        for callback in callbacks:
            callback.on_experiment_start(self.experiment, self.runs)
        self._callbacks = callbacks

    def suggest(self) -> Run | None:
        """Return a run to start, or None if there is none for now."""
        if self._clock() < self._retry_at:  # A new run would meet the same failing storage.
            return None
        if self._storage_errors[_TABLE]:
            self._settle()
        out_of_time = [name for name in self._drawing if self._budget.close_if_due(name)]
        if out_of_time:
            self._settle()
        if ready := self._ready():
            return self._take(ready[0])
        # Searches take turns, so that an interrupted comparison has been fair so far.
        turns = {n: (self._budget.used_by(n), self._searchers[n].count) for n in self._drawing}
        if not turns:
            return None
        trial = self._searchers[min(turns, key=turns.__getitem__)].ask()
        self._open.append(trial.key)
        self._drawn.append(trial.key)
        return self._take(trial)

    def _take(self, run: Run) -> Run:
        """Start a run that is waiting."""
        if not run.history:
            run = replace(run, training_code=training_code())
        elif not run.metrics and run.training_code != training_code():
            run = replace(run, training_code="mixed")
        run = replace(run, state="running")
        self._save(run)
        self.pace.on_suggest(run)
        self._settle()
        return run

    def on_result(self, key: str, result: RunResult) -> Decision:
        """Record what a running run's worker has sent, and return what the worker should do."""
        run = self._runs[key]
        if isinstance(result, Started):
            self.pace.on_start(run)
            self._watchdog.on_result(run)
            for callback in self._callbacks:
                callback.on_worker_start(run)
            return Decision.CONTINUE
        if isinstance(result, Paced):
            self._watchdog.on_pace(run, result.epoch_seconds)
            return Decision.CONTINUE
        if isinstance(result, Progress | Completed) and len(result.history) > len(run.history):
            # A run that fell back to an older checkpoint repeats epochs. Each is recorded once.
            run = replace(run, history=run.history + result.history[len(run.history) :])
            del self._storage_errors[key], self._lost_workers[key]
            if run.search:
                self._searchers[run.search].report(run)
                if isinstance(result, Progress):
                    run = self._judged(run, run.search)
        match result:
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
        if run.state == "failed" and self._rescoring.lacks_only_predictions(run):
            cause = (run.error or "").partition("\n")[0]
            log.warning(f"{run.name} keeps its scores, but has no predictions: {cause}")
            run = replace(run, state="complete", error=None)
        self._watchdog.on_result(run)
        self._save(run)
        if run.state == "running":
            return Decision.CONTINUE
        self.pace.on_stop(run)
        if run.state == "failed":
            self._stop_if_hopeless()
        self._settle()
        return Decision.PAUSE if run.state == "paused" else Decision.STOP

    def on_step(self) -> None:
        """Let time pass. An executor calls this often, and lets any error stop it."""
        for callback in self._callbacks:
            callback.on_step()

    def fail_hung_runs(self) -> list[str]:
        """Fail the runs that are hung. The executor must end their workers."""
        hung = self._watchdog.hung()
        for key, error in hung.items():
            self.on_result(key, Failed(error))
        return list(hung)

    def _stop_if_hopeless(self) -> None:
        """Raise `RunError` if this driver's first trials have all failed for one cause."""
        if not self._drawing or any(run.state == "complete" for run in self._runs.values()):
            return
        trials = [self._runs[key] for key in self._drawn]
        first = list(itertools.takewhile(lambda run: run.has_ended, trials))
        if not first or any(run.state not in ("running", "queued", "failed") for run in trials):
            return
        cause, *others = causes(first)
        by_chance = "diverged" in cause.text or "out of memory" in cause.text
        if others or len(first) < (_ALIKE_BY_CHANCE if by_chance else _ALIKE):
            return
        if any(searcher.has_held_a_choice(first) for searcher in self._searchers.values()):
            return  # That choice alone may be at fault.
        raise RunError(
            f"the first {len(first)} trials all failed alike, so no more were started. The same "
            f"command would go on with new ones. {first[0].name}: {first[0].error}"
        )

    def _adopt(self, search: str, earlier: Sequence[EarlierTrial]) -> None:
        """Add trials of other sweeps to a search, with the weights of any that may win."""
        for trial in earlier:
            if trial.search == search and (run := self._searchers[search].adopt(trial.run)):
                self._runs[run.key] = run
        for run in self.experiment.rule.may_win(search, self._runs.values()):
            target = self._folder.final_checkpoint(run.key)
            for trial in earlier:
                with contextlib.suppress(OSError):  # The sweep's end says if they are missed.
                    if trial.run.settings == run.settings and target.size() is None:
                        copy_model(trial.weights, target)

    def _save(self, run: Run) -> None:
        self._folder.save(run)
        self._runs[run.key] = run
        if run.has_ended:
            self._open.remove(run.key)
            self._rescoring.settled.add(run.key)
            if run.search:
                self._searchers[run.search].tell(run)
        for callback in self._callbacks:
            callback.on_run_update(run)

    def _ready(self) -> list[Run]:
        """Return the runs that could start now. A paused trial may have to wait at its rung."""
        held = {key for searcher in self._searchers.values() for key in searcher.held()}
        return [
            run
            for run in (self._runs[key] for key in self._open)
            if run.state == "queued"
            or (run.state == "paused" and (run.key not in held or self._has_trained(run)))
        ]

    def _has_trained(self, run: Run) -> bool:
        """Return whether a run has had its last epoch, so that only scoring is left."""
        return len(run.history) >= self.pace.length(run)

    def _judged(self, trial: Run, search: str) -> Run:
        """Return a trial after a new epoch, pruned or paused if its search has seen enough."""
        if self._has_trained(trial):
            return trial
        state = "pruned" if self._is_too_late(search) else self._searchers[search].judge(trial)
        return replace(trial, state=state)

    def _is_too_late(self, search: str) -> bool:
        """Return whether a search that has a winner must give up its unfinished trials."""
        if not self._budget.is_spent or not self.experiment.rule.winner(search, self._runs):
            return False
        self._budget.close_if_due(search)
        return True

    def _completed(self, run: Run, result: Completed) -> Run:
        wanted = self.experiment.judged if run.search else ()
        if missing := [name for name in wanted if name not in result.metrics]:
            return replace(run, state="failed", error=f"the run has no value for {missing[0]}.")
        diagnostics = result.diagnostics
        if self._rescoring.lacks_only_predictions(run) and "predictions" in diagnostics:
            # The recorded scores stay as they are, and those that they lack join them.
            metrics = result.metrics | run.metrics
            diagnostics = run.diagnostics | diagnostics
            return replace(run, state="complete", metrics=metrics, diagnostics=diagnostics)
        return replace(
            run,
            state="complete",
            metrics=result.metrics,
            diagnostics=diagnostics,
            chosen=result.chosen,
            inference_seconds=result.inference_seconds,
        )

    def _after_lost_worker(self, run: Run, result: WorkerLost) -> Run:
        if not result.was_preempted:
            self._lost_workers[run.key] += 1
        if self._lost_workers[run.key] >= ATTEMPTS:
            error = f"its worker was lost {ATTEMPTS} times in the same epoch: {result.cause}"
            return replace(run, state="failed", error=error)
        log.info(f"{run.key} lost a worker, and goes on from its last epoch.")
        return replace(run, state="queued")

    def _retry_later(self, key: str, result: StorageFailed) -> None:
        """Start nothing for a while, or raise `RunError` if that cannot help or has not."""
        self._storage_errors[key] += 1
        cause = result.cause.rstrip(".")
        attempts = ATTEMPTS + self.patience / _LONGEST_PAUSE
        if not result.is_retryable or self._storage_errors[key] >= attempts:
            raise RunError(f"{key} cannot go on: {cause}. {RESUME_ADVICE}")
        log.info(f"{key} met a storage error, and will retry: {cause}")
        pause = min(2 ** self._storage_errors[key], _LONGEST_PAUSE)
        self._retry_at = max(self._retry_at, self._clock() + pause)

    def _settle(self) -> None:
        """End the searches that can go no further, and queue the rows that are now known.

        A search is `busy` until its trials and its finalists have all ended.
        """
        drawing = self._drawing
        for name in self._searchers:
            if name not in drawing:
                self._end_paused_trials(name)
        if drawing:
            self._plan_rows(None, busy=set(drawing))
            return
        if self._storage_errors[_TABLE] and self._clock() < self._retry_at:
            return
        busy = {search for key in self._open if (search := self._runs[key].search)}
        for name in self._searchers:
            if name not in busy and self._queue_finalists(name):
                busy.add(name)
        leaders = {name: self.experiment.rule.winner(name, self._runs) for name in self._searchers}
        # Fixed rows do not wait for the winners, so they fill the slots that the last trials leave.
        has_rows = self.experiment.seeds > 0 and (not leaders or any(leaders.values()))
        winners = {name: best for name, best in leaders.items() if best and name not in busy}
        for name, winner in winners.items():
            self._ensure_weights(name, winner)
        try:
            self._plan_rows(winners if has_rows else None, busy)
            del self._storage_errors[_TABLE]
        except DatasetError as error:  # The controls are scored here, on the driver.
            self._retry_later(_TABLE, StorageFailed.of(error))

    def _end_paused_trials(self, search: str) -> None:
        """Once no paused trial can earn a promotion, prune them all, unless none has completed."""
        trials, asha = self._searchers[search].trials, self._searchers[search].asha
        waiting = [run for run in trials if run.state in ("paused", "queued")]
        if waiting and self._is_too_late(search):
            for run in waiting:
                if not self._has_trained(run):
                    self._save(replace(run, state="pruned"))
            return
        is_stuck = {run.state for run in trials if not run.has_ended} == {"paused"}
        if not asha or not is_stuck or any(run.search == search for run in self._ready()):
            return
        if any(run.state == "complete" for run in trials):
            for run in waiting:
                self._save(replace(run, state="pruned"))
        else:
            self._save(replace(asha.leader(waiting), state="queued"))

    def _queue_finalists(self, search: str) -> bool:
        """Queue the further seeds of an ended search's finalists, and return if any is left."""
        finalists = self.experiment.rule.contenders(search, self._runs.values())
        used = {run.settings["seed"] for run in self._runs.values() if run.search}
        wanted = [run for trial in finalists for run in self._planner.repeats(trial, used)]
        left = [run for run in map(self._as_it_stands, wanted) if not run.has_ended]
        for run in left:
            self._queue(run)
        return bool(left)

    def _ensure_weights(self, search: str, winner: Run) -> None:
        """Queue the run that makes a winner's model, if it came from a folder that had none."""
        if not (winner.source and self.experiment.searches[search].keeps_weights):
            return
        run = self._as_it_stands(weights_run(winner))
        with contextlib.suppress(OSError):  # The sweep's end says if they are missed.
            is_wanted = not run.has_ended and run.key not in self._open
            if is_wanted and self._folder.final_checkpoint(winner.key).size() is None:
                log.info(f"{winner.name} came without its weights, so it trains again.")
                self._queue(run)

    def _plan_rows(self, winners: dict[str, Run] | None, busy: set[str]) -> None:
        """Queue the table's runs and save its outline. Without `winners` it has no rows yet."""
        closed = [*self._budget.closed]
        situation = bool(busy), None if winners is None else list(winners), closed
        if situation == self._planned_for:
            return
        outline, wanted = Outline(is_searching=bool(busy)), list[Run]()
        if winners is not None:
            used = {r.settings["seed"] for r in self._runs.values() if not r.is_in_a_row}
            outline, wanted = self._planner.plan(winners, used, bool(busy))
        limit = {"time_budget": self.experiment.time_budget, "out_of_time": closed}
        self.outline = outline.model_copy(update=limit)
        if not self.experiment.is_single_run:
            self._folder.save_outline(self.outline)
            self._reuse([run for run in wanted if run.key not in self._runs])
        wanted = [self._as_it_stands(run) for run in wanted]
        self._rescoring.warn_of_lost_models(wanted)
        for run in wanted:
            if run.key not in self._open and self._rescoring.needs_a_worker(run):
                self._queue(run)
        for run in list(self._runs.values()):
            if not busy and run.state == "paused" and run.key not in self._open:
                self._save(replace(run, state="abandoned"))
        self._planned_for = situation

    def _as_it_stands(self, planned: Run) -> Run:
        """Return the newest version of a planned run, which may have begun already."""
        return self._runs.get(planned.key, planned)

    def _queue(self, run: Run) -> None:
        if run.key not in self._open:
            self._runs[run.key] = replace(run, state="queued", error=None)
            self._open.append(run.key)

    def _reuse(self, wanted: Sequence[Run]) -> None:
        """Save those of the wanted runs that a neighbouring folder has trained, as complete."""
        taken = [twin for run in wanted if (twin := self._neighbours.take(run))]
        for source, count in Counter(run.source for run in taken).items():
            log.info(f"Reusing {count} of the table's runs, which {source} has trained already.")
        for run in taken:
            self._open.append(run.key)
            self._save(run)
