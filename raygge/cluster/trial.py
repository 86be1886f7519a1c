"""The function that Tune runs for a job with one worker, and what it shares with `ray_train`."""

import pickle
import threading
from typing import Any

import torch
from ray import tune

from raygge.cluster.gpus import training_device
from raygge.cluster.job import Job, crash, execute, explain
from raygge.cluster.resources import Launch
from raygge.cluster.survey import this_node
from raygge.driver.run_results import RunResult, WorkerUnfit
from raygge.errors import CaptureError
from raygge.training.devices import gpu_error

# Tune and Train flatten, copy and print the dictionaries that they carry, so ours travel as bytes.
_PAYLOAD = "payload"


def pack(value: object) -> dict[str, bytes]:
    return {_PAYLOAD: pickle.dumps(value)}


def unpack(message: dict[str, Any]) -> Any:
    return pickle.loads(message[_PAYLOAD])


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
    except Exception as error:
        if needs_new_process(error, allocation.gpus):
            if is_own_assertion(error):
                send(crash(error))
            raise  # Tune replaces the worker, and a run that has not failed goes on in the new one.
        final = explain(error) or crash(error)
    send(final)
    if isinstance(final, WorkerUnfit) and launch.spare:
        threading.Event().wait()  # While this worker holds the GPU, Ray gives it to no other run.


def needs_new_process(error: Exception, gpus: float) -> bool:
    """Return whether CUDA may be broken for good. That can show as any error, such as cuDNN's."""
    if isinstance(error, torch.AcceleratorError | CaptureError):
        return True
    is_explained = explain(error) is not None
    return bool(gpus) and not is_explained and gpu_error() is not None


def is_own_assertion(error: Exception) -> bool:
    """Return whether the run's own kernel failed, as on a bad index, and would on any GPU."""
    return any("device-side assert" in text for text in (str(error), gpu_error() or ""))
