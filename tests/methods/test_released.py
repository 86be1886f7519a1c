"""`released` against the authors' arithmetic, written out here with torch's own optimiser."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F

from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.training.presets import resolve
from raygge.training.step import Stepper
from tests.methods import harness as h

CPU = torch.device("cpu")
STEPS = 6


def released(tiny, **settings):
    plain = {"backbone.hidden_size": 8, "backbone.embedding_size": 4, "train.precision": "float64"}
    plain |= {"backbone.attention_dropout": 0, "backbone.classifier_dropout": 0}
    own = {f"method.{name}": value for name, value in settings.items()}
    return resolve(plain | own, ["released"], DataInfo.of(tiny))


def batches(tiny):
    loader = Loader(tiny, "train", CPU, torch.float64)
    return [loader.batch(rows) for rows in np.arange(16 * STEPS).reshape(STEPS, -1)]


def bce(logits, targets):
    """Written out, since the authors' targets carry a gradient."""
    return (F.softplus(logits) - targets * logits).sum(1).mean()


def residual(labels, bias):
    return 2 * labels * torch.sigmoid(-2 * labels * bias)


def gap(tiny, config, losses, *, leaves_zeros):
    """Our weights' distance from those that `losses` give, over the distance that those moved."""
    ours = config.build(DataInfo.of(tiny))
    start, theirs = copy.deepcopy(ours), copy.deepcopy(ours)
    stepper, optimizer = (
        Stepper(ours, config.train, 0, CPU),
        torch.optim.Adamax(theirs.parameters()),
    )
    optimizer.param_groups[0]["lr"] = config.train.learning_rate
    stepper.start_epoch(0)
    for index, batch in enumerate(batches(tiny)):
        stepper.start_batch(index, STEPS, 16)
        ours.train_step(batch, stepper)
        for loss in losses:
            output = theirs.backbone(batch.inputs)
            loss(theirs, output.logits, theirs.branch(output.question.detach()), batch).backward()
            torch.nn.utils.clip_grad_norm_(theirs.parameters(), 0.25)
            optimizer.step()
            optimizer.zero_grad(set_to_none=not leaves_zeros)
    a, b, first = (
        torch.nn.utils.parameters_to_vector(m.parameters()) for m in (ours, theirs, start)
    )
    return ((a - b).norm() / (b - first).norm()).item()


@pytest.mark.parametrize(("leaves_zeros", "exact"), [(True, True), (False, False)])
def test_gge_dq_iter_moves_as_it_did_on_pytorch_1_7(tiny, leaves_zeros, exact):
    def branch(model, logits, shortcut, batch):
        return bce(shortcut.logits, residual(batch.labels, model.prior(batch)))

    def base(model, logits, shortcut, batch):
        return bce(logits, residual(batch.labels, shortcut.inner.sigmoid() + model.prior(batch)))

    config = released(tiny, name="gge", schedule="iter", shortcut_hidden_size=8)
    found = gap(tiny, config, [branch, base], leaves_zeros=leaves_zeros)
    assert found < 1e-7 if exact else found > 0.05


def test_gge_dq_tog_reads_the_branchs_inner_layer(tiny):
    def both(model, logits, shortcut, batch):
        labels, prior = batch.labels, model.prior(batch)
        branch = bce(shortcut.logits, residual(labels, prior))
        return branch + bce(logits, residual(labels, shortcut.inner.sigmoid() + prior))

    config = released(tiny, name="gge", shortcut_hidden_size=8)
    assert gap(tiny, config, [both], leaves_zeros=True) < 1e-7


def test_gge_q_without_the_squash_reads_the_branchs_raw_output(tiny):
    def both(model, logits, shortcut, batch):
        labels = batch.labels
        return bce(shortcut.logits, labels) + bce(logits, residual(labels, shortcut.logits))

    config = released(tiny, name="gge", biases="q", shortcut_squash="none", shortcut_hidden_size=8)
    assert gap(tiny, config, [both], leaves_zeros=True) < 1e-7


def test_hqd_ems_cross_entropy_has_the_authors_broadcast(tiny):
    config = released(tiny, name="hqd_em", generator_sizes=[4], discriminator_sizes=[4])
    data, batch, step = DataInfo.of(tiny), batches(tiny)[0], h.Recorder()
    method, step.size = config.build(data), 16
    output = method.backbone(batch.inputs)
    method.head.loss(output, torch.ones_like(batch.labels), batch, step)
    # Each question's terms (B, 1, C) meet every question's mask of seen answers (B, C).
    terms = -(batch.labels * output.logits.log_softmax(1))[:, None]
    seen = data.votes[batch.question_types] > 0
    expected = (terms * seen).sum(1).mean()
    torch.testing.assert_close(config.method.ce_weight * step.logged["loss_ce"], expected)


def test_cf_vqa_with_hard_labels_learns_only_each_best_answer():
    soft = h.tensor([[0.3, 0.9, 0, 0, 0, 0, 0]] * 5 + [[0] * 7])
    found = []
    for form, labels in (("hard", soft), ("soft", (soft > 0.5).double())):
        h.build("cf_vqa", labels=form).train_step(h.batch_of(labels), step := h.Recorder())
        found.append(step.updates[0].loss)
    torch.testing.assert_close(*found)
