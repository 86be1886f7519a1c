import dataclasses

import pytest
import torch

from raygge.backbones import BACKBONES, BackboneFactory, backbone_class
from raygge.backbones.layers import NormedLinear
from raygge.config import section
from raygge.data.batch import Inputs
from raygge.errors import InputError
from raygge.training.config import RunConfig
from tests.methods import harness as h
from tests.support import golden_cases

LAYERS = {
    "cls_1": "classifier.0",
    "cls_2": "classifier.2",
    "att_v": "attention.regions",
    "att_q": "attention.question",
    "att_out": "attention.score",
    "q_net": "question_projection",
    "v_net": "image_projection",
    "block_q": "block_question.projection",
    "block_v": "block_image.projection",
    "chunk_q": "block_question.chunks",
    "chunk_v": "block_image.chunks",
    "glimpse_v": "glimpse_regions",
    "glimpse_q": "glimpse_words",
    "embedding": "encoder.embedding.weight",
    "gru": "encoder.gru",
    "att_h": "attention_weight",
    "att_bias": "attention_bias",
    "count_f": "counter.slopes",
}
BAN_LAYERS = LAYERS | {"att_v": "attention_regions", "att_q": "attention_words"}
VARIANTS = [
    *((name, {}) for name in BACKBONES if name != "lxmert"),  # test_text_encoders.py has that
    ("ban", {"counter": True}),
    ("vision_only", {"attention": "question"}),
]


def make(name, **options):
    torch.manual_seed(0)
    kind = backbone_class(name)
    sizes = {"hidden_size": 4, "embedding_size": 3}
    config = kind.Config(name=name, **section(kind.small, "backbone") | sizes | options)
    return BackboneFactory(kind, config, h.info(feature_size=5, words=6))().double().eval()


def named(path, value):
    """The tensors in a golden file's nested weights, by their path in a state dict."""
    if isinstance(value, list) and isinstance(value[0], dict):
        value = dict(enumerate(value))
    if not isinstance(value, dict):
        return {path + "_l0" * path.startswith("encoder.gru"): h.tensor(value)}
    return {k: v for key, part in value.items() for k, v in named(f"{path}.{key}", part).items()}


@pytest.mark.golden
@golden_cases("backbones")
def test_forward_pass(case):
    name, given = case["switches"]["backbone"], case["inputs"]
    backbone = make(name, **h.switches(case))
    weights = {}
    for layer, value in given["weights"].items():
        weights |= named((BAN_LAYERS if name == "ban" else LAYERS).get(layer, layer), value)
    # The file's weights are the effective ones. Tripling each shows that only its gain counts.
    for path, layer in backbone.named_modules():
        if isinstance(layer, NormedLinear):
            weights[f"{path}.gain"] = weights[f"{path}.weight"].norm()
            weights[f"{path}.weight"] *= 3
    if name == "ban":
        weights["attention_gain"] = weights["attention_weight"].norm()
        weights["attention_weight"] *= 3
    backbone.load_state_dict(weights)

    inputs = Inputs(h.tensor(given["v"]), torch.tensor(given["q"]), boxes=h.tensor(given["boxes"]))
    output = backbone(inputs)
    h.assert_outputs(case, {"z": output.logits, "r": output.joint, "attention": output.attention})


def random_inputs(regions):
    generator = torch.Generator().manual_seed(regions)
    corners = torch.rand(3, regions, 2, generator=generator, dtype=torch.float64) / 2
    return Inputs(
        torch.randn(3, regions, 5, generator=generator, dtype=torch.float64),
        torch.randint(7, (3, 5), generator=generator),
        boxes=torch.cat([corners, corners + 0.4], 2),
    )


@pytest.mark.parametrize(("name", "options"), VARIANTS)
@pytest.mark.parametrize("visible", [1, 4, 11])
def test_hidden_regions_change_nothing(name, options, visible):
    backbone, whole = make(name, **options), random_inputs(13)
    cut = Inputs(whole.features[:, :visible], whole.tokens, boxes=whole.boxes[:, :visible])
    mask = (torch.arange(13) < visible).repeat(3, 1)
    expected, found = backbone(cut), backbone(dataclasses.replace(whole, region_mask=mask))

    torch.testing.assert_close(found.logits, expected.logits)
    torch.testing.assert_close(found.attention[:, :visible], expected.attention)
    assert not found.attention[:, visible:].any()


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_an_image_with_no_visible_region_has_finite_gradients(name, options):
    backbone = make(name, **options)
    hidden = torch.zeros(3, 4, dtype=torch.bool)
    backbone(dataclasses.replace(random_inputs(4), region_mask=hidden)).logits.sum().backward()
    gradients = [weight.grad for weight in backbone.parameters() if weight.grad is not None]
    assert gradients
    assert all(gradient.isfinite().all() for gradient in gradients)


@pytest.mark.parametrize(("name", "options"), VARIANTS)
def test_given_embeddings_stand_in_for_the_tokens(name, options):
    backbone, inputs = make(name, **options), random_inputs(4)
    embedded = dataclasses.replace(
        inputs, tokens=inputs.tokens * 0, word_embeddings=backbone.encoder.embed(inputs)
    )
    torch.testing.assert_close(backbone(embedded).logits, backbone(inputs).logits)


def test_uniform_vision_only_ignores_the_question():
    backbone, inputs = make("vision_only"), random_inputs(4)
    other = dataclasses.replace(inputs, tokens=inputs.tokens.flip(1))
    assert torch.equal(backbone(other).logits, backbone(inputs).logits)
    assert not torch.equal(backbone(other).question, backbone(inputs).question)


def test_the_pad_embedding_is_zero_and_gets_no_gradient():
    backbone = make("updn")
    inputs = dataclasses.replace(random_inputs(4), tokens=torch.tensor([[6, 6, 6, 1, 2]] * 3))
    backbone(inputs).logits.sum().backward()
    weight = backbone.encoder.embedding.weight
    assert not weight[6].any()
    assert not weight.grad[6].any()


def test_block_chunks_must_be_equal():
    settings = {"method.name": "baseline", "backbone.name": "smrl", "backbone.block_chunks": 7}
    with pytest.raises(InputError, match="multiple of block_chunks"):
        RunConfig.from_settings(settings)
