"""RMLVQA: Basu et al., "A Margin Loss Approach for Visual Question Answering with Language Biases"
(CVPR 2023). HQD-EM extends its adaptive angular margin.

A second head scores answers by the angle between the joint feature and a vector for each answer.
Training adds a margin to each angle, so that answers which are rare for the question type must be
learnt with room to spare.

    rho    = frequency + N(0, margin_noise_std^2)
    p      = softmax(z / margin_temperature), over the answers seen with the question type
    mix    = beta rho + (1 - beta) p  at labelled answers, rho elsewhere
    margin = 1 - mix, in radians
    loss   = angular_weight CE(angular_scale cos(angle + margin), y) + ce_weight CE(z, y)
             + supcon_weight SupCon(joint feature)

Specified from the authors' code. Departures: answer 0 is counted in the frequency tables, and those
tables and the answer vocabulary come from training data only.
"""

import math
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings, Spec
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods import losses
from raygge.methods.base import Group, Method, Prediction, Step, TypeTable


class MarginConfig(Spec):
    angular_weight: float = Field(1, ge=0)
    """Weight of the angular margin loss."""
    ce_weight: float = Field(1, ge=0)
    """Weight of the classifier's cross-entropy."""
    ce_form: Literal["plain", "broadcast"] = "plain"
    """`broadcast` is a slip in HQD-EM's code. It weighs each answer by the number of the batch's
    questions whose type has seen it, over the number of answers."""
    supcon_weight: float = Field(1, ge=0)
    """Weight of the supervised contrastive loss."""
    angular_scale: float = Field(16, gt=0)
    """Multiplies the cosines before the softmax."""
    margin_noise_std: float = Field(0.1, ge=0)
    """Standard deviation of the noise added to the frequencies."""
    margin_temperature: float = Field(0.2, gt=0)
    """Temperature of the softmax behind the instance margin."""
    margin_min_count: int = Field(50, ge=0)
    """Answers given less often than this for a question type get frequency 0."""
    margin_entropy_limit: float | None = Field(4.5, gt=0)
    """Question types whose answers have this many bits of entropy get no frequencies."""
    beta_schedule: Literal["step", "linear"] = "step"
    """How beta moves the margin from frequencies (1) to instances (0)."""
    beta_step_size: float = Field(0.1, ge=0, le=1)
    """`step`: how far beta falls at each step, from 1."""
    beta_step_epochs: int = Field(15, ge=1)
    """`step`: epochs between steps."""
    beta_start: float = Field(1, ge=0, le=1)
    """`linear`: beta in the first epoch."""
    beta_end: float = Field(0, ge=0, le=1)
    """`linear`: beta in the last epoch."""
    supcon_form: Literal["batch", "per_anchor"] = "batch"
    """One denominator for the whole batch, or one for each question."""
    supcon_temperature: float = Field(1, gt=0)
    """Temperature of the contrastive loss."""
    inference_alpha: float = Field(0.5, ge=0, le=1)
    """The angular head's share of a prediction. The classifier has the rest."""
    inference_temperature: float = Field(0.2, gt=0)
    """Temperature of the classifier's share."""


def frequency_table(votes: Tensor, min_count: int, entropy_limit: float | None) -> Tensor:
    """Return each answer's share of the annotators' votes, by question type."""
    counts = votes * (votes >= min_count)
    shares = counts / counts.sum(1, keepdim=True).clamp(min=1)
    if entropy_limit is None:
        return shares
    bits = torch.special.entr(shares).sum(1, keepdim=True) / math.log(2)
    return shares * (bits < entropy_limit)


