"""Ray Train's process group, formed only once each worker has shown that it can use its device.

NCCL's own errors would hide the cause. On an embedded cluster the workers meet in a file, because
torch's usual meeting point listens on every interface and looks up host names.
"""

import os
import sys
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any

import torch.distributed
from ray.train import get_context
from ray.train.torch import TorchConfig, get_device

from raygge.cluster.gpus import training_device
from raygge.errors import UnusableGpuError


@dataclass
class GroupConfig(TorchConfig):
    gpus: float = 0
    meeting_file: str | None = None

    @property
    def backend_cls(self) -> type:
        return _Backend


def own_device(gpus: float) -> torch.device:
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
    def on_start(self, worker_group: Any, backend_config: GroupConfig) -> None:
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
    """The error is returned, since Ray would bury a raised one's message in a traceback."""
    try:
        return "nccl" if own_device(gpus).type == "cuda" else "gloo"
    except UnusableGpuError as error:
        return error


def _meet_in_file(config: GroupConfig) -> None:
    for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
        os.environ[name] = "lo0" if sys.platform == "darwin" else "lo"
    context = get_context()
    torch.distributed.init_process_group(
        config.backend,
        store=torch.distributed.FileStore(str(config.meeting_file), context.get_world_size()),
        rank=context.get_world_rank(),
        world_size=context.get_world_size(),
        timeout=timedelta(seconds=config.timeout_s),
    )
