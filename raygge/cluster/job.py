"""One run as a worker sees it, and what the worker says back. Workers only ever report."""

import contextlib
import errno
import socket
import tempfile
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import torch

from raygge import distributed, plugins
from raygge.config import Settings
from raygge.data.resident import keep_on_card
from raygge.data.splits import is_test
from raygge.data.staging import DataSource, stage
from raygge.errors import DivergedError, InputError
from raygge.results.run import Epoch, InferenceSearch, TestAccess
from raygge.storage import Location
from raygge.training.config import RunConfig
from raygge.training.diagnostics import diagnose
from raygge.training.evaluation import evaluate, scored_splits
from raygge.training.inference_search import choose_inference
from raygge.training.loop import fit


@dataclass(frozen=True)
class Job:
    key: str
    settings: Settings
    test: TestAccess
    data: DataSource
    checkpoints: Location
    marker: Location
    """A file that the driver wrote. A node that cannot see it does not share the storage."""
    code: plugins.Sources = field(default_factory=dict)
    """The user's own method and backbone, for nodes that lack their files."""
    inference: InferenceSearch | None = None


@dataclass(frozen=True)
class Report:
    """Progress, or with metrics, an error or an obstacle, the end."""

    history: list[Epoch]
    metrics: dict[str, float] | None = None
    error: str | None = None
    """The run failed by its own fault, and would fail again."""
    obstacle: str | None = None
    """A disk or the storage failed. No run is to blame, and the sweep may have to stop."""
    diagnostics: dict[str, Any] = field(default_factory=dict)
    chosen: Settings = field(default_factory=dict)
    """These two come with `metrics`."""

    @property
    def is_final(self) -> bool:
        return (self.metrics, self.error, self.obstacle) != (None, None, None)

    def stop_message(self, key: str) -> str:
        return (
            f"{key} cannot go on: {self.obstacle}. Finished runs are intact: fix that, and run the "
            "same command again to resume."
        )


class Plan(Protocol):
    """The driver's side: a supply of jobs, and what to do with their reports."""

    def next_job(self) -> Job | None:
        """None if nothing can start until a running job ends."""

    def hear(self, key: str, report: Report) -> bool:
        """Whether the job should go on."""

    def tell(self, message: str) -> None:
        """Pass news on to the user."""

    def tick(self) -> None:
        """Called several times a second. It may raise, to stop everything."""


DISK_FULL = "the disk is full"
SHARE_STORAGE = "give --storage a folder that every node mounts, or a bucket"


def execute(
    job: Job, node: str, device: torch.device, send: Callable[[Report], None], card_share: float = 1
) -> Report:
    """Train, passing each epoch to `send`, and return the final report."""
    if job.marker.size() is None:
        raise OSError(f"{socket.gethostname()} cannot see {job.marker}: {SHARE_STORAGE}")
    dataset = stage(job.data, node)
    keep_on_card(dataset, device, card_share)
    with plugins.provided(job.code), _local_folder(job.checkpoints) as (directory, push):

        def report(history: list[Epoch]) -> None:
            push()
            send(Report(list(history)))

        config = RunConfig.from_settings(job.settings)
        final = fit(config, dataset, directory, report=report, test=job.test, device=device)
        push()
        dataset, size = config.train.view(dataset), config.train.batch_size
        if job.inference:
            chosen, metrics = choose_inference(job.inference, final, dataset, job.test, device)
            return Report(final.history, metrics=metrics, chosen=chosen)
        if job.test != "at_end":
            return Report(final.history, metrics=final.metrics)
        # Outside `fit`, so that a finished run can be scored on a test set that was added later.
        method = final.rebuilt(config, device)
        further = [s for s in scored_splits(dataset, test=True) if is_test(s) and s != "test"]
        return Report(
            final.history,
            metrics=(final.metrics or {}) | evaluate(method, dataset, further, size),
            diagnostics=diagnose(method, final.data.prior, dataset, size),
        )


def explain(error: BaseException) -> Report | None:
    """The final report for an error whose meaning is clear."""
    if isinstance(error, DivergedError | InputError):
        return Report([], error=str(error))
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(
        error
    ):
        return out_of_memory(str(error))
    if isinstance(error, OSError):
        full = error.errno in (errno.ENOSPC, errno.EDQUOT) or "No space left" in str(error)
        return Report([], obstacle=f"{DISK_FULL} ({error})" if full else str(error))
    return None


def out_of_memory(detail: str) -> Report:
    first = detail.strip().partition("\n")[0][:300]
    cure = "Lower train.batch_size or the model's size, or run fewer trials at once."
    return Report([], error=f"the run ran out of memory. {cure} {first}".strip())


def crash(error: BaseException) -> Report:
    """The final report for any other error. Its first line is the cause, and the rest is where."""
    where = "".join(traceback.format_tb(error.__traceback__)[-4:])
    return Report([], error=f"{type(error).__name__}: {error}\n{where}")


@contextlib.contextmanager
def _local_folder(location: Location) -> Iterator[tuple[Path | None, Callable[[], None]]]:
    """A folder for the loop's checkpoints, and a function that copies its changes to `location`."""
    if location.path or distributed.rank() > 0:
        yield location.path, lambda: None
        return
    with tempfile.TemporaryDirectory(prefix="raygge-") as name:
        folder = Path(name)

        def versions() -> dict[str, int]:
            return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}

        def push() -> None:
            now = versions()
            for file, _ in now.items() - pushed.items():
                (location / file).upload(folder / file)
            for file in pushed.keys() - now.keys():
                (location / file).delete()
            pushed.clear()
            pushed.update(now)

        for file in location.names():
            (location / file).download(folder / file)
        pushed = versions()
        yield folder, push
