"""JTT: Liu et al., "Just Train Twice" (ICML 2021). A method with two stages and its own metric.

raygge tune --space examples/jtt.yaml --objective val/worst_type --workers 2
"""

import torch
from pydantic import Field

from raygge.api import SingleStep, Stage, binary_cross_entropy


def worst_type(answered):
    """The lowest accuracy of an answer type. `answered.kept` has your own groups."""
    kinds = answered.answer_types
    return 100 * min(answered.scores[kinds == kind].mean() for kind in set(kinds))


class JTT(SingleStep):
    """Train briefly, then start again and draw the first model's mistakes more often."""

    class Config(SingleStep.Config):
        first_epochs: int = Field(1, ge=1)
        """Epochs of the model that finds the mistakes."""
        upweight: float = Field(5, ge=1)
        """How many times as often a mistake is drawn."""

        def stages(self):
            return [Stage("identify", epochs=self.first_epochs), Stage("retrain")]

    validation_metrics = {"worst_type": worst_type}  # noqa: RUF012

    def __init__(self, config, make_backbone, data):
        super().__init__(config, make_backbone, data)
        self.make_backbone = make_backbone
        self.register_buffer("wrong", torch.zeros(data.train_size))  # saved, so resuming is exact

    def plan_epoch(self, plan):
        if plan.stage == "retrain":
            if plan.epoch == 0:
                self.wrong.copy_(plan.over_train(self.is_wrong))
                self.backbone.load_state_dict(self.make_backbone().state_dict())
            plan.sample_by(1 + (self.config.upweight - 1) * self.wrong)

    def is_wrong(self, batch):
        answers = self.predict(batch.inputs).scores.argmax(1, keepdim=True)
        return (batch.labels.gather(1, answers)[:, 0] == 0) & batch.labels.any(1)

    def loss(self, output, batch, step):
        return binary_cross_entropy(output.logits, batch.labels)
