"""What Tune runs for each job: the loop itself, or a Ray Train run that spreads it over workers."""

import os
import pickle
import tempfile
import threading
from typing import Any

import torch
from ray import tune

from raygge.cluster.gpus import training_device
from raygge.cluster.job import Job, crash, execute, explain
from raygge.cluster.resources import Launch
from raygge.cluster.survey import NEW_NODE_SECONDS, this_node
from raygge.driver.run_results import RunResult, WorkerUnfit
from raygge.errors import CaptureError, UnusableGpuError
from raygge.training.devices import gpu_error

# Tune and Train flatten, copy and print the dictionaries that they carry, so ours travel as bytes.
PAYLOAD = "payload"


def pack(value: object) -> dict[str, bytes]:
    return {PAYLOAD: pickle.dumps(value)}


def unpack(message: dict[str, Any]) -> Any:
    return pickle.loads(message[PAYLOAD])


def plain_trial(config: dict[str, Any]) -> None:
    """Train on one worker, in an actor that Tune reuses. Ray Train would cost far more."""
    job: Job
    launch: Launch
    job, launch = unpack(config)
    allocation = launch.allocation
    torch.set_num_threads(allocation.threads)

    def send(result: RunResult) -> None:
        tune.report(pack(result))

    final: RunResult
    try:
        device = training_device(allocation.gpus)
        final = execute(job, this_node(), device, send, allocation.gpus, launch.may_capture)
    except UnusableGpuError as error:
        final = WorkerUnfit(str(error))
    except Exception as error:
        if _needs_new_process(error, allocation.gpus):
            if _is_own_assertion(error):
                send(crash(error))
            raise  # Tune replaces the worker, and a run that has not failed goes on in the new one.
        final = explain(error) or crash(error)
    send(final)
    if isinstance(final, WorkerUnfit) and launch.spare:
        threading.Event().wait()  # While this worker holds the GPU, Ray gives it to no other run.


def _needs_new_process(error: Exception, gpus: float) -> bool:
    """A lasting fault of CUDA may first show as any error, such as one of cuBLAS or cuDNN."""
    if isinstance(error, torch.AcceleratorError | CaptureError):
        return True
    is_explained = explain(error) is not None
    return bool(gpus) and not is_explained and gpu_error() is not None


def _is_own_assertion(error: Exception) -> bool:
    """An index that is out of range on a GPU would be so on any other."""
    return any("device-side assert" in text for text in (str(error), gpu_error() or ""))


def distributed_trial(config: dict[str, Any]) -> None:
    """Train on several workers under Ray Train. This process only relays their results."""
    from ray.train import ControllerError, RunConfig, ScalingConfig, WorkerGroupError
    from ray.train.torch import TorchTrainer
    from ray.tune.integration.ray_train import TuneReportCallback

    from raygge.cluster.process_group import GroupConfig

    job, launch = unpack(config)
    allocation = launch.allocation
    # Train takes one report for each poll, and holds the loop to that pace.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.3")
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", str(NEW_NODE_SECONDS))
    # Train's own folder holds only its bookkeeping: the loop finds its checkpoints by itself.
    with tempfile.TemporaryDirectory(prefix="raygge-") as folder:
        trainer = TorchTrainer(
            _worker,
            train_loop_config=pack((job, allocation)),
            torch_config=GroupConfig(
                gpus=allocation.gpus, meeting_file=f"{folder}/group" if launch.embedded else None
            ),
            scaling_config=ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=allocation.gpus > 0,
                resources_per_worker={"CPU": allocation.cpus}
                | ({"GPU": allocation.gpus} if allocation.gpus else {}),
            ),
            run_config=RunConfig(
                name=job.run.key, storage_path=folder, callbacks=[TuneReportCallback()]
            ),
        )
        try:
            final = trainer.fit().return_value
        except ControllerError as error:
            if not isinstance(error.controller_failure, UnusableGpuError):
                raise
            final = WorkerUnfit(str(error.controller_failure))
        except WorkerGroupError as error:
            # A worker that died, or lost its peer, tells nothing. The driver then retries.
            told = [result for cause in error.worker_failures.values() if (result := _told(cause))]
            if not told:
                raise
            final = told[0]
    tune.report(pack(final))


class _WorkerError(Exception):
    """Ends every worker at once. One that merely returned would leave its peers waiting."""


def _worker(config: dict[str, Any]) -> RunResult:
    from ray.train import report as send

    from raygge.cluster.process_group import own_device

    job, allocation = unpack(config)
    torch.set_num_threads(allocation.threads)
    try:
        device = own_device(allocation.gpus)
        return execute(job, this_node(), device, lambda result: send(pack(result)))
    except Exception as error:
        # gloo reports a dead peer as a plain RuntimeError.
        if isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower():
            raise
        if _needs_new_process(error, allocation.gpus) and not _is_own_assertion(error):
            raise
        raise _WorkerError(explain(error) or crash(error)) from None


def _told(error: Exception) -> RunResult | None:
    return error.args[0] if isinstance(error, _WorkerError) else None
