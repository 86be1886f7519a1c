"""The function that Tune runs for a job with several workers, which Ray Train spreads it over."""

import os
import sys
import tempfile
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch.distributed
from ray import train, tune
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.tune.integration.ray_train import TuneReportCallback

from raygge.cluster.gpus import training_device
from raygge.cluster.job import crash, execute, explain
from raygge.cluster.survey import NEW_NODE_SECONDS, this_node
from raygge.cluster.trial import is_own_assertion, needs_new_process, pack, unpack
from raygge.driver.run_results import RunResult, WorkerUnfit
from raygge.errors import UnusableGpuError


def distributed_trial(config: dict[str, Any]) -> None:
    """Train on several workers. This process only relays their results."""
    job, launch = unpack(config)
    allocation = launch.allocation
    resources = {"CPU": allocation.cpus}
    if allocation.gpus:
        resources["GPU"] = allocation.gpus
    # Train takes one report for each poll, and holds the loop to that pace.
    os.environ.setdefault("RAY_TRAIN_HEALTH_CHECK_INTERVAL_S", "0.3")
    os.environ.setdefault("RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S", str(NEW_NODE_SECONDS))
    # Train's own folder holds only its bookkeeping: the loop finds its checkpoints by itself.
    with tempfile.TemporaryDirectory(prefix="raygge-") as folder:
        trainer = TorchTrainer(
            _worker,
            train_loop_config=pack((job, allocation)),
            torch_config=_GroupConfig(
                gpus=allocation.gpus, meeting_file=f"{folder}/group" if launch.embedded else None
            ),
            scaling_config=train.ScalingConfig(
                num_workers=allocation.workers,
                use_gpu=allocation.gpus > 0,
                resources_per_worker=resources,
            ),
            run_config=train.RunConfig(
                name=job.run.key, storage_path=folder, callbacks=[TuneReportCallback()]
            ),
        )
        try:
            final = trainer.fit().return_value
        except train.ControllerError as error:
            if not isinstance(error.controller_failure, UnusableGpuError):
                raise
            final = WorkerUnfit(str(error.controller_failure))
        except train.WorkerGroupError as error:
            told = [e for e in error.worker_failures.values() if isinstance(e, _WorkerError)]
            if not told:  # A worker died, or lost its peer. The driver then retries.
                raise
            final = told[0].args[0]
    tune.report(pack(final))


class _WorkerError(Exception):
    """Carries a run's last result, and ends every worker. Returning would leave peers waiting."""


def _worker(config: dict[str, Any]) -> RunResult:
    job, allocation = unpack(config)
    torch.set_num_threads(allocation.threads)
    try:
        device = _own_device(allocation.gpus)
        return execute(job, this_node(), device, lambda result: train.report(pack(result)))
    except Exception as error:
        # gloo reports a dead peer as a plain RuntimeError.
        if isinstance(error, torch.distributed.DistError) or "gloo" in str(error).lower():
            raise
        if needs_new_process(error, allocation.gpus) and not is_own_assertion(error):
            raise
        raise _WorkerError(explain(error) or crash(error)) from None


@dataclass
class _GroupConfig(TorchConfig):
    gpus: float = 0
    meeting_file: str | None = None
    """For a private cluster. torch's usual store listens on every interface, and looks up hosts."""

    @property
    def backend_cls(self) -> type:
        return _Backend


def _own_device(gpus: float) -> torch.device:
    """Return this worker's device. Ray Train lets it see the GPUs of its peers on the node too."""
    if gpus and torch.cuda.is_available():
        try:
            torch.cuda.set_device(get_device())
        except RuntimeError:
            training_device(gpus)  # This gives the cause, if the GPU is at fault.
            raise
    device = training_device(gpus)
    return get_device() if device.type == "cuda" else device


class _Backend(TorchConfig().backend_cls):  # type: ignore[misc]
    """Forms the process group once each worker has tried its device, as NCCL would hide a cause."""

    def on_start(self, worker_group: Any, backend_config: _GroupConfig) -> None:
        backends = worker_group.execute(_backend_or_error, backend_config.gpus)
        for found in backends:
            if isinstance(found, UnusableGpuError):
                raise found
        chosen = replace(backend_config, backend=backends[0])  # type: ignore[call-arg]
        if chosen.meeting_file:
            worker_group.execute(_meet_in_file, chosen)
        else:
            super().on_start(worker_group, chosen)


def _backend_or_error(gpus: float) -> str | UnusableGpuError:
    """Return the backend, or the error, whose message Ray would bury if it were raised."""
    try:
        return "nccl" if _own_device(gpus).type == "cuda" else "gloo"
    except UnusableGpuError as error:
        return error


def _meet_in_file(config: _GroupConfig) -> None:
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    context = train.get_context()
    torch.distributed.init_process_group(
        config.backend,
        store=torch.distributed.FileStore(str(config.meeting_file), context.get_world_size()),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
        timeout=timedelta(seconds=config.timeout_s),
    )
