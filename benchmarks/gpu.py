"""Runs the CUDA tests and then the GPU benchmark, from a checkout that need not be installed.

    python benchmarks/gpu.py > figures.json

It needs torch 2.11 or later, and these: h5py hypothesis numpy pydantic pytest pyyaml rich
safetensors scipy. The benchmark runs even if a test fails. A failed capture can break the tests
after it, so read the first failure.
"""

import subprocess
import sys
from pathlib import Path

import torch

ROOT = Path(__file__).absolute().parent.parent
TESTS = [f"tests/training/test_{n}.py" for n in ("devices", "loop", "optimizers", "cuda_graph")]


def main() -> int:
    if not torch.cuda.is_available():
        print(f"torch {torch.__version__} finds no GPU.", file=sys.stderr)
        return 2
    python = [sys.executable, "-u"]
    tests = subprocess.run(
        [*python, "-m", "pytest", "-q", "--tb=short", "-m", "cuda", *TESTS],
        cwd=ROOT,
        stdout=sys.stderr,
    )
    figures = subprocess.run([*python, "benchmarks/run.py", "--json", "--only", "gpu"], cwd=ROOT)
    return tests.returncode or figures.returncode


if __name__ == "__main__":
    sys.exit(main())
