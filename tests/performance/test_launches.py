import pytest
import torch

from benchmarks.samples import paper_sized
from raygge.data.info import DataInfo
from raygge.methods import METHODS
from raygge.training.presets import resolve
from tests.performance.launches import Counting, counted


def configure(tiny, method, preset):
    return resolve(
        {"method.name": method, "backbone.hidden_size": 8}, ["small", preset], DataInfo.of(tiny)
    )


@pytest.mark.parametrize("preset", ["small", "released"])
@pytest.mark.parametrize("method", METHODS)
def test_no_step_would_wait_for_a_gpu(tiny, method, preset):
    assert counted(configure(tiny, method, preset), tiny, steps=4)[1] == {}


def test_released_hqd_em_on_ban_launches_under_4000_ops(tmp_path):
    dataset = paper_sized(tmp_path / "data", 16)
    settings = {"method.name": "hqd_em", "backbone.hidden_size": 8}
    config = resolve(settings, ["released"], DataInfo.of(dataset))
    assert config.method.target_update == "two_step"
    assert (config.backbone.name, config.backbone.counter) == ("ban", True)
    assert 1000 < counted(config, dataset)[0] < 4000


@pytest.mark.parametrize(
    "waiting", [lambda x: x.prod(1).sum().backward(), lambda x: x[:, [0, 1]], lambda x: x[x > 0]]
)
def test_the_count_sees_waits_that_the_meta_device_hides(waiting):
    x = torch.ones(2, 3, requires_grad=True)
    with Counting() as mode:
        waiting(x)
    assert mode.waits
