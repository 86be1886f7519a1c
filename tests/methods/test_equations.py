"""Methods with no golden vectors, against their equations written out in loops."""

import dataclasses

import pytest
import torch
import torch.nn.functional as F

from raygge.data.batch import Inputs
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.methods.losses import binary_cross_entropy as bce
from raygge.methods.losses import cross_entropy as ce
from raygge.testing.toy import toy_config, toy_dataset
from raygge.training.loop import fit
from raygge.training.presets import resolve
from tests.methods import harness as h

REGIONS = 4


@pytest.fixture
def batch():
    generator = torch.Generator().manual_seed(0)
    features = torch.randn(6, REGIONS, 2, generator=generator, dtype=torch.float64)
    hints = torch.rand(6, REGIONS, generator=generator, dtype=torch.float64)
    labels = 0.9 * torch.eye(6, 7, dtype=torch.float64)
    labels[:, 6] = 0.3
    tokens = torch.randint(h.PAD, (6, 5), generator=generator)
    return dataclasses.replace(h.batch_of(labels, hints=hints), inputs=Inputs(features, tokens))


def build(name, **options):
    method = h.build(name, **options)
    with torch.no_grad():  # larger and positive, so that the few ReLUs are all alive
        for weight in method.parameters():
            weight.add_(0.2)
    return method


def loss_of(method, batch, **step):
    recorder = h.Recorder(**step)
    method.train_step(batch, recorder)
    return recorder.updates[0].loss


def gradients(loss, module):
    found = torch.autograd.grad(
        loss, list(module.parameters()), retain_graph=True, materialize_grads=True
    )
    return torch.cat([gradient.flatten() for gradient in found])


def assert_same_loss(found, expected, method):
    torch.testing.assert_close(found, expected)
    assert gradients(expected, method).any()
    torch.testing.assert_close(gradients(found, method), gradients(expected, method))


def entropy(logits):
    return torch.distributions.Categorical(logits=logits).entropy().mean()


def test_rand_img(batch):
    method, inputs = build("rand_img"), batch.inputs
    others = dataclasses.replace(inputs, features=inputs.features[[5, 0, 1, 2, 3, 4]])
    penalty = (batch.labels * method.backbone(others).logits.softmax(1)).sum() / 6
    expected = bce(method.backbone(inputs).logits, batch.labels) + 5 * penalty
    assert_same_loss(loss_of(method, batch), expected, method)


def test_adv_reg_reverses_and_scales_the_adversarys_gradient(batch):
    method = build("adv_reg", adv_weight=0.3, entropy_gap_weight=0.7)
    output = method.backbone(batch.inputs)
    guess = method.branch(output.question).logits
    model = bce(output.logits, batch.labels) + 0.7 * entropy(output.logits)
    adversary = bce(guess, batch.labels) - 0.7 * entropy(guess)

    loss = loss_of(method, batch)
    torch.testing.assert_close(loss, model + adversary)
    for module, expected in (
        (method.backbone, model - 0.3 * adversary),
        (method.branch, adversary),
    ):
        torch.testing.assert_close(gradients(loss, module), gradients(expected, module))


def test_cf_vqa(batch):
    method, inputs, y = (
        build("cf_vqa", question_weight=2, vision_weight=3),
        batch.inputs,
        batch.labels,
    )
    output = method.backbone(inputs)
    pooled = (output.attention[..., None] * inputs.features).sum(1)
    u_q, a_q = method.question_branch(output.question.detach())
    u_v, a_v = method.vision_branch(pooled.detach())
    total = (output.logits + a_q + a_v).sigmoid().log()
    direct = (a_q.detach() + 2 * method.constant).sigmoid().log()
    expected = (
        ce(total, y) + 2 * ce(u_q, y) + 3 * ce(u_v, y) + ce(direct, total.softmax(1).detach())
    )

    assert_same_loss(loss_of(method, batch), expected, method)
    torch.testing.assert_close(method.predict(inputs).scores, total - direct)