def anneal(config: MarginConfig, epoch: int, epochs: int) -> float:
    """Return beta at `epoch`."""
    if config.beta_schedule == "step":
        return max(0, 1 - config.beta_step_size * (epoch // config.beta_step_epochs))
    return config.beta_start + (config.beta_end - config.beta_start) * epoch / max(epochs - 1, 1)


def add_margin(cosine: Tensor, margin: Tensor) -> Tensor:
    """Return cos(angle + margin), continued as a falling line once the sum passes pi."""
    squared_sine = 1 - cosine.square()
    # The root's gradient is infinite at 0, where a cosine of exactly 1 or -1 would put it.
    inside = squared_sine > 0
    sine = squared_sine.where(inside, 1).sqrt() * inside
    margin_cosine, margin_sine = margin.cos(), margin.sin()
    return torch.where(
        cosine > -margin_cosine,
        cosine * margin_cosine - sine * margin_sine,
        cosine - margin * margin_sine,
    )


class MarginHead(nn.Module):
    def __init__(self, config: MarginConfig, hidden_size: int, data: DataInfo) -> None:
        super().__init__()
        self.config = config
        self.weight = nn.Parameter(
            nn.init.xavier_uniform_(torch.empty(data.num_answers, hidden_size))
        )
        self.frequency = TypeTable(
            frequency_table(data.votes, config.margin_min_count, config.margin_entropy_limit)
        )
        if config.ce_form == "broadcast":
            self.seen = TypeTable((data.votes > 0).double())

    @property
    def has_loss(self) -> bool:
        config = self.config
        return bool(config.angular_weight or config.ce_weight or config.supcon_weight)

    def cosine(self, joint: Tensor) -> Tensor:
        return F.normalize(joint) @ F.normalize(self.weight).T  # (B, C)

    def margin(
        self, logits: Tensor, batch: Batch, step: Step, instance_shift: Tensor | float = 0
    ) -> Tensor:
        """Return the margins (B, C). The logits are not detached: the margin trains them too."""
        config, frequency = self.config, self.frequency(batch)
        beta = anneal(config, step.epoch, step.epochs)
        step.log(beta=beta)
        randomized = frequency + config.margin_noise_std * step.randn(logits.shape[1])
        seen = logits.where(frequency > 1e-12, -1000)
        instance = (seen / config.margin_temperature).softmax(1) + instance_shift
        return 1 - randomized.lerp(instance, 1 - beta).where(batch.labels > 0, randomized)

    def loss(self, output: Output, margin: Tensor, batch: Batch, step: Step) -> Tensor:
        config = self.config
        angular_logits = config.angular_scale * add_margin(self.cosine(output.joint), margin)
        angular = losses.cross_entropy(angular_logits, batch.labels)
        targets = batch.labels
        if config.ce_form == "broadcast":
            targets = targets * step.gather(self.seen(batch)).sum(0) / targets.shape[1]
        ce = losses.cross_entropy(output.logits, targets)
        supcon = self.contrastive_loss(output.joint, batch, step)
        step.log(loss_angular=angular, loss_ce=ce, loss_supcon=supcon)
        return (
            config.angular_weight * angular + config.ce_weight * ce + config.supcon_weight * supcon
        )

    def contrastive_loss(self, joint: Tensor, batch: Batch, step: Step) -> Tensor:
        features, answers = step.gather(F.normalize(joint)), step.gather(batch.labels.argmax(1))
        similarity = features @ features.T / self.config.supcon_temperature
        same = answers[:, None] == answers
        if self.config.supcon_form == "per_anchor":
            return losses.contrastive_per_anchor(similarity, same)
        return losses.contrastive_batch(similarity, same)

    def predict(self, output: Output) -> Prediction:
        """Return a blend of the two heads. It reads no margin, label or question type."""
        angular = F.normalize(self.cosine(output.joint)).softmax(1)
        classifier = (F.normalize(output.logits) / self.config.inference_temperature).softmax(1)
        return Prediction(classifier.lerp(angular, self.config.inference_alpha), output.attention)


class RMLVQA(Method):
    """Larger angular margins for answers that are rare for the question type."""

    class Config(MarginConfig, Method.Config):
        pass

    paper: ClassVar[Settings] = {"train.learning_rate": 2e-3, "train.epochs": 30}
    inference_settings = ("inference_alpha", "inference_temperature")

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        return {"method.angular_scale": 5} if data.generated else {}

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.head = MarginHead(config, make_backbone.config.hidden_size, data)

    def groups(self) -> dict[str, Group]:
        return {"target": Group(self.backbone), "margin": Group(self.head, clip=False)}

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        output = self.backbone(batch.inputs)
        if self.head.has_loss:
            margin = self.head.margin(output.logits, batch, step)
            step.update(self.head.loss(output, margin, batch, step), "target", "margin")
        return output.logits

    def predict(self, inputs: Inputs) -> Prediction:
        return self.head.predict(self.backbone(inputs))
