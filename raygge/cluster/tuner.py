"""Connects the scheduler to Ray Tune.

Tune's own saved state lags behind, repeats epochs and cannot be extended, so it is never restored.
Each start makes a new Tuner, whose searcher and trial scheduler only ask ours.
"""

import contextlib
import logging
import pickle
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import FIFOScheduler
from ray.tune.search import Searcher

from raygge.cluster.connection import environment
from raygge.cluster.job import Job, out_of_memory
from raygge.cluster.resources import Launch
from raygge.cluster.survey import NEW_NODE_SECONDS, last_line
from raygge.cluster.trial import pack, plain_trial, unpack
from raygge.driver.run_results import Decision, Progress, RunResult, WorkerLost, WorkerUnfit
from raygge.driver.scheduler import Scheduler
from raygge.errors import RESUME_ADVICE, CaptureError, RunError
from raygge.results.run import Run

logger = logging.getLogger(__name__)

_TRIALS_PER_TUNER = 250
"""Tune keeps and scans every trial it has seen, so a long sweep takes several Tuners in turn."""


def run_on_tune(scheduler: Scheduler, job_for: Callable[[Run], Job], launch: Launch) -> None:
    """Return when the scheduler is finished. Each attempt at a run is one trial of Tune's."""
    allocation = launch.allocation
    scheduler.pace.concurrency = allocation.concurrency
    # A user who is watching can mend a GPU. Otherwise the work goes on with any that is left.
    if not scheduler.patience or allocation.workers > 1:
        launch = replace(launch, spare=0)
    if allocation.workers == 1:
        resources = {"cpu": allocation.cpus, "gpu": allocation.gpus}
        trainable = tune.with_resources(plain_trial, resources)
    else:
        from raygge.cluster.ray_train import distributed_trial  # Ray Train is slow to import.

        # The relay must hold no CPU that a worker needs, and must not sit on a spot node.
        resources = {"cpu": 0, f"node:{ray.util.get_node_ip_address()}": 0.001}
        trainable = tune.with_resources(distributed_trial, resources)
    while not scheduler.is_finished:
        adapter = _Adapter(scheduler, job_for, launch)
        with (
            tempfile.TemporaryDirectory(prefix="raygge-", ignore_cleanup_errors=True) as folder,
            # By default Tune asks for one trial's resources at a time, and the autoscaler with it.
            environment({"TUNE_MAX_PENDING_TRIALS_PG": str(allocation.concurrency)}),
        ):
            tuner = tune.Tuner(
                trainable,
                tune_config=tune.TuneConfig(
                    search_alg=_Searcher(adapter),
                    scheduler=_TrialScheduler(adapter),
                    num_samples=-1,
                    # After an early stop, an actor that ran Ray Train cannot be reused.
                    reuse_actors=allocation.workers == 1,
                    trial_dirname_creator=lambda trial: trial.trial_id,
                ),
                run_config=tune.RunConfig(
                    name="tune", storage_path=folder, verbose=0, callbacks=[adapter]
                ),
            )
            try:
                tuner.fit()
            except Exception:
                if adapter.error is None:
                    raise
        if adapter.error:
            raise adapter.error


