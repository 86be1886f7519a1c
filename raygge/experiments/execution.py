"""Executes the runs that a source hands out, in this process or on Ray, and records each step."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Protocol

import torch

from raygge.cluster import packing
from raygge.cluster.connection import connect
from raygge.cluster.job import Job, Report, execute, explain
from raygge.cluster.resources import Allocation, Launch, allocate, this_machine
from raygge.data.staging import DataSource
from raygge.errors import RunError
from raygge.experiments.estimate import Footprint, in_units
from raygge.experiments.preflight import Preflight
from raygge.experiments.session import Session
from raygge.results.run import Run
from raygge.tracking.entries import Entry

LOG_FILE = "ray.log"


class Source(Protocol):
    """Decides which runs to do, and stores their state so that a later start can go on."""

    @property
    def has_work(self) -> bool: ...

    def next_run(self) -> Run | None:
        """None if nothing can start until a running run ends."""

    def update(self, run: Run) -> None:
        """Store `run`'s new state. Setting that to pruned stops the run."""

    def entries(self) -> list[Entry]:
        """Every MLflow run so far, parents first."""

    def changed(self, run: Run) -> list[Entry]:
        """The MLflow runs above `run`, and then its own."""

    def keys_to_keep(self) -> set[str]:
        """The runs whose checkpoints are still wanted."""


def carry_out(session: Session, source: Source) -> None:
    """Return when every run of `source` has ended."""
    with contextlib.ExitStack() as stack:
        launcher = _here if session.work.in_process else _on_ray
        launch = stack.enter_context(launcher(session, source)) if source.has_work else None
        session.start_recording(source.entries())
        session.keep_only(source.keys_to_keep())
        if launch:
            launch()


class _Plan:
    def __init__(self, session: Session, source: Source, data: DataSource) -> None:
        self._session, self._source, self._data = session, source, data
        self._active: dict[str, Run] = {}

    def next_job(self) -> Job | None:
        if (run := self._source.next_run()) is None:
            return None
        session = self._session
        self._active[run.key] = run
        self._publish(run)
        checkpoints = session.checkpoints(run.key)
        marker, code = session.marker, session.work.code
        return Job(
            run.key, run.settings, run.test, self._data, checkpoints, marker, code, run.inference
        )

    def hear(self, key: str, report: Report) -> bool:
        run = self._active[key]
        # A run that fell back to an older checkpoint repeats epochs, and each is recorded once.
        run.history = run.history + report.history[len(run.history) :]
        if report.metrics is not None:
            run.state, run.metrics, run.diagnostics = "complete", report.metrics, report.diagnostics
            run.chosen = report.chosen
        elif report.error is not None:
            run.state, run.error = "failed", report.error
        self._source.update(run)
        self._publish(run)
        if run.state != "running":
            del self._active[key]
            # Ray Train stops a pruned run's workers a moment later, so its folder waits a turn.
            self._session.keep_only(
                self._source.keys_to_keep() | ({key} if run.state == "pruned" else set())
            )
        return run.state == "running"

    def tell(self, message: str) -> None:
        self._session.observer.say(message)

    def tick(self) -> None:
        if self._session.lease:
            self._session.lease.check()

    def _publish(self, run: Run) -> None:
        for entry in self._source.changed(run):
            self._session.record(entry)
        self._session.observer.show(run)


@contextlib.contextmanager
def _here(session: Session, source: Source) -> Iterator[Callable[[], None]]:
    dataset = session.request.dataset
    device = torch.device(
        "cuda" if allocate(session.request.demand, [this_machine()]).gpus else "cpu"
    )
    plan = _Plan(session, source, DataSource.of(dataset))

    def run_one(job: Job) -> None:
        def send(report: Report) -> None:
            plan.tick()
            plan.hear(job.key, report)

        try:
            final = execute(job, job.data.driver_node, device, send)
        except Exception as error:
            if (told := explain(error)) is None:
                raise  # a bug in a method: its own traceback is the best message
            final = told
        if final.obstacle:
            raise RunError(final.stop_message(job.key))
        plan.hear(job.key, final)

    def launch() -> None:
        while job := plan.next_job():
            run_one(job)

    yield launch


@contextlib.contextmanager
def _on_ray(session: Session, source: Source) -> Iterator[Callable[[], None]]:
    request, work, say = session.request, session.work, session.observer.say
    address = request.cluster()
    say(f"Joining the Ray cluster at {address}." if address else "Starting Ray on this machine.")
    with connect(address, session.directory / LOG_FILE, for_ray_train=request.demand.workers > 1):
        from raygge.cluster.tuner import run_jobs

        footprint = Footprint.of(work.example, request.info, work.kept_models)
        preflight = Preflight(request, session.storage, footprint, joined=bool(address))
        allocation = preflight.require()
        for check in preflight.checks:
            if check.status == "warning":
                session.warn(check.detail)
        for store in preflight.uploads:
            if (copy := preflight.shared_copy(store)).size() != (size := store.path.stat().st_size):
                say(f"Copying the dataset ({in_units(size)}) to {copy}.")
                copy.upload(store.path)
        allocation = _share_cards(session, preflight, allocation)
        say(f"Running {allocation}.")
        plan = _Plan(session, source, preflight.data)
        yield lambda: run_jobs(plan, Launch(allocation, preflight.backend, embedded=not address))
    session.keep_only(source.keys_to_keep())


def _share_cards(session: Session, preflight: Preflight, whole: Allocation) -> Allocation:
    """Several runs on each GPU, if the user left that open and there are more runs than cards."""
    demand, work = session.request.demand, session.work
    wanted = math.ceil(min(work.runs, demand.concurrency or work.runs) / whole.concurrency)
    if not whole.gpus or demand.gpus_per_worker is not None or demand.workers > 1 or wanted < 2:
        return whole
    session.observer.say("Measuring a run's GPU memory. --gpus-per-worker skips this.")
    runs = [config.settings() for config in work.largest()]
    if (use := packing.measure_on_cluster(runs, preflight.data, work.code)) is None:
        return whole
    session.observer.say(
        f"A run takes {in_units(use.run)} of a card's {in_units(use.card)}, and the features "
        f"{in_units(use.features)}."
    )
    share = packing.share_for(use.runs_per_card(wanted))
    return allocate(replace(demand, gpus_per_worker=share), preflight.machines)
