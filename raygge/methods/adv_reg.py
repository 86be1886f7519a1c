"""AdvReg: Ramakrishnan et al., "Overcoming Language Priors in Visual Question Answering with
Adversarial Regularization" (NeurIPS 2018).

A question-only adversary gives logits u. Its gradient reaches the question encoder reversed, and
scaled by `adv_weight`. A second term rewards the confidence that the image adds.

    loss = BCE(z, y) + BCE(u, y) - entropy_gap_weight (entropy(softmax u) - entropy(softmax z))

The two regularisers agree with the paper's abstract. The formula and the defaults are
reconstructed, and are not checked against its text or code.
"""

from pydantic import Field
from torch import Tensor

from raygge.backbones import BackboneFactory, Output
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import Step
from raygge.methods.losses import binary_cross_entropy, cross_entropy
from raygge.methods.shortcut import WithShortcut


class AdvReg(WithShortcut):
    """Train the question encoder to defeat a question-only adversary."""

    class Config(WithShortcut.Config):
        adv_weight: float = Field(0.005, ge=0)
        """Scale of the adversary's reversed gradient in the question encoder."""
        entropy_gap_weight: float = Field(0.05, ge=0)
        """Weight of the difference between the adversary's entropy and the model's."""

    config: Config

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.branch = config.head("mlp2", make_backbone.config.hidden_size, data)

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        question = output.question.detach()
        # The bracket is zero, so this changes the gradient and not the value.
        question = question - self.config.adv_weight * (output.question - question)
        guess = self.branch(question).logits
        adversary = binary_cross_entropy(guess, batch.labels)
        gap = _entropy(guess) - _entropy(output.logits)
        step.log(loss_adversary=adversary, entropy_gap=gap)
        answer = binary_cross_entropy(output.logits, batch.labels)
        return answer + adversary - self.config.entropy_gap_weight * gap


def _entropy(logits: Tensor) -> Tensor:
    return cross_entropy(logits, logits.softmax(1))
