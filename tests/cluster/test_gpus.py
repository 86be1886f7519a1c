"""A worker never trains on the CPU in place of its GPU. `tests/faults` shows that on real Ray."""

import pytest
import torch

from raygge.cluster import executors
from raygge.cluster.gpus import gpu_problem, training_device
from raygge.cluster.resources import Machines
from raygge.errors import UnusableGpuError
from tests.commands import raygge_here, result_here, small

OLD_DRIVER = (
    "The NVIDIA driver on your system is too old (found version 12020). Please update your GPU "
    "driver by downloading and installing a new version from the URL: http://www.nvidia.com"
)


def cuda_build(patch, error, is_available):
    def fail(*arguments, **options):
        raise RuntimeError(error)

    patch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    patch.setattr(torch.version, "cuda", "13.0")
    patch.setattr(torch.cuda, "is_available", lambda: is_available)
    patch.setattr(torch, "ones", fail)


@pytest.mark.parametrize(
    ("error", "is_available", "expected"),
    [
        (OLD_DRIVER, False, r"too old \(found version 12020\)\. Give it a driver for CUDA 13.0"),
        ("CUDA error: no kernel image is available\nSearch for", True, "available. Choose a GPU"),
        ("CUDA error: out of memory", True, "End the programs that hold it"),
    ],
)
def test_each_cause_has_its_cure(monkeypatch, error, is_available, expected):
    cuda_build(monkeypatch, error, is_available)
    with pytest.raises(UnusableGpuError, match=f"{expected}.*--gpus-per-worker 0"):
        training_device(0.25)
    assert (gpu_problem() is None) == is_available
    assert training_device(0) == torch.device("cpu")


def test_a_process_that_hides_the_gpus_does_not_speak_for_its_node(monkeypatch):
    cuda_build(monkeypatch, "No CUDA GPUs are available", is_available=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert gpu_problem() is None
    with pytest.raises(UnusableGpuError, match="No CUDA GPUs are available"):
        training_device(1)


def test_training_in_this_process_stops_too_unless_cpus_are_asked_for(monkeypatch, tiny, tmp_path):
    monkeypatch.setattr(executors, "this_machine", lambda: Machines(cpus=1, gpus=1))
    monkeypatch.setattr(torch.version, "cuda", None)
    command = ["train", "--method", "baseline", *small(tiny, tmp_path), "--set=train.epochs=1"]
    assert "it is a build without CUDA" in raygge_here(*command, status=1).stderr
    assert "val/accuracy" in result_here(*command, "--gpus-per-worker", 0)["metrics"]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_sound_gpu_passes():
    assert training_device(1).type == "cuda"
