"""CF-VQA (Sum): Niu et al., "Counterfactual VQA: A Cause-Effect Look at Language Bias" (CVPR 2021).

Branches on the detached question and the detached pooled image give a_q and a_v before their last
layer, and u_q and u_v after it. The answer is the total effect less the question's direct effect,
in which a learned scalar c stands for the other two terms.

    F    = log sigmoid(z + a_q + a_v)        N = log sigmoid(a_q + 2c)        answer = argmax(F - N)
    loss = CE(F, y) + question_weight CE(u_q, y) + vision_weight CE(u_v, y) + CE(N, softmax F)

The last term trains only c. Departure: y holds soft scores; the authors use one hard label.
"""

from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones import BackboneFactory, Output
from raygge.backbones.updn import pool, uniform_attention
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods.base import Prediction, Step
from raygge.methods.losses import best_answers, cross_entropy
from raygge.methods.shortcut import Shortcut, WithShortcut


class CFVQA(WithShortcut):
    """Subtract the question's direct effect when predicting."""

    class Config(WithShortcut.Config):
        question_weight: float = Field(1, ge=0)
        """Weight of the question branch's own loss."""
        vision_weight: float = Field(1, ge=0)
        """Weight of the image branch's own loss."""
        labels: Literal["soft", "hard"] = "soft"
        """Train on the soft scores, or on each question's best answer alone."""

    config: Config

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.question_branch = config.head("rubi", make_backbone.config.hidden_size, data)
        self.vision_branch = config.head("rubi", data.feature_size, data)
        self.constant = nn.Parameter(torch.zeros(()))

    def effects(self, output: Output, inputs: Inputs) -> tuple[Tensor, Tensor, Shortcut, Shortcut]:
        """Return F, N, and the outputs of the question and image branches."""
        attention = uniform_attention(inputs) if output.attention is None else output.attention
        question = self.question_branch(output.question.detach())
        vision = self.vision_branch(pool(attention.detach(), inputs.features))
        total = F.logsigmoid(output.logits + question.inner + vision.inner)
        direct = F.logsigmoid(question.inner.detach() + 2 * self.constant)
        return total, direct, question, vision

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        total, direct, question, vision = self.effects(output, batch.inputs)
        labels = batch.labels if self.config.labels == "soft" else best_answers(batch.labels)
        fused = cross_entropy(total, labels)
        from_question = cross_entropy(question.logits, labels)
        from_vision = cross_entropy(vision.logits, labels)
        constant = cross_entropy(direct, total.detach().softmax(1))
        step.log(loss_fused=fused, loss_question=from_question, loss_vision=from_vision)
        return (
            fused
            + self.config.question_weight * from_question
            + self.config.vision_weight * from_vision
            + constant
        )

    def predict(self, inputs: Inputs) -> Prediction:
        output = self.backbone(inputs)
        total, direct, _, _ = self.effects(output, inputs)
        return Prediction(total - direct, output.attention)
