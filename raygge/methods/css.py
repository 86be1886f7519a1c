"""CSS: Chen et al., "Counterfactual Samples Synthesizing for Robust Visual Question Answering"
(CVPR 2020).

After the normal update, the regions (CSS-V) or words (CSS-Q) to which the true answers were most
sensitive are critical. A second update hides them, and drops the labels of the answers that the
model gives from the critical part alone.

Specified from the authors' code. Departure: among equal hints the more sensitive region comes
first, so a question with no hint uses sensitivity alone.
"""

from dataclasses import replace
from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods.base import SingleStep, Step, require_hints
from raygge.methods.grounding import HintConfig, region_hints, sensitivity, watch_regions
from raygge.methods.inverse_supervision import prefixed
from raygge.methods.lmh import LMH, LearnedMixin, MixinConfig
from raygge.methods.losses import binary_cross_entropy, drop_top_answers


class CSS(SingleStep):
    """Train again on each batch with its critical regions or words hidden."""

    class Config(HintConfig, MixinConfig, SingleStep.Config):
        base: Literal["lmh", "baseline"] = "lmh"
        """The method whose loss both updates use."""
        question_prob: float = Field(0.5, ge=0, le=1)
        """The chance that a batch hides words, not regions. 0 is CSS-V; 1 needs no hints."""
        top_hint: int = Field(9, ge=1)
        """How many regions with the highest hints may be critical."""
        top_words: int = Field(1, ge=1)
        """How many words are critical."""
        mass: float = Field(0.65, gt=0, lt=1)
        """The critical regions are as many as fit in this share of the candidates' softmax."""
        sharpness: float = Field(10, gt=0)
        """Multiplies the sensitivities before that softmax."""
        pick_order: Literal["hint", "sensitivity"] = "hint"
        """The order in which that many candidates are picked."""

    config: Config
    needs_question: ClassVar[bool] = True

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        if not data.generated:
            return {}
        candidates = min(9, max(1, 2 * data.regions // 3))
        return LMH.small(settings, data) | {"method.top_hint": candidates}

    @classmethod
    def check(cls, settings: Settings, data: DataInfo) -> None:
        super().check(settings, data)
        if settings["method.question_prob"] < 1:
            require_hints("css", data, ", or --set method.question_prob=1 to hide only words")

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.pad_id = data.vocabulary.pad_id
        if config.base == "lmh":
            self.mixin = LearnedMixin(config, make_backbone.config.hidden_size, data)

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        if self.config.base == "lmh":
            return self.mixin(output, batch, step)
        return binary_cross_entropy(output.logits, batch.labels)

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        hide_words = step.shared_rng.random() < self.config.question_prob
        if hide_words:
            source = self.backbone.encoder.embed(batch.inputs)
            inputs = replace(batch.inputs, word_embeddings=source)
        else:
            inputs = watch_regions(batch.inputs)
            source = inputs.features
        output = self.backbone(inputs)
        found = sensitivity(output.logits, batch.labels > 0, source, train=False)
        loss = self.loss(output, batch, step)
        step.log(loss=loss)
        step.update(loss, "model")

        split = self.split_words if hide_words else self.split_regions
        critical, rest = split(batch, found)
        with torch.no_grad():
            explained = self.backbone(critical).logits
        labels = drop_top_answers(batch.labels, explained, self.config.inverse_top_n)
        counterfactual = replace(batch, inputs=rest, labels=labels)
        super().train_step(counterfactual, prefixed(step, "counterfactual_"))
        return output.logits

    def split_regions(self, batch: Batch, found: Tensor) -> tuple[Inputs, Inputs]:
        """Return the inputs with only the critical regions visible, and with only the others."""
        config, visible = self.config, batch.inputs.visible
        hints = region_hints(batch, config).masked_fill(~visible, -1)
        by_sensitivity = _descending(found)
        by_hint = by_sensitivity.gather(1, _descending(hints.gather(1, by_sensitivity)))
        candidates = by_hint[:, : config.top_hint]
        scores = found.masked_fill(~visible, -torch.inf).gather(1, candidates)
        order = _descending(scores)
        running = (config.sharpness * scores.gather(1, order)).softmax(1).cumsum(1)
        count = (running <= config.mass).sum(1, keepdim=True).clamp(min=1)
        if config.pick_order == "sensitivity":
            candidates = candidates.gather(1, order)
        picked = torch.arange(candidates.shape[1], device=count.device) < count
        critical = torch.zeros_like(visible).scatter(1, candidates, picked)
        return (
            replace(batch.inputs, region_mask=critical),
            replace(batch.inputs, region_mask=visible & ~critical),
        )

    def split_words(self, batch: Batch, found: Tensor) -> tuple[Inputs, Inputs]:
        """Return the inputs with only the type and the critical words, and without those words."""
        tokens = batch.inputs.tokens
        # An unknown word already holds the pad id, so hiding it would change nothing.
        free = (batch.places >= batch.prefix_lengths[:, None]) & (tokens != self.pad_id)
        rank = _descending(found.masked_fill(~free, -torch.inf)).argsort(1)
        critical = free & (rank < self.config.top_words)
        only = tokens.masked_fill(free & ~critical, self.pad_id)
        without = tokens.masked_fill(critical, self.pad_id)
        return replace(batch.inputs, tokens=only), replace(batch.inputs, tokens=without)


def _descending(values: Tensor) -> Tensor:
    return values.argsort(dim=1, descending=True, stable=True)
