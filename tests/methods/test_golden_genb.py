import pytest
from torch import nn

from raygge.methods import losses
from tests.methods import harness as h
from tests.support import golden_cases

pytestmark = pytest.mark.golden


@golden_cases("genb")
@pytest.mark.parametrize(("name", "options"), [("genb", {}), ("hqd_em", {"use_em": False})])
def test_bias_discriminator_and_debias_losses(case, name, options, monkeypatch):
    leaves = h.leaves(case, "z", "zb_noise", "zb_real", "disc_weight", "disc_bias")
    batch = h.batch_of(h.tensor(case["inputs"]["y"]))
    method = h.build(name, **{"distill_form": "softmax_kl"} | h.switches(case), **options)
    method.backbone = h.fixed_backbone(leaves["z"])
    method.bias["backbone"] = h.fixed_backbone(
        lambda inputs: leaves["zb_real" if inputs is batch.inputs else "zb_noise"].clone()
    )
    method.discriminator = nn.Linear(7, 1)
    h.share_weight(method.discriminator, "weight", leaves["disc_weight"])
    h.share_weight(method.discriminator, "bias", leaves["disc_bias"])
    calls = []
    monkeypatch.setattr(losses, "binary_cross_entropy", h.spy(losses.binary_cross_entropy, calls))
    step = h.Recorder()
    method.train_step(batch, step)

    names = {"discriminator": "loss_disc", "bias": "loss_bias", "target": "loss_debias"}
    minimised = {names[update.groups[0]]: update.loss for update in step.updates}
    found = step.logged | minimised | {"loss": minimised["loss_debias"], "t": calls[-1][1]}
    h.assert_outputs(case, found)
    nested = {"loss": case["grads"]} if "loss" in case["outputs"] else case["grads"]
    for loss, expected in nested.items():
        h.assert_gradients(expected, found[loss], leaves)
    nothing = [[0] * 7] * 6
    h.assert_gradients({"z": nothing}, found["loss_bias"], leaves)
    h.assert_gradients({"z": nothing, "zb_noise": nothing}, found["loss_disc"], leaves)
    h.assert_gradients({"zb_real": nothing, "zb_noise": nothing}, found["loss_debias"], leaves)
