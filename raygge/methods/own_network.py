"""What DLP and GVQA share: each is a whole network, which treats yes/no questions apart."""

import dataclasses
from collections.abc import Callable
from typing import ClassVar

import torch
from torch import Tensor, nn

from raygge.backbones import Backbone, BackboneFactory
from raygge.backbones.text import TextEncoder, WordEncoder
from raygge.config import Settings
from raygge.data.info import DataInfo
from raygge.errors import InputError
from raygge.methods.base import Method


class Network(Backbone):
    """A backbone with word vectors, and with neither the shared GRU nor the shared classifier."""

    encoder: WordEncoder

    @classmethod
    def _make_text_encoder(cls, config: Backbone.Config, data: DataInfo) -> TextEncoder:
        return WordEncoder(data, config.embedding_size)

    def __init__(self, config: Backbone.Config, data: DataInfo) -> None:
        super().__init__(config, data)
        self.classifier = nn.Sequential()


class OwnNetwork(Method):
    needs_question: ClassVar[bool] = True
    yes: Tensor
    no: Tensor
    """These are (C,), and 1 at that answer. They are all 0 if the data lacks it."""

    @classmethod
    def check(cls, settings: Settings, data: DataInfo) -> None:
        for path, only in {"backbone.name": "updn", "backbone.text_encoder": "gru"}.items():
            if settings[path] != only:
                raise InputError(
                    f"{settings['method.name']} is a whole network with its own way of reading "
                    f"the question, so {path} cannot be {settings[path]}. Leave it out."
                )
        is_switched = settings["train.compile"] or settings["train.onednn"]
        if is_switched or settings["train.precision"] == "bfloat16":
            raise InputError(
                "train.compile, train.onednn and bfloat16 apply to a backbone's fusion, and "
                f"{settings['method.name']} has none. Leave them out."
            )
        super().check(settings, data)

    def __init__(
        self,
        config: Method.Config,
        make_backbone: BackboneFactory,
        data: DataInfo,
        build: Callable[..., Network],
    ) -> None:
        super().__init__(config, dataclasses.replace(make_backbone, build=build), data)
        for name in ("yes", "no"):
            is_it = [answer == name for answer in data.vocabulary.answers]
            self.register_buffer(name, torch.tensor(is_it).float(), persistent=False)

    def yes_no(self, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Return whether each question's best answer is yes or no, and yes's share of the two."""
        yes, no = labels @ self.yes, labels @ self.no
        is_yes_no = (self.yes + self.no)[labels.argmax(1)] * (yes + no > 0)
        return is_yes_no, yes / (yes + no).clamp(min=1e-8)

    def among_others(self, logits: Tensor) -> Tensor:
        """Return the log-probabilities of the answers that are neither yes nor no."""
        return logits.masked_fill((self.yes + self.no).bool(), -1e9).log_softmax(1)

    def routed(self, route: Tensor, yes: Tensor, others: Tensor) -> Tensor:
        """Return probabilities (B, C) from the logits of the route, of yes, and of the answers."""
        both = yes.sigmoid()[:, None] * self.yes + (-yes).sigmoid()[:, None] * self.no
        is_yes_no = (route > 0) & (self.yes + self.no).any()
        return both.where(is_yes_no[:, None], self.among_others(others).exp())
