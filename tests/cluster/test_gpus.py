"""A worker never trains on the CPU in place of its GPU. `tests/faults` shows that on real Ray."""

import contextlib
from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from raygge.cluster import executors
from raygge.cluster.gpus import gpu_problem, training_device
from raygge.cluster.resources import Allocation, Launch, Machines
from raygge.driver.run_results import Failed, WorkerLost
from raygge.errors import CaptureError, UnusableGpuError
from raygge.training import devices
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


@pytest.mark.parametrize(
    ("error", "afterwards", "told", "is_replaced"),
    [
        (RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED"), "uncorrectable ECC error", [], True),
        (RuntimeError("CUDNN_STATUS_EXECUTION_FAILED"), "device-side assert", [Failed], True),
        (CaptureError("a step could not be captured"), None, [], True),
        (RuntimeError("shapes cannot be multiplied"), None, [Failed], False),
    ],
)
def test_a_worker_whose_cuda_is_broken_is_not_reused(
    monkeypatch, error, afterwards, told, is_replaced
):
    from raygge.cluster import trial

    def execute(*arguments):
        raise error

    sent = []
    monkeypatch.setattr(trial, "training_device", lambda gpus: None)
    monkeypatch.setattr(trial, "this_node", lambda: "here")
    monkeypatch.setattr(trial, "execute", execute)
    monkeypatch.setattr(trial, "gpu_error", lambda: afterwards)
    monkeypatch.setattr(trial.tune, "report", lambda message: sent.append(trial.unpack(message)))
    launch = Launch(Allocation(1, 1, 1, 1), embedded=True)
    with pytest.raises(type(error)) if is_replaced else contextlib.nullcontext():
        trial.plain_trial(trial.pack((None, launch)))
    assert [type(result) for result in sent] == told


def test_after_a_failed_capture_the_run_goes_on_with_ordinary_steps(tmp_path, said):
    from raygge.cluster import trial, tuner

    scheduler = Mock(**{"suggest.return_value.key": "run", "fail_hung_runs.return_value": []})
    launch = Launch(Allocation(1, 1, 1, 1), embedded=True)
    adapter = tuner._Adapter(scheduler, lambda run: None, launch)
    assert trial.unpack(adapter.suggest("first"))[1].may_capture

    (text := tmp_path / "error.txt").write_text("raygge.errors.CaptureError: it was invalid")
    ended = SimpleNamespace(
        trial_id="first", is_finished=lambda: True, error_file=text, pickled_error_file=None
    )
    adapter.on_step_end(1, [ended])
    scheduler.on_result.assert_called_once_with("run", WorkerLost(text.read_text()))
    assert not trial.unpack(adapter.suggest("second"))[1].may_capture
    assert said == ["Warning: A CUDA graph failed, so runs now take ordinary steps."]


def test_a_model_is_scored_on_the_cpu_when_the_gpu_fails(monkeypatch):
    cuda_build(monkeypatch, "CUDA error: no kernel image is available", is_available=True)
    assert devices.move_for_scoring(torch.nn.Linear(1, 1)).type == "cpu"


def test_work_on_a_gpu_uses_tf32_and_needs_no_compiler(monkeypatch):
    chosen = []
    monkeypatch.setattr(torch, "set_float32_matmul_precision", chosen.append)
    devices.prepare(torch.device("cuda"))
    assert chosen == ["high"]
    assert torch.backends.python_native.is_operation_disabled("bmm")


@pytest.mark.parametrize(
    ("is_t4", "precision", "warnings"),
    [(True, "bfloat16", 1), (True, "float32", 0), (False, "bfloat16", 0)],
)
def test_a_gpu_that_only_emulates_bfloat16_gets_a_warning(
    monkeypatch, said, is_t4, precision, warnings
):
    def is_supported(including_emulation=True):
        return including_emulation or not is_t4

    monkeypatch.setattr(torch, "set_float32_matmul_precision", lambda precision: None)
    monkeypatch.setattr(torch.cuda, "is_bf16_supported", is_supported)
    devices.prepare(torch.device("cuda"), precision)
    assert sum("only emulates bfloat16" in message for message in said) == warnings
