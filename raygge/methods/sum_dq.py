"""SUM-DQ: Han et al. (ICCV 2021), the control that adds GGE's three models, in no order.

With B_d the mean label of the question's type, and u a branch on the detached question:

    loss = BCE of the probabilities clip(B_d + sigmoid(u) + sigmoid(z), 1e-6, 1 - 1e-6)

The sum is the paper's. The clip is ours: the sum can reach 3, and no code was released.
"""

from torch import Tensor

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import Step, TypeTable
from raygge.methods.shortcut import WithShortcut

_EDGE = 1e-6


class SumDQ(WithShortcut):
    """One loss on the sum of the prior, a question branch and the base model."""

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        # The prior alone already fits each type's mean. A model that starts higher is first driven
        # down, into the sigmoid's flat tail, and does not come back.
        return super().small(settings, data) | {"backbone.output_bias": -8}

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        return True

    def __init__(
        self, config: WithShortcut.Config, make_backbone: BackboneFactory, data: DataInfo
    ) -> None:
        super().__init__(config, make_backbone, data)
        self.prior = TypeTable(data.prior)
        self.branch = config.head("mlp2", make_backbone.config.hidden_size, data)
        # The branch is a term of the same sum, so it starts as low as the backbone does.
        self.branch.inner[-1].get_parameter("bias").data += make_backbone.config.output_bias

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        branch = self.branch(output.question.detach()).logits
        total = self.prior(batch) + branch.sigmoid() + output.logits.sigmoid()
        total = total.clamp(_EDGE, 1 - _EDGE)
        # Written out, because torch's form asserts on a NaN, which here means a diverged trial.
        likelihood = batch.labels * total.log() + (1 - batch.labels) * (-total).log1p()
        return -likelihood.sum(1).mean()