class _Adapter(tune.Callback):
    """Knows which of Tune's trials is training which run."""

    def __init__(self, scheduler: Scheduler, job_for: Callable[[Run], Job], launch: Launch) -> None:
        self.error: Exception | None = None
        self._scheduler, self._job_for, self._launch = scheduler, job_for, launch
        self._left = max(_TRIALS_PER_TUNER, 20 * launch.allocation.concurrency)
        self._keys: dict[str, str] = {}
        """The key of each unfinished trial's run, by the trial's id."""
        self._ending: set[str] = set()
        """The trials that the scheduler is done with, whose workers may still be winding down."""
        self._next: Run | None = None
        self._idle: dict[str, WorkerUnfit] = {}
        """The trials that only hold an unusable GPU."""
        self._last_trained = time.monotonic()

    def __reduce__(self) -> tuple[Any, ...]:
        # Tune pickles its searcher and scheduler, for a restore that never happens.
        return type(None), ()

    @property
    def _is_over(self) -> bool:
        return not self._keys and (not self._left or self._scheduler.is_finished)

    def suggest(self, trial_id: str) -> dict[str, bytes] | str | None:
        with self._keeping_errors():
            if self._left and len(self._keys) < self._launch.allocation.concurrency:
                self._next = self._next or self._scheduler.suggest()
            # Two attempts at one run would write the same checkpoints.
            if (run := self._next) is None or run.key in self._keys.values():
                return Searcher.FINISHED if self._is_over else None
            self._keys[trial_id], self._next = run.key, None
            self._left -= 1
            return pack((self._job_for(run), self._launch))

    def decide(self, trial_id: str, result: RunResult) -> str:
        with self._keeping_errors():
            if trial_id in self._ending:
                return FIFOScheduler.CONTINUE
            if isinstance(result, WorkerUnfit) and len(self._idle) < self._launch.spare:
                logger.warning(f"the work goes on without one GPU. {result.cause}")
                self._idle[trial_id], self._last_trained = result, time.monotonic()
                lost = WorkerLost(result.cause, was_preempted=True)  # The run is not to blame.
                self._scheduler.on_result(self._keys.pop(trial_id), lost)
                return FIFOScheduler.CONTINUE
            if self._scheduler.on_result(self._keys[trial_id], result) is Decision.CONTINUE:
                return FIFOScheduler.CONTINUE
            self._ending.add(trial_id)
            # Tune's own PAUSE would want its own checkpoint, so a paused run's trial stops too.
            # After its last result a trial returns by itself, and Ray Train shuts down in order.
            return FIFOScheduler.STOP if isinstance(result, Progress) else FIFOScheduler.CONTINUE

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """Notice ended trials by their status. Tune tells nobody when it cannot reuse an actor."""
        with self._keeping_errors():
            self._scheduler.on_step()
            active = [trial for trial in trials if trial.trial_id in self._keys]
            for trial in active:
                if trial.is_finished():
                    self._on_trial_end(trial)
            hung = self._scheduler.fail_hung_runs()
            for trial in active:
                if self._keys.get(trial.trial_id) in hung:
                    self._ending.add(trial.trial_id)
                    # Tune's own stop waits for the next report. This ends Ray Train's workers too.
                    _kill(trial)
            if self._idle:
                self._tend_idle([trial for trial in trials if trial.trial_id in self._idle])

    def _on_trial_end(self, trial: Trial) -> None:
        """Free the trial's slot, and tell the scheduler if it ended before its last result."""
        key = self._keys.pop(trial.trial_id)
        if trial.trial_id in self._ending:
            return
        error = _error_of(trial)
        # Ray may have left only the error's text.
        if CaptureError.__name__ in str(error) and self._launch.may_capture:
            logger.warning("A CUDA graph failed, so runs now take ordinary steps.")
            self._launch = replace(self._launch, may_capture=False)
        self._scheduler.on_result(key, _death_by(error))

    def _tend_idle(self, idle: list[Trial]) -> None:
        """Free the unusable GPUs at the end, and stop the work if no usable one comes."""
        if self._scheduler.silences():
            self._last_trained = time.monotonic()
        elif time.monotonic() - self._last_trained > NEW_NODE_SECONDS:
            raise RunError(f"{next(iter(self._idle.values())).cause} {RESUME_ADVICE}")
        for trial in idle:
            if trial.is_finished():  # Its node has gone.
                del self._idle[trial.trial_id]
            elif self._is_over:
                _kill(trial)

    @contextlib.contextmanager
    def _keeping_errors(self) -> Iterator[None]:
        """Keep our own error, which Tune would wrap in one of its own."""
        if self.error:
            raise self.error
        try:
            yield
        except Exception as error:
            self.error = error
            raise


class _Searcher(Searcher):
    def __init__(self, adapter: _Adapter) -> None:
        super().__init__()
        self._adapter = adapter

    def suggest(self, trial_id: str) -> Any:
        return self._adapter.suggest(trial_id)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        pass

    def save(self, checkpoint_path: str) -> None:
        pass


class _TrialScheduler(FIFOScheduler):
    def __init__(self, adapter: _Adapter) -> None:
        super().__init__()
        self._adapter = adapter

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        return self._adapter.decide(trial.trial_id, unpack(result))


def _kill(trial: Trial) -> None:
    if actor := trial.temporary_state.ray_actor:
        ray.kill(actor)


def _error_of(trial: Trial) -> object:
    """Return the error that ended a trial, or its text."""
    error: object = Path(trial.error_file).read_text() if trial.error_file else None
    # Trial.get_pickled_error looks in the storage folder, which Tune fills only now and then.
    if trial.pickled_error_file:
        with contextlib.suppress(Exception):
            error = pickle.loads(Path(trial.pickled_error_file).read_bytes())
    return error


def _death_by(error: object) -> RunResult:
    """Return the result for a trial that ended without sending its last one."""
    # When Ray Train wraps Ray's error, only the text is left of it.
    if isinstance(error, ray.exceptions.OutOfMemoryError) or "running low on memory" in str(error):
        return out_of_memory("Ray stopped it, as the node was running low.")
    cause = last_line(error)[:300]
    if isinstance(error, ray.exceptions.RayActorError):
        cause = f"its process ended, perhaps killed for running out of memory. {cause}"
    return WorkerLost(cause, was_preempted=bool(getattr(error, "preempted", False)))
