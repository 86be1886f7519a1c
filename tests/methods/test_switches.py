"""Every setting of every method and backbone changes what training gives."""

import dataclasses
import functools
import json
import typing
from unittest import mock

import numpy as np
import pytest
import torch

from raygge.backbones import BACKBONES, Backbone, backbone_class
from raygge.backbones.text import TEXT_FIELDS
from raygge.data.info import DataInfo
from raygge.data.loading import Loader
from raygge.methods import METHODS, Method, method_class
from raygge.methods.genb import GenB
from raygge.training.loop import Trainer
from raygge.training.presets import resolve
from tests.models import with_model

CPU = torch.device("cpu")
# The other settings without which a switch has nothing to act on.
CONTEXT = {
    "method.inverse_top_n": {"method.inverse_supervision": True},
    "method.baseline_optimizer": {"train.weight_decay": 0.1},
    "method.sharpness": {"method.question_prob": 0, "method.sharpness": 100},
    "method.distill_weight": {"backbone.output_bias": 1},  # Only positive logits are distilled.
    "method.stale_momentum": {"method.schedule": "iter"},
    "method.shortcut_tap": {"method.shortcut_head": "rubi"},
    "method.beta_step_size": {"method.beta_schedule": "step", "method.beta_step_epochs": 1},
    "method.beta_step_epochs": {"method.beta_schedule": "step", "method.beta_step_epochs": 2},
    "method.beta_start": {"method.beta_schedule": "linear"},
    "method.beta_end": {"method.beta_schedule": "linear", "method.beta_end": 0.8},
    "method.margin_temperature": {"method.beta_schedule": "linear"},
    "method.hqd_margin_mode": {"method.beta_schedule": "linear"},
    "method.hqd_margin_weight": {"method.beta_schedule": "linear"},
}
# Where halving, or adding 1 to a zero, gives no valid or no effective value.
VALUES = {
    "method.margin_entropy_limit": [0.1],
    "method.margin_min_count": [300],
    "method.hqd_every": [2],
    "method.top_words": [2],
    "method.threshold": [0.9],
    "method.mass": [0.99],
    "method.proposals": [1],
    "method.hqd_ratios": [[1], [0.25, 0.75]],
    "backbone.block_chunks": [4],
    "backbone.embedding_size": [5],
}


def own_fields(kind, inherited):
    return [name for name in kind.Config.model_fields if name not in inherited]


def method_switches():
    yield from (("baseline", name) for name in own_fields(Method, ["name"]))
    for method in METHODS:
        # HQD-EM inherits GenB's code along with its settings.
        inherited = (GenB if method == "hqd_em" else Method).Config.model_fields
        yield from ((method, name) for name in own_fields(method_class(method), inherited))


def backbone_switches():
    # test_text_encoders.py has the text encoder's settings.
    yield from (("updn", name) for name in own_fields(Backbone, ["name", *TEXT_FIELDS]))
    for backbone in BACKBONES:
        names = own_fields(backbone_class(backbone), Backbone.Config.model_fields)
        yield from ((backbone, name) for name in names)


def other_values(path, annotation, value):
    if path in VALUES:
        return VALUES[path]
    if typing.get_origin(annotation) is typing.Literal:
        return [option for option in typing.get_args(annotation) if option != value]
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, list):
        return [[*value, 8]]
    if annotation is int:
        return [value // 2 or 2]
    return [value / 2 or 1]


@pytest.fixture(scope="module")
def train(tiny):
    """The config and the scores after two short epochs with the given settings."""
    vectors = torch.randn(len(tiny.vocabulary.words), 6, generator=torch.Generator().manual_seed(0))
    # Answers named after question words, so that they have word vectors too.
    names = dataclasses.replace(tiny.vocabulary, answers=tiny.vocabulary.words[:19])
    data = dataclasses.replace(DataInfo.of(tiny), embeddings=vectors, vocabulary=names)
    loader = Loader(tiny, "train", CPU, torch.float64)
    loader.split = loader.split.select(np.arange(48))
    narrow = {
        "backbone.hidden_size": 12,
        "train.epochs": 2,
        "train.batch_size": 24,
        "train.precision": "float64",
    }

    @functools.cache
    def scores(text):
        config = resolve(json.loads(text), [], data)
        with mock.patch.object(DataInfo, "of", return_value=data):
            trainer = Trainer(config, tiny, CPU)
        trainer.loader = loader
        for epoch in range(config.epochs):
            trainer.train_epoch(epoch)
        return trainer.method.eval().predict(loader.inputs(np.arange(24))).scores

    def run(settings):
        config = resolve(narrow | settings, ["small"], data)
        return config, scores(json.dumps(config.settings()))

    return run


def assert_changes_training(train, settings, path):
    config, before = train(settings)
    part, name = path.split(".")
    annotation = type(getattr(config, part)).model_fields[name].annotation
    values = other_values(path, annotation, config.settings()[path])
    assert values
    for value in values:
        _, after = train(config.settings() | {path: value})
        assert after.isfinite().all()
        assert (after - before).abs().max() > 1e-11, f"{path}={value} changed nothing"


@pytest.mark.parametrize(("method", "name"), list(method_switches()))
def test_method_setting(train, method, name):
    path = f"method.{name}"
    assert_changes_training(train, {"method.name": method, **CONTEXT.get(path, {})}, path)


@pytest.mark.parametrize(("backbone", "name"), list(backbone_switches()))
def test_backbone_setting(tiny, train, backbone, name):
    size = DataInfo.of(tiny).feature_size
    settings = with_model({"method.name": "baseline", "backbone.name": backbone}, size)
    if name == "embedding_size":
        settings["backbone.pretrained_embeddings"] = False
    assert_changes_training(train, settings, f"backbone.{name}")
