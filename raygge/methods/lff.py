"""LfF: Nam et al., "Learning from Failure: Training Debiased Classifier from Biased Classifier"
(NeurIPS 2020).

A second, biased model leans on what is easy, through the generalised cross-entropy. The questions
that it finds hard count for more in the backbone's loss. With p the biased model's probability
of the true answer, and b and d each model's running cross-entropy on a question:

    loss = q detach(p^q) CE_biased + b / (b + d) CE_base

Checked against the authors' code, which also divides b and d by their largest value among the
questions that have the same answer. With soft labels, p is the mean over the answers by their
scores, and that answer is the best one.
"""

import torch
from pydantic import Field
from torch import Tensor

from raygge.backbones import BackboneFactory
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import Group, Method, Step

_TINY = 1e-8


class LfF(Method):
    """Weigh each question by how much harder a biased model finds it."""

    class Config(Method.Config):
        q: float = Field(0.7, gt=0, le=1)
        """How strongly the biased model prefers what it already gets right."""
        momentum: float = Field(0.7, ge=0, lt=1)
        """The share of a question's running loss that outlasts each new one."""

    config: Config
    running: Tensor  # (N, 2): b and d
    answers: Tensor  # (N,) each question's best answer, and -1 until it has been met

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.biased = make_backbone()
        self.register_buffer("running", torch.zeros(data.train_size, 2))
        self.register_buffer("answers", torch.full((data.train_size,), -1))

    def groups(self) -> dict[str, Group]:
        return {"target": Group(self.backbone), "biased": Group(self.biased)}

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        labels, q = batch.labels, self.config.q
        logits, leaning = self.backbone(batch.inputs).logits, self.biased(batch.inputs).logits
        biased, base = (-(labels * own.log_softmax(1)).sum(1) for own in (leaning, logits))
        p = (labels * leaning.detach().softmax(1)).sum(1) / labels.sum(1).clamp(min=_TINY)
        weights = self.difficulty(torch.stack([biased, base], 1).detach(), batch, step)
        loss_biased, loss_base = (q * p**q * biased).mean(), (weights * base).mean()
        step.log(loss_biased=loss_biased, loss_base=loss_base, weight=weights.mean())
        step.update(loss_biased + loss_base, "target", "biased", clip_apart=True)
        return logits

    def difficulty(self, losses: Tensor, batch: Batch, step: Step) -> Tensor:
        """Add `losses` (B, 2) to the running ones, and return b / (b + d)."""
        assert batch.indices is not None
        best, rows = batch.labels.argmax(1), step.gather(batch.indices)
        kept = self.config.momentum * (self.answers[rows, None] >= 0).to(losses.dtype)
        self.running[rows] = kept * self.running[rows] + (1 - kept) * step.gather(losses)
        self.answers[rows] = step.gather(best)
        # A question that has not been met has losses of 0, so its answer does not matter.
        groups = self.answers.clamp(min=0)[:, None].expand_as(self.running)
        largest = losses.new_zeros(batch.labels.shape[1], 2)
        largest = largest.scatter_reduce(0, groups, self.running, "amax")
        b, d = (self.running[batch.indices] / largest[best].clamp(min=_TINY)).unbind(1)
        return b / (b + d + _TINY)
