"""Presets, and the order in which layers of settings win.

the method's defaults (`paper`) < presets in the order given < the user's settings
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from raygge.backbones import backbone_class
from raygge.config import AnyCase, Settings, anchor_classes, merged, setting_paths, settings_of
from raygge.data.dataset import Dataset
from raygge.data.info import DataInfo
from raygge.errors import InputError, SettingError, unknown
from raygge.methods import METHODS, method_class
from raygge.pinned import pin
from raygge.training import checkpoint
from raygge.training.config import RunConfig, TrainConfig
from raygge.training.generated import generated_method, generated_sizes

PRESETS = ("paper", "released", "small")


def choose_presets(given: Sequence[str], dataset: Dataset) -> list[str]:
    """The presets asked for; else `small` on the built-in data and `paper` on any other."""
    for name in given:
        if name not in PRESETS:
            raise unknown("preset", name, PRESETS)
    return list(given) or ["small" if dataset.source.get("builtin") else "paper"]


def resolve(settings: Settings, presets: Sequence[str], data: DataInfo) -> RunConfig:
    """The checked config of a run, with `settings` laid over the presets."""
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
    return replace(
        config, train=train, backbone=backbone_class(config.backbone.name)._settled(config.backbone)
    )


def layered(settings: Settings, presets: Sequence[str], data: DataInfo) -> RunConfig:
    """Do as `resolve` does, without asking whether the run can train on `data`."""
    settings = merged(settings)
    if "method.name" not in settings:
        if "method" in settings:
            raise InputError(f"write method.name: {settings['method']}, not a bare `method`.")
        raise InputError(f"no method is named. Choose from: {', '.join(METHODS)}.")
    settings = anchor_classes(settings)
    method = method_class(settings["method.name"])
    paper = merged({"method.name": settings["method.name"], "backbone.name": "updn"}, method.paper)

    def layer(current: Settings) -> Settings:
        current = AnyCase(current)
        backbone = backbone_class(current["backbone.name"])
        parts: list[Settings] = []
        for name in presets:
            if name == "paper":
                parts = []
            elif name == "released":
                parts += [backbone.released, method.released(current, data)]
            elif data.generated:
                parts += [_small(current, data), generated_sizes(current, data), backbone.small]
                parts += [method.small(current, data), generated_method(current, data)]
            else:
                parts += [_small(current, data), backbone.small, method.small(current, data)]
        return merged(*parts)

    # A preset may depend on the run's other settings: on the backbone, which a preset may choose,
    # and on the batch size, which another preset may set. So the backbone is settled first, and
    # then three passes let each preset see the others' values.
    defaults: Settings = dict.fromkeys(setting_paths(method.Config, "method"))
    defaults |= settings_of(method.Config.model_construct(name=settings["method.name"]), "method")
    defaults |= settings_of(TrainConfig(), "train") | paper
    backbone = {"backbone.name": (paper | layer(defaults) | settings)["backbone.name"]}
    config = RunConfig.from_settings(merged(paper, settings, backbone))
    for _ in range(3):
        config = RunConfig.from_settings(
            merged(paper, layer(config.settings()), settings, backbone)
        )
    return config


def _small(settings: Settings, data: DataInfo) -> Settings:
    """Return sizes and an optimiser that learn real data in 600 steps on one CPU core."""
    vectors = data.embeddings if settings.get("backbone.pretrained_embeddings", True) else None
    # A step costs about the same either way. Many questions are seen too seldom to be overfitted.
    many = data.train_size >= 20_000
    batch_size, width, rate, dropout = (256, 64, 1e-2, 0) if many else (64, 128, 2e-3, 0.1)
    steps = math.ceil(data.train_size / settings["train.batch_size"])
    return {
        "train.optimizer": "adam",
        "train.learning_rate": rate,
        "train.lr_schedule": "linear",
        "train.batch_size": min(batch_size, max(8, data.train_size // 16)),
        "train.epochs": max(2, math.ceil(600 / steps)),
        "backbone.hidden_size": width,
        "backbone.embedding_size": 32 if vectors is None else vectors.shape[1],
        "backbone.attention_dropout": dropout,
        "backbone.classifier_dropout": dropout,
        "backbone.initialization": "kaiming",
        "backbone.update_gate_bias": 2,
        # Every answer starts at about its even share of the probability.
        "backbone.output_bias": -round(math.log(data.num_answers), 1),
    }
