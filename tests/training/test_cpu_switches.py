import pytest
import torch
from torch.profiler import profile

from raygge.backbones import onednn
from raygge.data.info import DataInfo
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.cpu_advice import cpu_advice
from raygge.training.loop import fit
from tests.commands import raygge_here, small

X86 = {"architecture": "x86_64", "avx512_f": True}
SKYLAKE, ZEN_3 = X86 | {"cpu_name": "Intel Xeon"}, X86 | {"cpu_name": "AMD EPYC", "avx512_f": False}
SAPPHIRE, ZEN_4 = SKYLAKE | {"amx_bf16": True}, X86 | {"cpu_name": "AMD EPYC", "avx512_bf16": True}
WIDE = {"method.name": "gge", "backbone.hidden_size": 1024}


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


@pytest.mark.parametrize(
    ("cpu", "settings", "said"),
    [
        (SKYLAKE, WIDE, []),
        (ZEN_3, WIDE, []),
        (SAPPHIRE, WIDE, ["=bfloat16"]),
        (ZEN_4, WIDE, ["=bfloat16", "onednn"]),
        (ZEN_4, {"method.name": "gge"}, []),
        (ZEN_4, WIDE | {"train.onednn": True}, []),
        (ZEN_4, WIDE | {"train.precision": "bfloat16"}, []),
        (ZEN_4, WIDE | {"method.name": "dlp"}, []),
        (SKYLAKE, {"method.name": "gge", "train.precision": "bfloat16"}, ["emulates"]),
    ],
)
def test_a_switch_is_suggested_only_where_it_should_win(monkeypatch, cpu, settings, said):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: cpu)
    config = toy_config(settings, epochs=1, batch_size=100)
    advice = cpu_advice(config, DataInfo.of(toy_dataset())) or ""
    assert [word for word in ("=bfloat16", "onednn", "emulates") if word in advice] == said


def test_the_advice_reaches_the_terminal(monkeypatch, tiny, tmp_path):
    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: SKYLAKE)
    flags = ["--set", "train.epochs=1", "--set", "train.precision=bfloat16", "--gpus-per-worker", 0]
    done = raygge_here("train", "--method", "baseline", *small(tiny, tmp_path), *flags)
    assert "only emulates bfloat16" in done.stderr
