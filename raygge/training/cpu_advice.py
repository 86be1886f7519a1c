"""Says which of the switches for matrix products suits this machine's CPU."""

from dataclasses import replace

import torch

from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.training.config import RunConfig

_WIDE = 512
"""A narrower model spends most of its step outside matrix products."""


def cpu_advice(config: RunConfig, data: DataInfo) -> str | None:
    """Return what to tell a user who is about to train such a run on this CPU."""
    can, train = torch.cpu.get_capabilities(), config.train
    if train.precision == "bfloat16" and can["architecture"] == "x86_64" and not has_bfloat16():
        return "Warning: this CPU only emulates bfloat16, so train.precision=float32 is faster."
    is_chosen = train.precision != "float32" or train.onednn or train.compile
    if is_chosen or config.backbone.hidden_size < _WIDE:
        return None
    switches = {
        "train.precision=bfloat16": has_bfloat16() and _allows(config, data, precision="bfloat16"),
        # torch's default library, MKL, uses AVX-512 only on Intel's CPUs.
        "train.onednn=true": "AMD" in can.get("cpu_name", "")
        and can.get("avx512_f")
        and _allows(config, data, onednn=True),
    }
    if not (flags := [f"--set {switch}" for switch, wins in switches.items() if wins]):
        return None
    return f"Note: this CPU should train faster with {' or '.join(flags)} (docs/performance.md)."


def has_bfloat16() -> bool:
    """Return whether this is an x86 CPU that multiplies in bfloat16 itself."""
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def _allows(config: RunConfig, data: DataInfo, **changes: object) -> bool:
    try:
        replace(config, train=config.train.model_copy(update=changes)).check(data)
    except InputError:
        return False
    return True
