"""SUM-DQ: Han et al. (ICCV 2021), the control that adds GGE's three models, in no order.

With B_d the mean label of the question's type, and u a branch on the detached question:

    loss = BCE of the probabilities (B_d + sigmoid(u) + sigmoid(z)) / 3

Departure: the paper has the plain sum, which can reach 3, and no code was released. Clipped to a
probability, that sum does not learn: the prior alone fits each type's common answers, so the
backbone is only pushed down, into the sigmoid's flat tail.
"""

from typing import ClassVar, Literal

from torch import Tensor

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import Step, TypeTable
from raygge.methods.shortcut import WithShortcut

_EDGE = 1e-6


class SumDQ(WithShortcut):
    """One loss on the prior, a question branch and the backbone together."""

    class Config(WithShortcut.Config):
        combine: Literal["mean", "sum"] = "sum"
        """The mean of the three probabilities, or the paper's sum, which does not learn."""

    config: Config
    paper: ClassVar[Settings] = {
        # The field's own default is what a checkpoint without this setting was trained with.
        "method.combine": "mean",
        # A model that starts at one half is driven into the flat tail, and does not come back.
        "backbone.output_bias": -6,
        "backbone.initialization": "kaiming",
        "train.optimizer": "adam",
    }

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.prior = TypeTable(data.prior)
        self.branch = config.head("mlp2", make_backbone.config.hidden_size, data)
        # The branch is a term of the same sum, so it starts as low as the backbone does.
        self.branch.inner[-1].get_parameter("bias").data += make_backbone.config.output_bias

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        branch = self.branch(output.question.detach()).logits
        total = self.prior(batch) + branch.sigmoid() + output.logits.sigmoid()
        if self.config.combine == "mean":
            total = total / 3
        total = total.clamp(_EDGE, 1 - _EDGE)
        # Written out, because torch's form asserts on a NaN, which here means a diverged trial.
        likelihood = batch.labels * total.log() + (1 - batch.labels) * (-total).log1p()
        return -likelihood.sum(1).mean()
