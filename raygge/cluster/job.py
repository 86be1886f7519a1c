"""What a worker does with one run. It writes that run's own files, and otherwise only reports."""

import contextlib
import socket
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from filelock import FileLock

from raygge import distributed, plugins
from raygge.backbones import backbone_class, pinned
from raygge.data.dataset import Dataset
from raygge.data.loading import keep_on_card
from raygge.data.staging import DataSource, stage
from raygge.driver.run_results import (
    Completed,
    Failed,
    Paced,
    Progress,
    Started,
    StorageFailed,
    WorkerUnfit,
)
from raygge.errors import (
    DatasetError,
    DivergedError,
    InputError,
    OwnCodeError,
    UnusableGpuError,
    is_disk_full,
)
from raygge.files import cache_directory
from raygge.methods import method_class
from raygge.results import layout
from raygge.results.experiment import Experiment, Marks
from raygge.results.folder import ResultsFolder
from raygge.results.predictions import checksum
from raygge.results.run import Run
from raygge.storage import Location
from raygge.training.checkpoint import Checkpoint
from raygge.training.config import RunConfig
from raygge.training.devices import threads_for
from raygge.training.diagnostics import diagnose, predictions_file
from raygge.training.first_stage import first_stage_key, offer_first_stage, take_first_stage
from raygge.training.inference_search import choose_inference
from raygge.training.loop import fit

SHARE_STORAGE = "give --storage a folder that every node mounts, or a bucket"


@dataclass(frozen=True)
class Job:
    """A run, together with what a worker on any node needs to train it."""

    run: Run
    data: DataSource
    checkpoints: Location
    first_stage: Location | None
    """Where runs that begin alike leave the checkpoint of their first stage for each other."""
    predictions: Location
    marker: Location
    """A file that the driver wrote. A node that cannot see it does not share the storage."""
    code: plugins.Sources
    """The user's own method and backbone, for nodes that lack their files."""
    marks: Marks

    @classmethod
    def of(cls, run: Run, folder: ResultsFolder, data: DataSource, experiment: Experiment) -> Self:
        first_stage = first_stage_key(run)
        return cls(
            run=run,
            data=data,
            checkpoints=folder.checkpoints(run.key),
            first_stage=folder.checkpoints(first_stage) if first_stage else None,
            predictions=folder.stored_predictions(run.key),
            marker=folder.marker,
            code=experiment.code,
            marks=experiment.marks_of(run),
        )


def execute(
    job: Job,
    node: str,
    device: torch.device,
    send: Callable[[Started | Paced | Progress], None],
    gpus: float = 1,
    may_capture: bool = True,
) -> Completed:
    """Train from the run's newest checkpoint, and pass each epoch to `send` once it is saved."""
    if job.marker.size() is None:
        raise OSError(f"{socket.gethostname()} cannot see {job.marker}: {SHARE_STORAGE}")
    run, dataset = job.run, stage(job.data, node)
    keep_on_card(dataset, device, gpus)
    with (
        plugins.provided(job.code),
        _checkpoint_folder(job.checkpoints) as (directory, push),
        _blaming_own_code(run),
    ):
        config = RunConfig.from_settings(run.settings)
        if node != job.data.driver_node:
            fetch_outside_files(config, job.data.driver_node)
        send(Started())
        if job.first_stage and directory:
            take_first_stage(job.first_stage, config, directory)

        def publish(epochs: int) -> None:
            push()
            if job.first_stage and directory:
                offer_first_stage(job.first_stage, config, directory, epochs)

        final = fit(
            config,
            dataset,
            directory,
            report=lambda history: send(Progress(list(history))),
            publish=publish,
            paced=lambda seconds: send(Paced(seconds)),
            test=run.test,
            device=device,
            may_capture=may_capture,
            marks=job.marks,
        )
        push()
        return _completed(job, config, final, config.train.view(dataset), device)


