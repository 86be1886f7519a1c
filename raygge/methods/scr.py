"""SCR: Wu and Mooney, "Self-Critical Reasoning for Robust Visual Question Answering"
(NeurIPS 2019).

It fine-tunes a baseline in two stages. S is the true answers' sensitivity to each region, g the
best answer, and the proposals are the regions with the highest hints.

    influence = min over proposals k of sum over other regions j of max(0, S_j - S_k), reached at k*
    critical  = (sigmoid(z_a) - sigmoid(z_g)) (a's sensitivity to k* - S_k*), for answers a above g

The first stage adds the influence term to BCE(z, y), and the second both. As in the code of
Shrestha et al. (ACL 2020), each term is a mean over the cases that it applies to.
"""

from typing import ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from raygge.backbones import BackboneFactory
from raygge.config import Settings
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.data.text import tokenize
from raygge.data.vocabulary import positions
from raygge.errors import UnsuitedDataError
from raygge.methods.base import Stage, Step
from raygge.methods.grounding import FineTuning, region_hints, sensitivity


class SCR(FineTuning):
    """Fine-tune a baseline so that wrong answers are not sensitive to the most telling region."""

    class Config(FineTuning.Config):
        proposals: int = Field(5, ge=1)
        """How many regions with the highest positive hints may be the influential one."""
        competitors: int = Field(4, ge=1)
        """How many of the top-scoring answers are compared with the true one."""
        influence_weight: float = Field(3, ge=0)
        """Weight of the influence term."""
        critical_weight: float = Field(1000, ge=0)
        """Weight of the self-critical term, which applies in the last `train.epochs`."""
        answer_distance: bool = False
        """Scale that term by the cosine distance between the two answers' word vectors."""
        influence_epochs: int = Field(7, ge=1)
        """Epochs with the influence term alone, after the baseline's."""
        influence_learning_rate: float = Field(5e-5, gt=0)
        """The learning rate of those epochs."""

        def stages(self) -> list[Stage]:
            baseline, main = super().stages()
            influence = Stage(
                "influence",
                epochs=self.influence_epochs,
                learning_rate=self.influence_learning_rate,
                hinted_only=True,
            )
            return [baseline, influence, main]

    config: Config
    answer_vectors: Tensor
    paper: ClassVar[Settings] = {
        "train.optimizer": "adam",
        "train.learning_rate": 1e-4,
        "train.epochs": 9,
    }

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        values = super().small(settings, data) | {
            "method.influence_epochs": max(1, settings["train.epochs"] // 2),
            "method.influence_learning_rate": 1.5e-4,
        }
        if data.generated:
            values |= {
                "method.influence_learning_rate": 5e-4,
                "method.influence_weight": 0.1,
                "method.critical_weight": 0.1,
            }
        return values

    @classmethod
    def check(cls, settings: Settings, data: DataInfo) -> None:
        super().check(settings, data)
        if settings["method.answer_distance"] and data.embeddings is None:
            raise UnsuitedDataError(
                "method.answer_distance needs word vectors, and this dataset has none. Import it "
                "again with --glove."
            )

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        # A checkpoint has no word vectors, and needs none to predict.
        if config.answer_distance and data.embeddings is not None:
            ids = positions(data.vocabulary.words)
            sums = [
                data.embeddings[[ids[word] for word in tokenize(answer) if word in ids]].sum(0)
                for answer in data.vocabulary.answers
            ]
            self.register_buffer("answer_vectors", F.normalize(torch.stack(sums)), persistent=False)

    def penalty(self, logits: Tensor, features: Tensor, batch: Batch, step: Step) -> Tensor:
        config, hints = self.config, region_hints(batch, self.config)
        found = sensitivity(logits, batch.labels > 0, features, train=True)
        rank = hints.argsort(dim=1, descending=True, stable=True).argsort(1)
        proposed = (rank < config.proposals) & (hints > 0)
        usable = proposed.any(1) & (batch.labels.amax(1) > 0)

        others = batch.inputs.visible & ~proposed
        sums = ((found[:, None] - found[:, :, None]).relu() * others[:, None]).sum(2)  # (B, K)
        smallest, region = sums.masked_fill(~proposed, torch.inf).min(1, keepdim=True)
        influence = _mean_where(smallest, usable[:, None] & (smallest > 0), step)
        step.log(loss_influence=influence)
        if step.stage == "influence":
            return config.influence_weight * influence

        truth = batch.labels.argmax(1, keepdim=True)
        rivals = logits.topk(min(config.competitors, logits.shape[1])).indices  # (B, rivals)
        lead = logits.gather(1, rivals).sigmoid() - logits.gather(1, truth).sigmoid()
        answers = torch.arange(logits.shape[1], device=logits.device)
        to_region = [
            sensitivity(logits, rival[:, None] == answers, features, train=True).gather(1, region)
            for rival in rivals.T
        ]
        terms = lead * (torch.cat(to_region, 1) - found.gather(1, region))
        if config.answer_distance:
            terms = terms * (1 - (self.answer_vectors[rivals] * self.answer_vectors[truth]).sum(2))
        critical = _mean_where(terms, usable[:, None] & (lead > 0), step)
        step.log(loss_critical=critical)
        return config.influence_weight * influence + config.critical_weight * critical


def _mean_where(values: Tensor, applies: Tensor, step: Step) -> Tensor:
    """Return the mean over the whole batch's cases, or 0. Workers have unequal numbers of them."""
    return step.gather(values.where(applies, 0)).sum() / step.gather(applies.long()).sum().clamp(1)
