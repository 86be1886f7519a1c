"""PoE: Karimi Mahabadi et al., "End-to-End Bias Mitigation by Modelling Biases in Corpora" (ACL
2020), with the question in the place of their hypothesis.

A branch on the detached question gives logits u. The backbone is trained as one expert of two,
and predicts alone.

    loss = CE(log_softmax(z) + alpha log(softmax(u) + smoothing), y) + question_loss_weight CE(u, y)

Checked against the authors' code for BERT, in which the product's loss also trains the branch.
Departure: the paper has three classes and no smoothing. Among hundreds of answers it needs some.
"""

from pydantic import Field
from torch import Tensor

from raygge.backbones import BackboneFactory, Output
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import Step
from raygge.methods.losses import cross_entropy
from raygge.methods.shortcut import WithShortcut


class PoE(WithShortcut):
    """Train the model in a product of experts with a question-only branch."""

    class Config(WithShortcut.Config):
        alpha: float = Field(1, ge=0)
        """The power of the branch's probabilities in the product."""
        question_loss_weight: float = Field(1, ge=0)
        """Weight of the branch's own loss."""
        smoothing: float = Field(0.01, ge=0, le=1)
        """Added to each of the branch's probabilities. At the paper's 0, nothing teaches the
        backbone to avoid the answers that the branch rules out."""
        detach_branch: bool = False
        """Keep the product's loss from training the branch."""

    config: Config

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.branch = config.head("mlp2", make_backbone.config.hidden_size, data)

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        config, guess = self.config, self.branch(output.question.detach()).logits
        expert = (guess.detach() if config.detach_branch else guess).log_softmax(1)
        if config.smoothing:
            expert = (expert.exp() + config.smoothing).log()
        product = cross_entropy(output.logits.log_softmax(1) + config.alpha * expert, batch.labels)
        branch = cross_entropy(guess, batch.labels)
        step.log(loss_branch=branch)
        return product + config.question_loss_weight * branch
