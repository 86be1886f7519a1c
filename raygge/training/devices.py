"""How a process computes on its device, alike for training, scoring and estimates."""

import contextlib
import ctypes
import logging
import sys
from collections.abc import Iterator

import torch
from torch import nn

log = logging.getLogger(__name__)

_OMP_PAUSE_SOFT = 1
_SMALL_MODEL = 2_000_000  # weights


def prepare(device: torch.device, precision: str = "float32") -> None:
    """Set the process up for work on a GPU. A CPU needs nothing."""
    if device.type != "cuda":
        return
    torch.set_float32_matmul_precision("high")  # TF32, which cuDNN's GRU uses already
    # torch sends some of attention's products to Triton, which fails without a C compiler.
    if native := getattr(torch.backends, "python_native", None):
        native.disable_operations("bmm")
    if precision == "bfloat16" and not torch.cuda.is_bf16_supported(including_emulation=False):
        log.warning("This GPU only emulates bfloat16, so train.precision=float32 is faster.")


def gpu_error() -> str | None:
    """Return the error of a small product on this process's GPU, if it has one."""
    if not (torch.version.cuda or torch.version.hip):
        return None
    try:
        ones = torch.ones(8, 8, device="cuda")
        (ones @ ones).cpu()
    except RuntimeError as error:
        return str(error)
    return None


def move_for_scoring(model: nn.Module) -> torch.device:
    """Put a model on the GPU if one works and has room, and return the device that it is on."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    if (problem := gpu_error()) is None:
        try:
            device = torch.device("cuda")
            model.to(device)
            prepare(device)
            return device
        except torch.OutOfMemoryError as error:
            problem = str(error)
            model.cpu()
    log.warning("Scoring on the CPU, because the GPU failed: %s", problem.partition("\n")[0])
    return torch.device("cpu")


def is_small(model: nn.Module) -> bool:
    return sum(weight.numel() for weight in model.parameters()) < _SMALL_MODEL


@contextlib.contextmanager
def threads_for(model: nn.Module, available: int | None = None) -> Iterator[None]:
    """Compute with one thread for a small model, and otherwise with `available`, or as before.

    More threads gain nothing on a small model, and they change the order of sums, so the same seed
    would give other weights on a machine with more cores.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(1 if is_small(model) else available or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


@contextlib.contextmanager
def flushing_subnormals() -> Iterator[None]:
    """Treat subnormal numbers as 0, in this thread and in those with which torch computes.

    The moments of weights that get no gradient decay to such numbers, on which a CPU is very slow.
    """
    was_flushing = sys.float_info.min / 2 == 0
    _flush(True)
    try:
        yield
    finally:
        _flush(was_flushing)


def _flush(is_on: bool) -> None:
    torch.set_flush_denormal(is_on)
    # That sets one thread. OpenMP's are ended, and those that it starts again inherit the mode.
    has_pool = sys.platform == "linux" and torch.get_num_threads() > 1
    if has_pool and (end_threads := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        end_threads(_OMP_PAUSE_SOFT)
