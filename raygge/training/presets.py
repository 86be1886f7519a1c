"""Presets, and the order in which layers of settings win.

the method's defaults (`paper`) < presets in the order given < the user's settings
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from raygge.backbones import backbone_class
from raygge.backbones.pinned import pin
from raygge.config import (
    AnyCase,
    Settings,
    identify_classes,
    is_among,
    merged,
    setting_paths,
    settings_of,
)
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import InputError, SettingError, unknown
from raygge.methods import METHODS, Method, method_class
from raygge.training import checkpoint
from raygge.training.config import RunConfig, TrainConfig

PRESETS = ("paper", "released", "small")
_MANY_QUESTIONS = 20_000

Layer = Callable[[Settings, DataInfo], Settings]
"""One part of a preset. It reads the layers before it, with the user's settings on top."""


def choose_presets(given: Sequence[str], dataset: Dataset) -> list[str]:
    """Return the presets asked for, or the one that suits the dataset's size.

    The papers' batches and epochs give a dataset of a few thousand questions about 100 steps.
    """
    for name in given:
        if name not in PRESETS:
            raise unknown("preset", name, PRESETS)
    is_small = dataset.source.get("builtin") or dataset.sizes["train"] < _MANY_QUESTIONS
    return list(given) or ["small" if is_small else "paper"]


def resolve(settings: Settings, presets: Sequence[str], data: DataInfo) -> RunConfig:
    """Return the checked config of a run, with `settings` laid over the presets."""
    config = _pinned(layered(settings, presets, data))
    config.check(data)
    return config


def _pinned(config: RunConfig) -> RunConfig:
    """Return `config` with the revision of each file that it takes from outside."""
    path, revision = None, None
    if given := config.train.init_from:
        try:
            path, revision = pin(str(checkpoint.file_in(Path(given).expanduser().absolute())))
        except InputError as error:
            raise SettingError(f"train.init_from: {error}", "train.init_from") from None
    train = config.train.model_copy(update={"init_from": path, "init_revision": revision})
    backbone = backbone_class(config.backbone.name)._resolved(config.backbone)
    return replace(config, train=train, backbone=backbone)


def layered(settings: Settings, presets: Sequence[str], data: DataInfo) -> RunConfig:
    """Do as `resolve` does, without asking whether the run can train on `data`."""
    settings = merged(settings)
    if "method.name" not in settings:
        if "method" in settings:
            raise InputError(f"write method.name: {settings['method']}, not a bare `method`.")
        raise InputError(f"no method is named. Choose from: {', '.join(METHODS)}.")
    settings = identify_classes(settings)
    method = method_class(settings["method.name"])
    paper = merged({"method.name": settings["method.name"], "backbone.name": "updn"}, method.paper)
    layers = _layers(presets, method)

    # A preset may choose the backbone, which decides what other settings exist.
    if "backbone.name" not in settings:
        chosen = paper | _values(layers, _defaults(method, paper), settings, data)
        settings["backbone.name"] = chosen["backbone.name"]
    # Layers compute with the user's values, so those are read into their types first.
    plain = RunConfig.from_settings(merged(paper, settings))
    if not layers:
        return plain
    values = _values(layers, plain.settings(), settings, data)
    return RunConfig.from_settings(merged(paper, values, settings))


def _values(layers: Sequence[Layer], start: Settings, given: Settings, data: DataInfo) -> Settings:
    """Return what the layers set. Each reads `start` under those before it, and `given` on top."""
    found: Settings = {}
    seen = AnyCase(start)
    for layer in layers:
        own = merged(layer(seen, data))
        found = merged(found, own)
        seen.update({path: value for path, value in own.items() if not is_among(path, given)})
    return found


def _layers(presets: Sequence[str], method: type[Method]) -> list[Layer]:
    width = functools.partial(_small_width, method)
    parts: dict[str, list[Layer]] = {
        "released": [_backbone_released, method.released],
        "small": [width, _small_sizes, _small_length, _backbone_small, method.small],
    }
    layers: list[Layer] = []
    for name in presets:
        layers = [] if name == "paper" else layers + parts[name]
    return layers


def _defaults(method: type[Method], paper: Settings) -> Settings:
    """Return a method's settings without a backbone's. A required one is None."""
    own = method.Config.model_construct(name=paper["method.name"])
    paths = dict.fromkeys(setting_paths(method.Config, "method"))
    return paths | settings_of(own, "method") | settings_of(TrainConfig(), "train") | paper


def _backbone_released(settings: Settings, data: DataInfo) -> Settings:
    return backbone_class(settings["backbone.name"]).released


def _backbone_small(settings: Settings, data: DataInfo) -> Settings:
    return backbone_class(settings["backbone.name"]).small


def _small_width(method: type[Method], settings: Settings, data: DataInfo) -> Settings:
    if data.generated:
        return {"backbone.hidden_size": 48}
    return {"backbone.hidden_size": method.small_width if _has_many(data) else 128}


def _small_sizes(settings: Settings, data: DataInfo) -> Settings:
    """Return sizes and an optimiser that learn in a few hundred steps on one CPU core."""
    if data.generated:
        batch_size, rate = (128, 1e-2) if data.num_answers <= 100 else (64, 3e-3)
        embedding_size, dropout = 24, 0.1
    elif _has_many(data):
        # Each question is seen too seldom to be overfitted.
        batch_size, rate, embedding_size, dropout = 256, 1e-2, 32, 0
    else:
        batch_size, rate, embedding_size, dropout = 64, 2e-3, 32, 0.1
    if data.embeddings is not None and settings.get("backbone.pretrained_embeddings", True):
        embedding_size = data.embeddings.shape[1]
    values = {
        "train.optimizer": "adam",
        "train.learning_rate": rate,
        "train.lr_schedule": "linear",
        "train.batch_size": min(batch_size, max(8, data.train_size // 16)),
        "backbone.embedding_size": embedding_size,
        "backbone.attention_dropout": dropout,
        "backbone.classifier_dropout": dropout,
        "backbone.initialization": "kaiming",
        "backbone.update_gate_bias": 2,
        # Every answer starts at about its even share of the probability.
        "backbone.output_bias": -round(math.log(data.num_answers), 1),
    }
    if _is_wide(settings, data):
        values |= {"train.learning_rate": 3e-3, "backbone.classifier_dropout": 0.5}
    if data.generated:
        # Of a few dozen answers, the top five are all that the question's type allows.
        values["method.inverse_top_n"] = 1 if data.num_answers < 100 else 5
    return values


def _small_length(settings: Settings, data: DataInfo) -> Settings:
    steps = 1600 if _is_wide(settings, data) else 600
    if data.generated and data.num_answers <= 100:
        steps = 300
    steps_per_epoch = math.ceil(data.train_size / settings["train.batch_size"])
    return {"train.epochs": max(2, math.ceil(steps / steps_per_epoch))}


def _has_many(data: DataInfo) -> bool:
    return not data.generated and data.train_size >= _MANY_QUESTIONS


def _is_wide(settings: Settings, data: DataInfo) -> bool:
    """Return whether the model needs a gentler and longer run, whatever its method."""
    return _has_many(data) and settings.get("backbone.hidden_size", 0) >= 256
