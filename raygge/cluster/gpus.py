"""Whether this process can use the GPU that it was given, and if not, why and what to do."""

import os
import socket

import torch

from raygge.errors import UnusableGpuError
from raygge.training.devices import gpu_error


def training_device(gpus: float) -> torch.device:
    """Return the device for a worker that was given this many GPUs, after trying a product on it.

    A worker never falls back to the CPU, where a run would take days on a GPU node's bill.
    """
    if not gpus:
        return torch.device("cpu")
    problem = gpu_problem() or _product_problem()
    if problem:
        raise UnusableGpuError(problem)
    return torch.device("cuda")


def gpu_problem() -> str | None:
    """Return what can be told without making a CUDA context, which would hold the GPU's memory."""
    if not (torch.version.cuda or torch.version.hip):
        return _worded("it is a build without CUDA", "Install a CUDA build of torch there")
    # Ray's driver may hide the GPUs from itself alone. Each worker still tries its own.
    if os.environ.get("CUDA_VISIBLE_DEVICES") == "" or torch.cuda.is_available():
        return None
    return _product_problem()  # It fails, in the words of the GPU's driver.


def _product_problem() -> str | None:
    """Multiply two matrices on the GPU, and return the cause and the cure if that fails."""
    cause = gpu_error()
    if not cause:
        return None
    if any(sign in cause for sign in ("out of memory", "ALLOC_FAILED", "busy or unavailable")):
        cure = "End the programs that hold it (see `nvidia-smi`), or raise --gpus-per-worker"
    elif any(sign in cause for sign in ("no kernel image", "ARCH_MISMATCH")):
        cure = "Choose a GPU that this build of torch supports, or a build that supports this GPU"
    else:
        cure = (
            f"Give it a driver for CUDA {torch.version.cuda}, on a cloud through a newer machine "
            "image, or a build of torch that suits the driver that `nvidia-smi` shows"
        )
    first = cause.strip().partition("\n")[0].partition(". ")[0]
    return _worded(first.rstrip("."), cure)


def _worded(cause: str, cure: str) -> str:
    return (
        f"torch {torch.__version__} cannot use the GPU of {socket.gethostname()}: {cause}. "
        f"{cure}. To train on CPUs instead, give --gpus-per-worker 0."
    )
