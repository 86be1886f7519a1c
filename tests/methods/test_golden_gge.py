import pytest

from raygge.methods import losses
from tests.methods import harness as h
from tests.support import golden_cases

pytestmark = pytest.mark.golden


def train(case, monkeypatch, name, **options):
    leaves = h.leaves(case, "z", "u", "u_inner")
    method = h.build(name, h.info(prior=h.tensor(case["inputs"]["b_d"])), **options)
    method.backbone = h.fixed_backbone(leaves["z"])
    method.branch = h.FixedBranch(leaves["u"], leaves.get("u_inner"))
    calls = []
    for family, loss in losses.FAMILIES.items():
        monkeypatch.setitem(losses.FAMILIES, family, h.spy(loss, calls))
    step = h.Recorder()
    method.train_step(h.batch_of(h.tensor(case["inputs"]["y"])), step)

    loss = sum(update.loss for update in step.updates)
    targets = {"t_base" if logits is leaves["z"] else "t_branch": t for logits, t in calls}
    h.assert_outputs(case, step.logged | targets | {"loss": loss})
    h.assert_gradients(case["grads"], loss, leaves)


def check(case, monkeypatch):
    options = h.switches(case)
    if "biases" not in options:
        name = case["switches"]["method"]
        literal = {"combine": "sum"} if name == "sum_dq" else {}
        return train(case, monkeypatch, name, **options, **literal)
    self_ensemble = {"d": "d", "q": "sf", "dq": "d_sf"}[options["biases"]]
    for biases in (options["biases"], self_ensemble):
        for schedule in ("tog", "iter"):
            train(case, monkeypatch, "gge", **options | {"biases": biases, "schedule": schedule})


@golden_cases("gge_bce")
def test_sigmoid_family(case, monkeypatch):
    check(case, monkeypatch)


@golden_cases("gge_sxce")
def test_softmax_family(case, monkeypatch):
    check(case, monkeypatch)
