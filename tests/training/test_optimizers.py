import subprocess
import sys

import pytest
import torch

from raygge.training.config import TrainConfig
from raygge.training.optimizers import Optimizer
from tests.training.test_devices import CPU, CUDA, needs_gpu

ON_A_CARD = [pytest.mark.cuda, needs_gpu]


@pytest.mark.parametrize(
    ("device", "capturable"),
    [(CPU, False), *(pytest.param(CUDA, x, marks=ON_A_CARD) for x in (False, True))],
)
@pytest.mark.parametrize("name", ["Adam", "AdamW", "Adamax"])
def test_weights_and_state_are_those_of_torchs_own_class(name, device, capturable):
    torch.manual_seed(0)
    ours = [torch.randn(3, 2, dtype=torch.float64, device=device) for _ in range(2)]
    theirs = [weight.clone() for weight in ours]
    train = TrainConfig(optimizer=name.lower(), weight_decay=0.1)
    optimizer = Optimizer(train, dict.fromkeys(ours, 1), capturable)
    reference = getattr(torch.optim, name)(theirs, weight_decay=0.1)
    for step in range(1, 6):
        optimizer.set_rates(0.2 / step)
        reference.param_groups[0]["lr"] = 0.2 / step
        for place, (one, other) in enumerate(zip(ours, theirs, strict=True)):
            one.grad = other.grad = None if place and step % 2 else torch.randn_like(one)
        optimizer.step()
        reference.step()
    close = {"rtol": 0, "atol": 1e-12 if device == CPU else 1e-5, "check_device": False}
    torch.testing.assert_close(ours, theirs, **close)
    states = [optimizer.state[w] for w in ours], [reference.state[w] for w in theirs]
    torch.testing.assert_close(*states, **close)


def test_training_does_not_import_torchs_compiler():
    script = """
import sys
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training import loop

config = toy_config({"method.name": "hqd_em"}, epochs=1, batch_size=100)
assert loop.fit(config, toy_dataset()).metrics
print("torch._dynamo" in sys.modules)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"
