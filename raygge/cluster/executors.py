"""The two ways to train what a scheduler suggests: in this process, or on Ray Tune."""

import contextlib
import logging
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

import torch

from raygge.cluster import autoscaler, packing
from raygge.cluster.connection import connect, find_cluster
from raygge.cluster.estimate import Footprint
from raygge.cluster.gpus import training_device
from raygge.cluster.job import Job, execute, explain
from raygge.cluster.preflight import Preflight
from raygge.cluster.resources import Launch, allocate, this_machine
from raygge.data.staging import DataSource, fetched
from raygge.driver.driver import Train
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


@contextlib.contextmanager
def local_executor(plan: Plan, folder: ResultsFolder, request: Request) -> Iterator[Train]:
    """Train one run at a time in this process, where a debugger can follow it."""
    device = training_device(allocate(request.options, [this_machine()]).gpus)
    data = DataSource.of(fetched(plan.dataset))

    def train(scheduler: Scheduler) -> None:
        while not scheduler.is_finished:
            scheduler.on_step()
            if run := scheduler.suggest():
                _train_here(Job.of(run, folder, data, plan.experiment), device, scheduler)
            else:
                time.sleep(_POLL_SECONDS)

    yield train


def _train_here(job: Job, device: torch.device, scheduler: Scheduler) -> None:
    def send(progress: Started | Paced | Progress) -> None:
        scheduler.on_step()
        if scheduler.on_result(job.run.key, progress) is not Decision.CONTINUE:
            raise _StopTraining

    result: RunResult | None
    try:
        result = execute(job, job.data.driver_node, device, send)
    except _StopTraining:
        return
    except Exception as error:
        result = explain(error)
        if result is None:
            raise  # For a bug in a method, its own traceback is the best message.
    scheduler.on_result(job.run.key, result)


@contextlib.contextmanager
def tune_executor(
    plan: Plan,
    folder: ResultsFolder,
    request: Request,
    meanwhile: Callable[[], None],
    checked: Callable[[], None],
) -> Iterator[Train]:
    """Train on the Ray cluster that the user named or left running, or else on a private one.

    `meanwhile` is called while Ray starts, and `checked` once the cluster has passed its checks.
    """
    options = request.options
    address = find_cluster(options.address)
    log.info(
        f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine."
    )
    with (
        connect(address, folder.ray_log, for_ray_train=options.workers > 1, meanwhile=meanwhile),
        from_workers(),
    ):
        from raygge.cluster.tuner import run_on_tune

        footprint = Footprint.of(plan.example, request.info, plan.kept_models)
        preflight = Preflight(request, folder.storage, footprint, joined=bool(address))
        preflight.require()
        for check in preflight.checks:
            if check.status == "warning":
                log.warning(check.detail)
        checked()
        preflight.share_data()
        machines, data = preflight.machines, preflight.data
        with autoscaler.explained() if address else contextlib.nullcontext():
            options = packing.with_measured_share(options, plan, machines, data)
            allocation = allocate(options, machines)
            log.info(f"Running {allocation}.")
            packing.warn_if_blind(plan, allocation.concurrency)
            slots = allocate(replace(options, concurrency=None), machines).concurrency
            launch = Launch(allocation, embedded=not address, spare=slots - 1)

            def job_for(run: Run) -> Job:
                return Job.of(run, folder, data, plan.experiment)

            yield lambda scheduler: run_on_tune(scheduler, job_for, launch)
