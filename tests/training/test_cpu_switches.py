import sys

import pytest
import torch
from torch.profiler import profile

from raygge.backbones import layers
from raygge.methods.baseline import Baseline
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training import devices
from raygge.training.loop import fit


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize(
    "settings",
    [{"method.name": "hqd_em", "backbone.name": name} for name in ("updn", "ban")]
    + [{"method.name": "hint", "method.baseline_epochs": 1}],
)
def test_onednn_changes_only_the_rounding(monkeypatch, settings):
    monkeypatch.setattr(layers, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(layers, "_FEWEST_WEIGHTS", 0)

    def train(is_on):
        config = toy_config(settings | {"train.onednn": is_on}, epochs=1, batch_size=100)
        with profile() as seen:
            metrics = fit(config, toy_dataset()).history[-1]["metrics"]
        assert any("mkldnn_linear_backward" in op.name for op in seen.events()) == is_on
        return {name: value for name, value in metrics.items() if name.startswith("train/")}

    assert train(True) == pytest.approx(train(False), rel=1e-3)


@pytest.mark.skipif(sys.platform != "linux", reason="only there does it reach every thread")
def test_steps_flush_subnormal_numbers_in_every_thread_and_leave_the_process_as_it_was(monkeypatch):
    threads, seen = torch.get_num_threads(), []

    def share_kept():
        products = torch.full((1 << 18,), 1e-30) * 1e-10
        return float(products.view(torch.int32).bool().float().mean())

    def loss(method, *given, own=Baseline.loss):
        seen.append(share_kept())
        return own(method, *given)

    monkeypatch.setattr(Baseline, "loss", loss)
    monkeypatch.setattr(devices, "_SMALL_MODEL", 0)
    torch.set_num_threads(2)
    try:
        seen.append(share_kept())
        fit(toy_config({"method.name": "baseline"}, epochs=1, batch_size=200), toy_dataset())
        assert [*seen, share_kept()] == [1, 0, 1]
    finally:
        torch.set_num_threads(threads)
