"""Every built-in method and backbone keeps the contract, and the checks catch those that do not."""

import itertools

import pytest

from raygge import testing
from raygge.backbones import BACKBONES
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.methods import METHODS
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.loop import fit
from tests.models import tiny_text, with_model
from tests.support import ROOT

FAULTY = ROOT / "tests" / "methods" / "faulty.py"
RUNS = {
    **{name: {"method.name": name} for name in METHODS},
    **{name: {"method.name": "baseline", "backbone.name": name} for name in list(BACKBONES)[1:]},
    "gge-iter": {"method.name": "gge", "method.schedule": "iter", "method.biases": "d_sf"},
    "example": {"method.name": f"{ROOT / 'examples' / 'reweight.py'}:Reweight"},
    "jtt": {"method.name": f"{ROOT / 'examples' / 'jtt.py'}:JTT"},
}


@pytest.mark.parametrize("check", ["config", "learns", "updates", "resume"])
@pytest.mark.parametrize("run", RUNS)
def test_contract(run, check):
    getattr(testing, f"check_{check}")(with_model(RUNS[run], 8))


@pytest.mark.slow
def test_two_workers_match_one():
    counter = {"backbone.name": "ban", "backbone.counter": True}
    testing.check_two_workers(
        *(with_model(settings, 8) for settings in RUNS.values()),
        {"method.name": "hqd_em", "backbone.text_encoder": tiny_text(), "train.accumulate": 2},
        {"method.name": "rand_img", "backbone.text_encoder": "vgqe", "train.weight_decay": 0.1},
        {"method.name": "rand_img", **counter},
        {"method.name": "lmh", "method.inverse_supervision": True},
        {"method.name": "hqd_em", "method.hqd_sampling": "padded_batch", **counter}
        | {"method.debias_image": "noise", "method.supcon_form": "batch"},
    )


@pytest.mark.parametrize(
    ("name", "check", "message"),
    [
        ("Unlearning", "learns", "val/accuracy is"),
        ("Forgetful", "resume", "resumed run ends with another"),
        ("Meddling", "updates", "moved outside an update"),
        ("Ungrouped", "updates", "in no group"),
        ("Unrepeatable", "config", "method.rate: was"),
        pytest.param("Local", "two_workers", "two workers differ", marks=pytest.mark.slow),
    ],
)
def test_a_broken_method_fails_its_check(name, check, message):
    with pytest.raises(AssertionError, match=message):
        getattr(testing, f"check_{check}")({"method.name": f"{FAULTY}:{name}"})


# Each method meets one further backbone, and those that reach into a backbone meet them all.
OTHERS = list(BACKBONES)[1:]
PAIRS = {*zip(METHODS, itertools.cycle(OTHERS)), *itertools.product(("hqd_em", "css"), OTHERS)}


@pytest.mark.parametrize(("method", "backbone"), sorted(PAIRS))
def test_a_method_runs_on_another_backbone_or_is_refused(method, backbone):
    settings = with_model({"method.name": method, "backbone.name": backbone}, 8)
    if method in ("dlp", "gvqa"):
        with pytest.raises(InputError, match="is a whole network"):
            toy_config(settings, epochs=1, batch_size=100)
        return
    if backbone == "vision_only" and method in ("hqd_em", "hint", "scr", "css", "mfe"):
        with pytest.raises(InputError, match="vision_only ignores it"):
            toy_config(settings, epochs=1, batch_size=100)
        settings["backbone.attention"] = "question"
    if backbone == "ban":
        settings["backbone.counter"] = True
    config, dataset = toy_config(settings, epochs=1, batch_size=100), toy_dataset()
    before = config.build(DataInfo.of(dataset)).state_dict()
    after = fit(config, dataset).weights
    assert not after["backbone.classifier.2.bias"].equal(before["backbone.classifier.2.bias"])