def test_mfe(batch):
    method, inputs = build("mfe", weight=0.01), batch.inputs
    draws, output = h.Recorder(), method.backbone(inputs)
    expected = method.mixin(output, batch, draws)
    embedded = method.backbone.encoder.embed(inputs)
    for field, x in (("features", inputs.features), ("word_embeddings", embedded)):
        deviation = x.detach().std((1, 2), correction=0, keepdim=True)
        noisy = (x + deviation * draws.randn(*x.shape[1:])).requires_grad_()
        logits = method.backbone(dataclasses.replace(inputs, **{field: noisy})).logits
        information = 0
        for f in F.cross_entropy(logits, output.logits.softmax(1), reduction="none"):
            (slope,) = torch.autograd.grad(f, noisy, create_graph=True)
            information += slope.square().sum() / f / 6
        expected = expected + 0.01 / (information + 1e-12)
    assert_same_loss(loss_of(method, batch), expected, method)


@pytest.mark.parametrize("stage", ["baseline", "influence", "main"])
def test_scr(batch, stage):
    method = build("scr", proposals=2, competitors=3, influence_weight=3, critical_weight=50)
    features = batch.inputs.features.clone().requires_grad_()
    logits = method.backbone(dataclasses.replace(batch.inputs, features=features)).logits
    influences, criticals = [], []
    for b, (z, y) in enumerate(zip(logits, batch.labels, strict=True)):

        def sensitivity(score, b=b):
            return torch.autograd.grad(score, features, create_graph=True)[0][b].sum(1)

        s, order = sensitivity(z[y > 0].sum()), batch.hints[b].argsort(descending=True).tolist()
        sums = {k: sum((s[j] - s[k]).relu() for j in order[2:]) for k in sorted(order[:2])}
        best, g = min(sums, key=sums.get), y.argmax()
        influences += [sums[best]] if sums[best] > 0 else []
        for a in z.topk(3).indices:
            if z[a] > z[g]:
                criticals.append((z[a].sigmoid() - z[g].sigmoid()) * (sensitivity(z[a]) - s)[best])
    expected = bce(logits, batch.labels)
    if stage != "baseline":
        expected = expected + 3 * torch.stack(influences).mean()
    if stage == "main":
        expected = expected + 50 * torch.stack(criticals).mean()
    assert_same_loss(loss_of(method, batch, stage=stage), expected, method)


def test_css_q_hides_the_most_sensitive_words_after_the_question_type():
    pad, method = (
        h.PAD,
        h.build("css", question_prob=1, top_words=1, inverse_top_n=1, base="baseline"),
    )
    tokens = torch.tensor([[0, 1, 2, 3, 4], [pad, 0, 1, 2, 3], [pad, pad, pad, 0, 1]])
    # The first words are the most sensitive of all, but they are padding or the question's type.
    slopes = h.tensor([[9, 9, 1, 5, 2], [9, 9, 9, 1, 3], [9, 9, 9, 9, 9]])
    labels, seen = h.tensor([[1, 0.3, 0, 0, 0, 0, 0]] * 3), []

    def logits(inputs):
        seen.append(inputs.tokens.tolist())
        if inputs.word_embeddings is None:
            return torch.eye(3, 7, dtype=torch.float64)
        return (inputs.word_embeddings[..., 0] * slopes).sum(1, keepdim=True).expand(3, 7)

    method.backbone = h.fixed_backbone(logits)
    batch = h.batch_of(labels)
    batch = dataclasses.replace(
        batch, inputs=Inputs(batch.inputs.features, tokens), lengths=torch.tensor([5, 4, 2])
    )
    step = h.Recorder()
    method.train_step(batch, step)

    whole, critical, rest = seen
    assert whole == tokens.tolist()
    assert critical == [[0, 1, pad, 3, pad], [pad, 0, 1, pad, 3], [pad, pad, pad, 0, 1]]
    assert rest == [[0, 1, 2, pad, 4], [pad, 0, 1, 2, pad], [pad, pad, pad, 0, 1]]
    left = labels * (1 - torch.eye(3, 7))
    torch.testing.assert_close(step.updates[1].loss, bce(torch.eye(3, 7).double(), left))


