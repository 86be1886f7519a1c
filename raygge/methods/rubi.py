"""RUBi: Cadene et al., "Reducing Unimodal Biases for Visual Question Answering" (NeurIPS 2019), as
GGE's authors use it.

A branch on the detached question masks the logits z, so that questions which it can answer teach
the backbone little. u is the branch's output, and u_inner the layer before it.

    loss = BCE(z * sigmoid(u_inner), y) + question_loss_weight BCE(u, y)
"""

from typing import Literal

from pydantic import Field
from torch import Tensor

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import Step
from raygge.methods.losses import binary_cross_entropy
from raygge.methods.shortcut import WithShortcut


class RUBi(WithShortcut):
    """Mask the logits with a question-only branch."""

    class Config(WithShortcut.Config):
        question_loss_weight: float = Field(1, ge=0)
        """Weight of the branch's own loss."""
        input: Literal["question", "joint"] = "question"
        """What the branch reads. `joint` is RUBi-SF."""

    config: Config

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        return {"train.epochs": 30, "train.learning_rate": 2e-3}

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        return bool(settings["method.input"] == "question")

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.branch = config.head("rubi", make_backbone.config.hidden_size, data)

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        feature = output.question if self.config.input == "question" else output.joint
        shortcut = self.branch(feature.detach())
        masked = output._replace(logits=output.logits * shortcut.inner.sigmoid())
        branch = binary_cross_entropy(shortcut.logits, batch.labels)
        step.log(loss_branch=branch)
        return self.masked_loss(masked, batch, step) + self.config.question_loss_weight * branch

    def masked_loss(self, masked: Output, batch: Batch, step: Step) -> Tensor:
        return binary_cross_entropy(masked.logits, batch.labels)
