"""A config's starting values leave alone the weights that a user's backbone has loaded."""

import copy
import dataclasses

import pytest
import torch
from torch import nn

from raygge.backbones import Backbone, BackboneFactory
from raygge.backbones.layers import NormedLinear, kaiming_
from raygge.backbones.updn import UpDn
from tests.methods import harness as h

DATA = dataclasses.replace(h.info(), embeddings=torch.ones(h.PAD, 3))
PLAIN = Backbone.Config(name="own", hidden_size=4, embedding_size=3, pretrained_embeddings=False)
KAIMING = PLAIN.model_copy(update={"initialization": "kaiming"})


def network():
    return nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), NormedLinear(4, 4))


def by_state(source, assign=False):
    module = network()
    module.load_state_dict(copy.deepcopy(source.state_dict()), assign=assign)
    return module


def by_data(source):
    module = network()
    for ours, theirs in zip(module.parameters(), source.parameters(), strict=True):
        ours.data.copy_(theirs)
    return module


def holding(make):
    class Own(Backbone):
        def __init__(self, config, data):
            super().__init__(config, data)
            self.part, self.head = make(), nn.Linear(4, 4)

    return Own


def built(make):
    return BackboneFactory(holding(make), KAIMING, DATA)()


def assert_same(first, second):
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize(
    "load",
    [by_state, lambda source: by_state(source, assign=True), by_data, copy.deepcopy, lambda x: x],
    ids=["load_state_dict", "assigned", "through_data", "copied", "shared"],
)
def test_loaded_layers_are_kept_and_new_ones_are_redrawn(load):
    source = network()
    expected = copy.deepcopy(source)
    backbone = built(lambda: load(source))
    assert_same(backbone.part, expected)
    assert not backbone.head.bias.any()


def test_a_model_from_transformers_is_kept(tmp_path):
    transformers = pytest.importorskip("transformers")
    config = transformers.ViTConfig(
        hidden_size=8, num_hidden_layers=1, num_attention_heads=1, intermediate_size=8
    )
    (source := transformers.ViTModel(config)).save_pretrained(tmp_path)
    assert_same(built(lambda: transformers.ViTModel.from_pretrained(tmp_path)).part, source)


def test_a_loaded_encoder_and_classifier_get_no_starting_values():
    source = UpDn(PLAIN, DATA)

    class Warm(UpDn):
        def __init__(self, config, data):
            super().__init__(config, data)
            self.load_state_dict(source.state_dict())

    values = {"update_gate_bias": 2, "output_bias": -3, "pretrained_embeddings": True}
    assert_same(BackboneFactory(Warm, PLAIN.model_copy(update=values), DATA)(), source)


def started(initializer):
    layer = nn.Linear(4, 4)
    initializer(layer.weight)
    return layer


def test_an_adapter_that_starts_at_zero_stays_so_beside_loaded_layers():
    source = network()
    backbone = built(lambda: nn.Sequential(by_state(source), started(nn.init.zeros_)))
    assert not backbone.part[1].weight.any()


@pytest.mark.parametrize(
    "make",
    [
        network,
        lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True), 2),
        lambda: started(nn.init.orthogonal_),
        lambda: started(nn.init.zeros_),
    ],
    ids=["plain", "cloned_layers", "own_draw", "zeros"],
)
def test_a_backbone_that_loads_nothing_has_every_linear_layer_redrawn(make):
    torch.manual_seed(0)
    kaiming_(redrawn := holding(make)(KAIMING, DATA))
    state = torch.get_rng_state()
    torch.manual_seed(0)
    assert_same(built(make), redrawn)
    assert torch.equal(torch.get_rng_state(), state)