@pytest.mark.parametrize(
    ("order", "hints", "expected"),
    [
        ("hint", [0.9, 0.5, 0.7, 0.1], 0),
        ("sensitivity", [0.9, 0.5, 0.7, 0.1], 2),
        ("hint", [1, 1, 0, 0], 1),
        ("hint", [0, 0, 0, 0], 2),
    ],
)
def test_css_v_picks_among_the_visible_regions(order, hints, expected):
    method = h.build("css", top_hint=3, pick_order=order)
    batch = h.batch_of(h.tensor([[1] * 7]), regions=4, hints=h.tensor([hints]))
    visible = torch.tensor([[True, True, True, False]])
    batch = dataclasses.replace(
        batch, inputs=dataclasses.replace(batch.inputs, region_mask=visible)
    )
    critical, rest = method.split_regions(batch, h.tensor([[1, 2, 3, 9]]))
    assert critical.region_mask[0].nonzero().flatten().tolist() == [expected]
    assert rest.region_mask[0].nonzero().flatten().tolist() == sorted({0, 1, 2} - {expected})


@pytest.mark.parametrize("name", ["hint", "scr"])
def test_padding_changes_no_grounding_loss(batch, name):
    method = build(name, **({"proposals": 2} if name == "scr" else {}), invert_hints=True)
    inputs = Inputs(
        F.pad(batch.inputs.features, (0, 0, 0, 2), value=7),
        batch.inputs.tokens,
        (torch.arange(REGIONS + 2) < REGIONS).repeat(6, 1),
    )
    padded = dataclasses.replace(batch, inputs=inputs, hints=F.pad(batch.hints, (0, 2)))
    assert_same_loss(loss_of(method, padded), loss_of(method, batch), method)


@pytest.mark.parametrize("name", ["hint", "scr"])
def test_fine_tuning_starts_from_the_baseline_and_reads_only_hinted_questions(
    tiny, name, monkeypatch
):
    def config(name, **settings):
        return resolve(
            {"method.name": name, "train.epochs": 1} | settings, ["small"], DataInfo.of(tiny)
        )

    baseline = fit(config("baseline", **{"train.epochs": 4}), tiny).metrics
    tuned = config(
        name,
        **{
            "train.checkpoint_selection": "best_val",
            "train.learning_rate": 0.5,
            "method.baseline_epochs": 4,
        },
    )
    kind, sizes = type(tuned.build(DataInfo.of(tiny))), []

    def penalty(self, logits, features, batch, step, original=kind.penalty):
        sizes.append(len(batch.labels))
        assert batch.hints.any(1).all()
        return original(self, logits, features, batch, step)

    monkeypatch.setattr(kind, "penalty", penalty)
    result = fit(tuned, tiny)
    assert result.history[3]["metrics"] == baseline
    assert len(result.history) == tuned.epochs == {"hint": 5, "scr": 6}[name]
    hinted = tiny.split("train").hints.any(1).sum()
    assert sum(sizes) == hinted * (tuned.epochs - 4) < 600 * (tuned.epochs - 4)
    # That rate ruins the model, and still the baseline's epoch is not the one that is kept.
    assert result.metrics == result.history[-1]["metrics"]
    assert result.metrics["val/robust"] < baseline["val/robust"]


@pytest.mark.parametrize(
    ("settings", "lacking", "cure"),
    [
        ({"method.name": "hint"}, {"has_hints": False}, "--hints"),
        ({"method.name": "scr"}, {"has_hints": False}, "--hints"),
        ({"method.name": "css"}, {"has_hints": False}, "--hints, or --set method.question_prob=1"),
        ({"method.name": "scr", "method.answer_distance": True}, {"embeddings": None}, "--glove"),
        ({"method.name": "hqd_em", "method.hqd_keep_nouns": True}, {"has_nouns": False}, "--nouns"),
        ({"method.name": "lmh"}, {"regions": 0}, "--features or --images"),
        (
            {"method.name": "gge", "backbone.name": "ban", "backbone.counter": True},
            {"has_boxes": False},
            "Import features that come with boxes",
        ),
    ],
)
def test_what_the_dataset_lacks_is_refused_with_the_cure(settings, lacking, cure):
    toy_config(settings, epochs=1, batch_size=8)
    with pytest.raises(InputError, match=cure):
        resolve(settings, ["small"], dataclasses.replace(DataInfo.of(toy_dataset()), **lacking))
