"""The GPU path: what can be checked without a GPU, and under `-m cuda` the rest."""

import dataclasses
import functools

import numpy as np
import pytest
import torch

from raygge.cluster import packing
from raygge.data import loading
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.errors import InputError
from raygge.methods import METHODS
from raygge.methods.inverse_supervision import learn
from raygge.training.checkpoint import Checkpoint
from raygge.training.evaluation import evaluate
from raygge.training.loop import fit
from raygge.training.presets import resolve
from raygge.training.step import Stepper

CPU, CUDA, META = map(torch.device, ("cpu", "cuda", "meta"))
PROBE_THEIR_INPUTS = ("mfe",)
WHOLE_NETWORKS = ("dlp", "gvqa")
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
ROWS = np.arange(8)
RUNS = [{"method.name": name} for name in METHODS]
RUNS += [
    {"method.name": "rmlvqa", "backbone.name": name} for name in ("smrl", "ban", "vision_only")
]
RUNS += [{"method.name": "hqd_em", "backbone.name": "ban", "backbone.counter": True}]
# Two backbones in a step, probed inputs, a second stage, no backbone, and a backbone with boxes.
TRACED = [{"method.name": name} for name in ("genb", "mfe", "hint", "dlp")]
TRACED += [{"method.name": "rmlvqa", "backbone.name": "ban", "backbone.counter": True}]


def name_of(settings):
    return "-".join(map(str, settings.values()))


class MetaStepper(Stepper):
    """Meta tensors have no values and no random generator."""

    def _draw(self, sampler, shape):
        return sampler(self._size, *shape, device=META)


@pytest.mark.parametrize("settings", RUNS, ids=name_of)
def test_a_step_reads_no_value_back_and_mixes_in_no_cpu_tensor(tiny, settings):
    """On the meta device, either would raise."""
    data = DataInfo.of(tiny)
    config = resolve(settings, ["small"], data)
    method = config.build(data).to(META)
    stepper = MetaStepper(method, config.train, config.seed, META)
    stepper._device = CPU  # for the generator that start_epoch makes
    batch = Loader(tiny, "train", META).batch(ROWS)
    masked = dataclasses.replace(batch.inputs, region_mask=batch.inputs.visible)
    stepper.start_epoch(config.epochs - 1)
    stepper.start_batch(0, 1, len(ROWS))

    learn(method, dataclasses.replace(batch, inputs=masked), stepper)

    assert any(optimizer.state for optimizer in stepper.optimizers.values())
    assert method.eval().predict(batch.inputs).scores.shape == batch.labels.shape


@pytest.mark.parametrize("settings", [RUNS[0], *RUNS[len(METHODS) :]], ids=name_of)
def test_bfloat16_is_close_to_float32_and_keeps_float32_weights(tiny, settings):
    data, batch = DataInfo.of(tiny), Loader(tiny, "train", CPU).batch(ROWS)
    exact, rounded = (
        resolve(settings | {"train.precision": precision, "train.epochs": 1}, ["small"], data)
        for precision in ("float32", "bfloat16")
    )
    ours, theirs = (c.build(data).eval().backbone(batch.inputs).logits for c in (rounded, exact))
    assert ours.dtype == torch.float32
    assert 0 < (ours - theirs).norm() < 0.05 * theirs.norm()
    assert {weight.dtype for weight in fit(rounded, tiny).method().parameters()} == {torch.float32}


@pytest.mark.parametrize("device", [CPU, pytest.param(CUDA, marks=[pytest.mark.cuda, needs_gpu])])
def test_resident_features_give_the_same_batches(tiny, monkeypatch, device):
    monkeypatch.setattr(loading, "_resident", {})
    monkeypatch.setattr(loading, "_BLOCK_ROWS", 1000)
    rows = np.arange(tiny.sizes["test"])[::-1]
    mapped = Loader(tiny, "test", device).inputs(rows).features

    loading.load_features(tiny, device)

    assert torch.equal(Loader(tiny, "test", device).inputs(rows).features, mapped)
    loading.resident_features(tiny, device).zero_()
    assert not Loader(tiny, "test", device).inputs(rows).features.any()


def one_epoch(dataset, settings, device=CPU):
    fixed = {"train.epochs": 1, "backbone.attention_dropout": 0, "backbone.classifier_dropout": 0}
    return fit(resolve(settings | fixed, ["small"], DataInfo.of(dataset)), dataset, device=device)


@pytest.mark.slow
@pytest.mark.parametrize("settings", TRACED, ids=name_of)
def test_each_kind_of_step_trains_the_same_through_traced_graphs(tiny, monkeypatch, settings):
    """With torch's tracing and its rules for autograd, but without generating kernels."""
    graphs = []
    if settings["method.name"] in WHOLE_NETWORKS:
        with pytest.raises(InputError, match="has none"):
            one_epoch(tiny, settings | {"train.compile": True})
        return

    def backend(graph, inputs):
        graphs.append(graph)
        return torch._dynamo.lookup_backend("aot_eager")(graph, inputs)

    monkeypatch.setattr(torch, "compile", functools.partial(torch.compile, backend=backend))
    settings = settings | {"train.precision": "float64", "train.batch_size": 200}
    compiled, eager = (one_epoch(tiny, settings | {"train.compile": x}) for x in (True, False))
    assert graphs or settings["method.name"] in PROBE_THEIR_INPUTS
    assert compiled.history[-1]["metrics"] == pytest.approx(eager.history[-1]["metrics"])


@pytest.mark.slow
def test_compiled_kernels_train_the_same(tiny):
    settings = {"method.name": "gge", "train.precision": "float64", "train.batch_size": 200}
    compiled, eager = (one_epoch(tiny, settings | {"train.compile": x}) for x in (True, False))
    torch.testing.assert_close(compiled.weights, eager.weights, rtol=0, atol=1e-6)


@pytest.mark.cuda
@needs_gpu
@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
@pytest.mark.parametrize("settings", RUNS, ids=name_of)
def test_every_method_trains_on_a_gpu_and_opens_on_a_cpu(tiny, tmp_path, settings, precision):
    if settings["method.name"] in WHOLE_NETWORKS and precision == "bfloat16":
        pytest.skip("it is refused")
    final = one_epoch(tiny, settings | {"train.precision": precision}, CUDA)
    final.save(tmp_path / "model")
    found = evaluate(Checkpoint.load(tmp_path / "model").method(), tiny, ["val"], 64)
    assert found["val/accuracy"] == pytest.approx(final.metrics["val/accuracy"], abs=3)


@pytest.mark.cuda
@needs_gpu
def test_batches_gathered_ahead_for_a_gpu_are_the_cpus(tiny):
    parts = np.split(np.arange(600), 20)
    both = (Loader(tiny, "train", device).batches(parts) for device in (CUDA, CPU))
    for ours, theirs in zip(*both, strict=True):
        assert torch.equal(ours.inputs.features.cpu(), theirs.inputs.features)
        assert torch.equal(ours.labels.cpu(), theirs.labels)


@pytest.mark.cuda
@needs_gpu
def test_a_wider_model_is_measured_to_take_more_of_the_card(tiny):
    def use(width):
        settings = {"method.name": "gge", "backbone.hidden_size": width}
        return packing.measure([resolve(settings, ["small"], DataInfo.of(tiny)).settings()], tiny)

    narrow, wide = use(48), use(2048)
    assert 0 < narrow.run < wide.run < wide.gpu
    assert 0 < narrow.busy < 1
