"""Which groups move, in which order, and on the results of which forward passes."""

import gc
import weakref

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from raygge.methods.inverse_supervision import learn
from tests.methods import harness as h

WEIGHT = st.sampled_from([0, 0.5])
BIAS_WEIGHTS = {"gt_weight": WEIGHT, "gan_weight": WEIGHT, "distill_weight": WEIGHT}
MARGIN_WEIGHTS = {"angular_weight": WEIGHT, "ce_weight": WEIGHT, "supcon_weight": WEIGHT}


def events(name, **options):
    """Forward passes and updates, in the order in which one batch makes them."""
    method, step, found = h.build(name, **options), h.Recorder(), []
    batch = h.batch_of(torch.eye(6, 7, dtype=torch.float64))

    def bias_pass(module, arguments):
        image = "real" if arguments[0].features is batch.inputs.features else "noise"
        assert module.training == torch.is_grad_enabled()
        found.append(f"bias({image}, {'train' if module.training else 'eval'})")

    def update(loss, *groups, clip_apart=False):
        found.append(("|" if clip_apart else "+").join(groups).upper())

    method.backbone.register_forward_pre_hook(lambda *_: found.append("forward"))
    if hasattr(method, "bias"):
        method.bias["backbone"].register_forward_pre_hook(bias_pass)
    step.update = update
    learn(method, batch, step)
    assert all(module.training for module in method.modules())
    return found


@pytest.mark.parametrize(
    ("biases", "schedule", "expected"),
    [
        ("d", "tog", "forward TARGET"),
        ("d", "iter", "forward TARGET"),
        *((biases, "tog", "forward TARGET+BRANCH") for biases in ("q", "dq", "sf", "d_sf")),
        *((biases, "iter", "forward BRANCH TARGET+BRANCH") for biases in ("q", "dq")),
        *((biases, "iter", "forward BRANCH forward TARGET+BRANCH") for biases in ("sf", "d_sf")),
    ],
)
def test_gge(biases, schedule, expected):
    assert events("gge", biases=biases, schedule=schedule) == expected.split()


@given(st.fixed_dictionaries(BIAS_WEIGHTS), WEIGHT, st.sampled_from(["real", "noise"]))
def test_genb(weights, debias, image):
    expected = ["forward", "bias(noise, train)"]
    expected += ["BIAS"] * any(weights.values())
    expected += ["DISCRIMINATOR"] * bool(weights["gan_weight"])
    expected += [f"bias({image}, eval)", "TARGET"] * bool(debias)
    assert events("genb", **weights, debias_weight=debias, debias_image=image) == expected


@given(
    st.fixed_dictionaries(BIAS_WEIGHTS),
    st.fixed_dictionaries(MARGIN_WEIGHTS),
    WEIGHT,
    st.booleans(),
    st.sampled_from(["two_step", "joint"]),
)
def test_hqd_em(bias_weights, margin_weights, debias, use_em, update):
    expected = ["forward", "bias(noise, train)"]
    expected += ["DISCRIMINATOR"] * bool(bias_weights["gan_weight"])
    expected += ["BIAS"] * any(bias_weights.values())
    expected += ["bias(real, eval)"]
    if not (use_em and any(margin_weights.values())):
        expected += ["TARGET"] * bool(debias)
    elif debias and update == "two_step":
        expected += ["TARGET", "forward", "TARGET|MARGIN"]
    else:
        expected += ["TARGET|MARGIN"]
    options = bias_weights | margin_weights | {"use_em": use_em, "target_update": update}
    assert events("hqd_em", debias_weight=debias, **options) == expected


def test_the_joint_update_minimises_the_sum_of_the_two_steps():
    losses = {}
    for update in ("two_step", "joint"):
        step = h.Recorder()
        method = h.build("hqd_em", target_update=update, debias_weight=0.3)
        method.train_step(h.batch_of(torch.eye(6, 7, dtype=torch.float64)), step)
        losses[update] = sum(u.loss for u in step.updates if "target" in u.groups)
    torch.testing.assert_close(losses["joint"], losses["two_step"])


@given(st.fixed_dictionaries(MARGIN_WEIGHTS))
def test_rmlvqa(weights):
    assert events("rmlvqa", **weights) == ["forward", *["TARGET+MARGIN"] * any(weights.values())]


@pytest.mark.parametrize(
    ("name", "unclipped"),
    [
        ("gge", []),
        ("genb", ["discriminator"]),
        ("rmlvqa", ["margin"]),
        ("hqd_em", ["discriminator"]),
    ],
)
def test_which_groups_are_not_clipped(name, unclipped):
    assert [key for key, group in h.build(name).groups().items() if not group.clip] == unclipped


@pytest.mark.parametrize("name", ["baseline", "gge", "genb", "rmlvqa", "hqd_em"])
def test_inverse_supervision_repeats_the_whole_update(name):
    assert events(name, inverse_supervision=True) == 2 * events(name)


def test_inverse_supervision_leaves_no_cycle_that_holds_the_step():
    """A step may hold a CUDA graph's tensors, which must not wait for the collector."""
    method, step = h.build("baseline", inverse_supervision=True), h.Recorder()
    gc.disable()
    try:
        learn(method, h.batch_of(torch.eye(6, 7, dtype=torch.float64)), step)
        assert "inverse_loss" in step.logged
        step = weakref.ref(step)
        assert step() is None
    finally:
        gc.enable()
