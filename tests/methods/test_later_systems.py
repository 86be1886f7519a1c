"""PoE, LfF, DLP and GVQA against their equations, worked by hand."""

import dataclasses
import math

import numpy as np
import pytest
import torch

from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.methods.gvqa import cluster_answers
from raygge.training.presets import resolve
from tests.methods import harness as h


def test_poe_is_the_cross_entropy_of_the_product():
    method = h.build("poe", h.info(answers=2), alpha=2, smoothing=0, question_loss_weight=0.5)
    method.backbone = h.fixed_backbone(h.tensor([[0.8, 0.2]]).log())
    method.branch = h.FixedBranch(h.tensor([[0.25, 0.75]]).log())
    method.train_step(h.batch_of(h.tensor([[1, 0]])), step := h.Recorder())
    product = 0.8 * 0.25**2 / (0.8 * 0.25**2 + 0.2 * 0.75**2)
    assert step.updates[0].loss.item() == pytest.approx(-math.log(product) - 0.5 * math.log(0.25))


def test_by_default_poe_smooths_its_branch():
    method = h.build("poe", h.info(answers=2), question_loss_weight=0)
    method.backbone = h.fixed_backbone(h.tensor([[0.8, 0.2]]).log())
    method.branch = h.FixedBranch(h.tensor([[0.25, 0.75]]).log())
    method.train_step(h.batch_of(h.tensor([[1, 0]])), step := h.Recorder())
    product = 0.8 * 0.26 / (0.8 * 0.26 + 0.2 * 0.76)
    assert step.updates[0].loss.item() == pytest.approx(-math.log(product))


def test_by_default_sum_dq_takes_the_mean_of_its_three_models():
    method = h.build("sum_dq", h.info(answers=2))  # The prior is 0.5 for each answer.
    method.backbone = h.fixed_backbone(h.tensor([[0.9, 0.2]]).logit())
    method.branch = h.FixedBranch(h.tensor([[0.7, 0.5]]).logit())
    method.train_step(h.batch_of(h.tensor([[1, 0]])), step := h.Recorder())
    assert step.updates[0].loss.item() == pytest.approx(-math.log(0.7) - math.log(1 - 0.4))


def test_lff_weighs_by_running_losses_that_are_scaled_within_each_answer():
    method = h.build("lff", h.info(answers=2))
    batch = dataclasses.replace(
        h.batch_of(h.tensor([[1, 0], [1, 0], [0, 1]])), indices=torch.tensor([4, 0, 2])
    )
    first = method.difficulty(h.tensor([[1, 4], [2, 1], [7, 9]]), batch, h.Recorder())
    assert first.tolist() == pytest.approx([0.5 / 1.5, 1 / 1.25, 0.5])
    method.difficulty(h.tensor([[11, 4], [2, 1], [7, 9]]), batch, h.Recorder())
    assert method.running[4].tolist() == pytest.approx([0.7 * 1 + 0.3 * 11, 4])


def test_lffs_biased_model_follows_the_generalised_cross_entropy():
    method, logits = h.build("lff", h.info(answers=2)), h.tensor([[0.3, -1]]).requires_grad_()
    method.backbone, method.biased = h.fixed_backbone(logits.detach()), h.fixed_backbone(logits)
    batch = dataclasses.replace(h.batch_of(h.tensor([[1, 0]])), indices=torch.tensor([0]))
    method.train_step(batch, step := h.Recorder())
    ours, theirs = (
        torch.autograd.grad(loss, logits)[0]
        for loss in (step.updates[0].loss, 1 - logits.softmax(1)[0, 0] ** 0.7)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.fixture
def batch(tiny):
    return Loader(tiny, "train", torch.device("cpu")).batch(np.arange(64))


def built(tiny, name):
    return (
        resolve({"method.name": name}, ["small"], DataInfo.of(tiny)).build(DataInfo.of(tiny)).eval()
    )


@pytest.mark.parametrize("name", ["dlp", "gvqa"])
def test_yes_and_no_never_compete_with_the_other_answers(tiny, batch, name):
    method = built(tiny, name)
    scores = method.predict(batch.inputs).scores
    assert scores.sum(1).tolist() == pytest.approx([1] * 64, abs=1e-5)
    assert set((scores @ (method.yes + method.no)).round(decimals=4).tolist()) <= {0, 1}
    kinds = [question.answer_type == "yes_no" for question in tiny.questions("train")[:64]]
    assert method.yes_no(batch.labels)[0].bool().tolist() == kinds


def test_in_dlp_a_word_of_the_type_cannot_steer_the_look(tiny, batch):
    network = built(tiny, "dlp").backbone
    words = network.encoder.embed(batch.inputs).detach().clone()
    direction = network.phrases.weight[0].detach()

    def attention(strength):
        words[:, -2] = strength * direction / direction.square().sum()
        return network.parts(
            dataclasses.replace(batch.inputs, word_embeddings=words), 0.5
        ).attention

    assert attention(8).equal(attention(9))
    assert not attention(-8).equal(attention(-9))


def test_gvqa_looks_without_the_questions_type(tiny, batch):
    pad = tiny.vocabulary.pad_id
    left = built(tiny, "gvqa").backbone.without_type(batch.inputs).tokens
    assert left.equal(batch.inputs.tokens.where(batch.places >= batch.prefix_lengths[:, None], pad))
    assert not left.equal(batch.inputs.tokens)


def test_gvqa_clusters_the_answers_that_the_same_types_have():
    votes = h.tensor([[5, 9, 0, 0], [0, 1, 7, 3]])
    first, second, third, fourth = cluster_answers(
        dataclasses.replace(h.info(answers=4), votes=votes), 2
    )
    assert first == second != third == fourth
