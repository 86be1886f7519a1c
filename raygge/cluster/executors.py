"""The two ways to train what a scheduler suggests: in this process, or on Ray Tune."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from raygge.cluster import autoscaler, packing
from raygge.cluster.connection import connect, find_cluster
from raygge.cluster.estimate import Footprint, in_units
from raygge.cluster.gpus import training_device
from raygge.cluster.job import Job, execute, explain
from raygge.cluster.preflight import Preflight
from raygge.cluster.resources import Allocation, Launch, allocate, this_machine
from raygge.data.staging import DataSource, fetched
from raygge.driver.run_results import Decision, Paced, Progress, RunResult, Started
from raygge.driver.scheduler import Scheduler
from raygge.experiments.plan import Plan
from raygge.experiments.request import Request
from raygge.progress import from_workers
from raygge.results.folder import ResultsFolder
from raygge.results.run import Run

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.1


class _StopTraining(BaseException):
    """Unwinds the training loop after a decision to pause or to stop."""


class LocalExecutor:
    """Trains one run at a time in this process, where a debugger can follow it."""

    def __init__(self, plan: Plan, folder: ResultsFolder, request: Request) -> None:
        self._plan, self._folder, self._request = plan, folder, request

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        self._device = training_device(allocate(self._request.options, [this_machine()]).gpus)
        self._data = DataSource.of(fetched(self._plan.dataset))
        yield

    def run(self, scheduler: Scheduler) -> None:
        while not scheduler.is_finished:
            scheduler.on_step()
            if (run := scheduler.suggest()) is None:
                time.sleep(_POLL_SECONDS)
                continue
            with contextlib.suppress(_StopTraining):
                scheduler.on_result(run.key, self._train(run, scheduler))

    def _train(self, run: Run, scheduler: Scheduler) -> RunResult:
        def send(progress: Started | Paced | Progress) -> None:
            scheduler.on_step()
            if scheduler.on_result(run.key, progress) is not Decision.CONTINUE:
                raise _StopTraining

        job = Job.of(run, self._folder, self._data, self._plan.experiment)
        try:
            return execute(job, self._data.driver_node, self._device, send)
        except Exception as error:
            if (result := explain(error)) is None:
                raise  # For a bug in a method, its own traceback is the best message.
            return result


class TuneExecutor:
    """Trains on the Ray cluster that the user named or left running, or else on a private one."""

    def __init__(
        self,
        plan: Plan,
        folder: ResultsFolder,
        request: Request,
        meanwhile: Callable[[], None],
        checked: Callable[[], None],
    ) -> None:
        """`meanwhile` is called while Ray starts, and `checked` once the cluster has passed."""
        self._plan, self._folder, self._request = plan, folder, request
        self._meanwhile, self._checked = meanwhile, checked

    @contextlib.contextmanager
    def prepared(self) -> Iterator[None]:
        """Connect to Ray, check every node, and bring the data within their reach."""
        plan, request = self._plan, self._request
        address = find_cluster(request.options.address)
        log.info(
            f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine."
        )
        ray_log, for_ray_train = self._folder.ray_log, request.options.workers > 1
        with (
            connect(address, ray_log, for_ray_train=for_ray_train, meanwhile=self._meanwhile),
            from_workers(),
        ):
            footprint = Footprint.of(plan.example, request.info, plan.kept_models)
            preflight = Preflight(request, self._folder.storage, footprint, joined=bool(address))
            allocation = preflight.require()
            for check in preflight.checks:
                if check.status == "warning":
                    log.warning(check.detail)
            self._checked()
            preflight.share_data()
            with autoscaler.explained() if address else contextlib.nullcontext():
                allocation = self._packed(allocation, preflight)
                log.info(f"Running {allocation}.")
                self._warn_if_blind(allocation.concurrency)
                self._preflight, self._allocation, self._address = preflight, allocation, address
                yield

    def run(self, scheduler: Scheduler) -> None:
        from raygge.cluster.tuner import run_on_tune

        allocation, spare = self._allocation, 0
        # A user who is watching can mend a GPU. Otherwise the work goes on with any that is left.
        if scheduler.patience and allocation.workers == 1:
            unlimited = replace(
                self._request.options, gpus_per_worker=allocation.gpus, concurrency=None
            )
            spare = allocate(unlimited, self._preflight.machines).concurrency - 1
        launch = Launch(allocation, embedded=not self._address, spare=spare)
        folder, data, experiment = self._folder, self._preflight.data, self._plan.experiment
        run_on_tune(scheduler, lambda run: Job.of(run, folder, data, experiment), launch)

    def _warn_if_blind(self, concurrency: int) -> None:
        plan, experiment = self._plan, self._plan.experiment
        blind = packing.blind_trials(plan, concurrency)
        if packing.blind_trials(plan, 1) <= experiment.trials / 2 < blind:
            log.warning(
                f"at {concurrency} at once, about {blind} of {experiment.trials} trials "
                "start before the search has results to learn from, and are drawn at random. "
                "Lower --concurrency, or raise --trials."
            )

    def _packed(self, whole: Allocation, preflight: Preflight) -> Allocation:
        """Put several runs on each GPU, if the user left that open and it gains."""
        plan, asked = self._plan, self._request.options
        if (wanted := packing.worth_packing(plan, asked, preflight.machines)) < 2:
            return whole
        log.info("Measuring a run's use of a GPU. --gpus-per-worker skips this.")
        runs = [config.settings() for config in plan.largest()]
        if (use := packing.measure_on_cluster(runs, preflight.data, plan.experiment.code)) is None:
            return whole
        log.info(
            f"A run takes {in_units(use.run)} of a GPU's {in_units(use.gpu)}, and the features "
            f"{in_units(use.features)}. It keeps the GPU busy {use.busy:.0%} of the time."
        )
        share = packing.share_for(use.runs_per_gpu(wanted))
        return allocate(replace(asked, gpus_per_worker=share), preflight.machines)
