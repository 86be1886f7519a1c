import pytest
import torch
from torch.profiler import profile

from raygge.backbones import onednn
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.loop import fit


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="torch lacks oneDNN")
@pytest.mark.parametrize(
    "settings",
    [{"method.name": "hqd_em", "backbone.name": name} for name in ("updn", "ban")]
    + [{"method.name": "hint", "method.baseline_epochs": 1}],
)
def test_onednn_changes_only_the_rounding(monkeypatch, settings):
    monkeypatch.setattr(onednn, "_FEWEST_ROWS", 0)
    monkeypatch.setattr(onednn, "_FEWEST_WEIGHTS", 0)

    def train(is_on):
        config = toy_config(settings | {"train.onednn": is_on}, epochs=1, batch_size=100)
        with profile() as seen:
            metrics = fit(config, toy_dataset()).history[-1]["metrics"]
        assert any("mkldnn_linear_backward" in op.name for op in seen.events()) == is_on
        return {name: value for name, value in metrics.items() if name.startswith("train/")}

    assert train(True) == pytest.approx(train(False), rel=1e-3)
