"""The two references: a backbone trained on the labels, and a model that never sees the image."""

import dataclasses

from torch import Tensor

from raygge.backbones import Backbone, BackboneFactory, Output
from raygge.backbones.layers import fully_connected
from raygge.backbones.lxmert import LXMERT
from raygge.backbones.text import TextEncoder
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods.base import SingleStep, Step
from raygge.methods.losses import FAMILIES, LossFamily


class Baseline(SingleStep):
    """The backbone alone, with no debiasing."""

    class Config(SingleStep.Config):
        loss_family: LossFamily = "bce"
        """Sigmoid with binary cross-entropy, or softmax with cross-entropy."""

    config: Config

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        return {"train.epochs": 25}

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        return FAMILIES[self.config.loss_family](output.logits, batch.labels)


class QuestionOnly(Baseline):
    """The backbone's question encoder and classifier, with no image: what bias alone scores."""

    needs_images = False

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        return True

    def __init__(
        self, config: Baseline.Config, make_backbone: BackboneFactory, data: DataInfo
    ) -> None:
        build = _LXMERTWithoutImage if make_backbone.build is LXMERT else _WithoutImage
        super().__init__(config, dataclasses.replace(make_backbone, build=build), data)


class _WithoutImage(Backbone):
    def __init__(self, config: Backbone.Config, data: DataInfo) -> None:
        super().__init__(config, data)
        self.question_projection = fully_connected(config.hidden_size, config.hidden_size)

    def fuse(self, inputs: Inputs, words: Tensor) -> tuple[Tensor, None]:
        return self.question_projection(words[:, -1]), None


class _LXMERTWithoutImage(_WithoutImage):
    @classmethod
    def _make_text_encoder(cls, config: Backbone.Config, data: DataInfo) -> TextEncoder:
        return LXMERT._make_text_encoder(config, data)