def _completed(
    job: Job, config: RunConfig, final: Checkpoint, dataset: Dataset, device: torch.device
) -> Completed:
    """Return a trained run's result, after any search of its inference or any diagnosis."""
    run = job.run
    if run.inference:
        started = time.perf_counter()
        chosen, metrics = choose_inference(run.inference, final, dataset, run.test, device)
        seconds = time.perf_counter() - started
        return Completed(final.history, metrics, chosen=chosen, inference_seconds=seconds)
    if run.test != "at_end":
        return Completed(final.history, final.metrics or {})
    # This is outside `fit`, so that a finished run can meet a test set that was added later.
    method = final.rebuilt(config, device)
    with threads_for(method):
        found = diagnose(method, final.data.prior, dataset, config.train.batch_size)
    if found.confidence and distributed.rank() == 0:
        content = predictions_file(dataset, found)
        job.predictions.write(content)
        found.summary["predictions"] = checksum(content)
    return Completed(final.history, (final.metrics or {}) | found.metrics, found.summary)


def fetch_outside_files(config: RunConfig, driver_node: str) -> None:
    """Copy a run's pretrained model or first checkpoint from the driver, if this node lacks it.

    The bytes go through Ray, so that a node needs neither the hub nor a shared disk.
    """
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    there = NodeAffinitySchedulingStrategy(driver_node, soft=False)
    for file in config.outside_files():
        if pinned.is_here(file):
            continue
        # The first run to ask fetches it while the node's others wait.
        with FileLock(cache_directory() / "models.lock"):
            if not pinned.is_here(file):
                read = ray.remote(pinned.content).options(num_cpus=0, scheduling_strategy=there)
                pinned.receive(file, ray.get(read.remote(file)))


@contextlib.contextmanager
def _blaming_own_code(run: Run) -> Iterator[None]:
    """Keep the user's own `OSError` or `sys.exit` from passing for the storage's or Ray's."""
    classes = (
        method_class(run.settings["method.name"]),
        backbone_class(run.settings["backbone.name"]),
    )
    packages = {kind.__module__.partition(".")[0] for kind in classes} - {"raygge"}
    try:
        yield
    except (OSError, SystemExit) as error:
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        passed = {frame.f_globals.get("__name__", "").partition(".")[0] for frame in frames}
        if packages & passed and not is_disk_full(error):
            raise OwnCodeError(crash(error).error) from error
        raise


def explain(error: BaseException) -> Failed | StorageFailed | WorkerUnfit | None:
    """Return the last result of a run that met this error, if the error's meaning is clear."""
    if isinstance(error, UnusableGpuError):
        return WorkerUnfit(str(error))
    if isinstance(error, OSError | DatasetError):
        return StorageFailed.of(error)
    if isinstance(error, DivergedError | InputError | OwnCodeError):
        return Failed(str(error))
    # torch's CPU allocator raises a plain RuntimeError.
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        return out_of_memory(str(error))
    return None


def out_of_memory(detail: str) -> Failed:
    first = detail.strip().partition("\n")[0][:300]
    cure = "Lower train.batch_size or the model's size, or run fewer trials at once."
    return Failed(f"the run ran out of memory. {cure} {first}".strip())


def crash(error: BaseException) -> Failed:
    """Return the last result for any other error: first its cause, and then where it arose."""
    where = "".join(traceback.format_tb(error.__traceback__)[-4:])
    return Failed(f"{type(error).__name__}: {error}\n{where}")


@contextlib.contextmanager
def _checkpoint_folder(location: Location) -> Iterator[tuple[Path | None, Callable[[], None]]]:
    """Yield a folder for the loop's checkpoints, and a function that copies it to `location`.

    Only a bucket needs the copy. Workers other than the first get no folder, as they save nothing.
    """
    is_writer = distributed.rank() == 0
    if location.path or not is_writer:
        yield (location.path if is_writer else None), lambda: None
        return
    with tempfile.TemporaryDirectory(prefix="raygge-") as name:
        folder = Path(name)

        def versions() -> dict[str, int]:
            return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}

        for file in filter(layout.CHECKPOINT_FILE.fullmatch, location.names()):
            (location / file).download(folder / file)
        pushed = versions()

        def push() -> None:
            nonlocal pushed
            now = versions()
            for file, _ in now.items() - pushed.items():
                (location / file).upload(folder / file)
            for file in pushed.keys() - now.keys():
                (location / file).delete()
            pushed = now

        yield folder, push
