"""The CUDA tests and the GPU's figures, from a checkout that need not be installed.

    python benchmarks/gpu.py tests
    python benchmarks/gpu.py figures > figures.jsonl

Each is meant to take under ten minutes. They need torch 2.11 or later, and these: filelock h5py
hypothesis numpy pydantic pytest pyyaml rich safetensors scipy. Each figure is the seconds of an
epoch as long as VQA-CP v2's, and is printed as a line of JSON as soon as it is known.
"""

import argparse
import gc
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

ROOT = Path(__file__).absolute().parent.parent
if __name__ == "__main__":
    sys.path[0] = str(ROOT)

from benchmarks import steps  # noqa: E402
from benchmarks.run import hardware  # noqa: E402
from benchmarks.samples import paper_sized  # noqa: E402
from raygge.backbones import text  # noqa: E402
from raygge.data.dataset import Dataset  # noqa: E402
from raygge.data.loading import keep_on_card  # noqa: E402

TESTS = [f"tests/training/test_{n}.py" for n in ("devices", "loop", "optimizers", "cuda_graph")]
TESTS += ["tests/backbones/test_packed_gru.py"]
_IMAGES, _STEPS = 6800, 120


def measurements(
    dataset: Dataset, device: torch.device, count: int
) -> Iterator[tuple[str, Callable[[], float]]]:
    """Yield the default sweep's epoch first. A capture that fails can break CUDA, so it is last."""

    def sweep(changes: dict[str, object]) -> float:
        return steps.epoch_seconds(steps.sweeps_config(dataset, changes), dataset, device, count)

    def with_all_padding() -> float:
        with mock.patch.object(text, "packed_gru", steps.with_all_padding):
            return sweep({})

    yield "the default sweep", partial(sweep, {})
    # Plain has only the authors' variant, which shortens the questions of every other batch.
    theirs = steps.config_of("hqd_em", dataset, steps.sweeps_config(dataset).train.batch_size)
    yield "plain", partial(steps.plain_epoch_seconds, theirs, dataset, device, count // 4)
    yield "plain's variant in raygge", partial(steps.epoch_seconds, theirs, dataset, device, count)
    yield "the GRU reads all padding", with_all_padding
    yield "bfloat16", partial(sweep, {"train.precision": "bfloat16"})
    keep_on_card(dataset, device, 1)
    yield "features on the card", partial(sweep, {})
    yield "features on the card, compile", partial(sweep, {"train.compile": True})
    yield "features on the card, cuda_graph", partial(sweep, {"train.cuda_graph": True})


def figures() -> int:
    print(json.dumps(hardware()), flush=True)
    failures = 0
    with tempfile.TemporaryDirectory(prefix="raygge-") as folder:
        dataset = paper_sized(Path(folder), _IMAGES)
        for name, measure in measurements(dataset, torch.device("cuda"), _STEPS):
            try:
                found: dict[str, object] = {"epoch_seconds": round(measure(), 1)}
            except Exception as error:  # Time on a card is scarce, so the other figures go on.
                found, failures = {"error": repr(error)}, failures + 1
            print(json.dumps({"name": name} | found), flush=True)
            gc.collect()
    return 1 if failures else 0


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("part", choices=["tests", "figures"])
    part = parser.parse_args().part
    if not torch.cuda.is_available():
        print(f"torch {torch.__version__} finds no GPU.", file=sys.stderr)
        return 2
    if part == "figures":
        return figures()
    command = [sys.executable, "-u", "-m", "pytest", "-q", "--tb=short", "-m", "cuda", *TESTS]
    return subprocess.run(command, cwd=ROOT).returncode


if __name__ == "__main__":
    sys.exit(main())
