"""Measures raygge beside the plain baseline. docs/performance.md has the figures.

    python benchmarks/run.py [--json] [--only NAME ...]

Use an idle machine. The data takes 3.3 GB in the temporary folder.
"""

import argparse
import contextlib
import json
import os
import platform
import re
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import torch
import yaml

ROOT = str(Path(__file__).absolute().parent.parent)
if __name__ == "__main__":
    sys.path[0] = os.environ["PYTHONPATH"] = ROOT

from benchmarks import steps  # noqa: E402
from benchmarks.samples import paper_sized  # noqa: E402
from raygge.data.builtin import generate  # noqa: E402
from raygge.data.dataset import Dataset  # noqa: E402

_SMALL, _TWO_GB = 512, 6800  # images


def parts(folder: Path) -> dict[str, Callable[[], Any]]:
    """Imported only when asked for, so that the first few need nothing but torch's stack."""

    @cache
    def store(images: int, dtype: str = "float32") -> Path:
        return paper_sized(folder / f"{images}-{dtype}", images, dtype).path

    def module(name: str) -> Any:
        return __import__(f"benchmarks.{name}", fromlist=[name])

    def workers() -> Any:
        generate(folder / "builtin", {"train": 1000, "val": 100, "test": 100})
        return module("workers").all_reduce(store(_SMALL), folder / "builtin", folder)

    return {
        "flops": lambda: steps.flops(Dataset(store(_SMALL))),
        "sweep_flops": lambda: steps.sweep_flops(Dataset(store(_SMALL))),
        "steps": lambda: steps.step_times(Dataset(store(_SMALL)), steps.CPU),
        "switches": lambda: steps.switch_times(Dataset(store(_SMALL))),
        "saving": lambda: steps.saving_times(Dataset(store(_SMALL)), folder / "saved"),
        "copies": lambda: module("loading").copies(store(_TWO_GB)),
        "data": lambda: module("loading").rates(
            Dataset(store(_TWO_GB)), Dataset(store(_TWO_GB, "float16"))
        ),
        "workers": workers,
        "start": lambda: module("commands").start_up(folder),
        "overhead": lambda: module("commands").overhead(folder),
    }


def hardware() -> dict[str, Any]:
    cpu = platform.processor()
    with contextlib.suppress(OSError, IndexError):
        cpu = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    gpu = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    return {"cpu": cpu, "cores": os.cpu_count(), "gpu": gpu, "torch": str(torch.__version__)}


def main() -> None:
    with tempfile.TemporaryDirectory(prefix="raygge-") as folder:
        known = parts(Path(folder))
        parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
        parser.add_argument("--json", action="store_true")
        parser.add_argument("--only", nargs="+", choices=known, default=list(known))
        arguments = parser.parse_args()
        torch.set_num_threads(1)
        found = {"hardware": hardware()}
        for name in arguments.only:
            found[name] = json.loads(
                json.dumps(known[name]()), parse_float=lambda x: float(f"{float(x):.4g}")
            )
            print(f"{name}: {json.dumps(found[name])}", file=sys.stderr)
    print(json.dumps(found) if arguments.json else yaml.safe_dump(found, sort_keys=False))


if __name__ == "__main__":
    main()
