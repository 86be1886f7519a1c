"""RandImg never penalises an answer on the question's own image."""

import dataclasses

import numpy as np
import pytest
import torch

from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.errors import InputError
from raygge.methods.losses import binary_cross_entropy
from raygge.training.presets import resolve
from tests.methods import harness as h


def step_on(tiny, images):
    """Return the batch that asks about `images`, the second pass's inputs, and the step."""
    loader = Loader(tiny, "train", torch.device("cpu"))
    loader.split = dataclasses.replace(loader.split, images=np.array(images))
    batch = loader.batch(np.arange(len(images)))
    data, step, passes = DataInfo.of(tiny), h.Recorder(), []
    method = resolve({"method.name": "rand_img"}, ["small"], data).build(data)
    method.backbone.register_forward_pre_hook(lambda _, given: passes.append(given[0]))
    step.logits = method.train_step(batch, step)
    return batch, passes[1], step


@pytest.mark.parametrize(
    ("images", "partners"),
    [
        ([0, 1, 2, 3], [3, 0, 1, 2]),
        ([0, 0, 0, 1, 1, 2], [2, 2, 2, 0, 0, 1]),
        ([0, 1, 1, 2, 0, 0], [2, 0, 0, 1, 2, 2]),
        ([0, 0, 0, 0, 0, 1], [1, 1, 1, 1, 1, 0]),
    ],
    ids=["distinct", "by_image", "repeats_around_the_end", "nearly_one_image"],
)
def test_each_question_gets_the_nearest_other_image_before_it(tiny, images, partners):
    batch, mismatched, step = step_on(tiny, images)
    rows = [images.index(partner) for partner in partners]
    assert torch.equal(mismatched.features, batch.inputs.features[rows])
    assert torch.equal(mismatched.boxes, batch.inputs.boxes[rows])
    assert torch.equal(mismatched.tokens, batch.inputs.tokens)
    assert step.logged["loss_random"] > 0


def test_a_batch_about_one_image_is_not_penalised(tiny):
    batch, _, step = step_on(tiny, [4, 4, 4])
    assert step.updates[0].loss == binary_cross_entropy(step.logits, batch.labels)
    assert step.logged["paired"] == 0


def test_batches_of_one_question_are_refused(tiny):
    with pytest.raises(InputError, match=r"train\.batch_size"):
        resolve({"method.name": "rand_img", "train.batch_size": 1}, ["small"], DataInfo.of(tiny))


def test_a_worker_finds_the_partner_in_another_workers_rows(tiny, monkeypatch):
    batch, alone, _ = step_on(tiny, [0, 1, 1, 1, 1, 0])
    whole = {x.shape[1:]: x for x in (batch.inputs.features, batch.inputs.boxes)}
    monkeypatch.setattr(h.Recorder, "gather", lambda self, x: whole[x.shape[1:]])
    monkeypatch.setattr("raygge.distributed.shard", lambda size: slice(3, size))
    _, second, _ = step_on(tiny, [1, 1, 0])
    assert torch.equal(second.features, alone.features[3:])
    assert torch.equal(second.features, batch.inputs.features[[0, 0, 1]])
