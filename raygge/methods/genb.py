"""GenB: Cho et al., "Generative Bias for Robust Visual Question Answering" (CVPR 2023).

A second network, the bias model, answers from the question and generated regions. It learns the
labels y, imitates the backbone's logits z, and tries to fool a discriminator D. Its logits b on the
real image then set the pseudo-labels of the backbone, which the paper calls the target model.

    loss_disc   = -log D(z) - log(1 - D(b_noise))
    loss_bias   = gt_weight BCE(b_noise, y) - gan_weight log D(b_noise)
                  + distill_weight sum over z > 0 of z (log z - b_noise)
    loss_debias = BCE(z, clip(2y sigmoid(-2y b), 0, 1))

Specified from the authors' code, which puts raw logits into the paper's KL divergence. Departure:
each loss moves only its own network. Their code leaks the discriminator's loss into the backbone,
and the generator's into the discriminator.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Annotated, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field, PositiveInt
from torch import Tensor, nn

from raygge import distributed
from raygge.backbones import BackboneFactory
from raygge.backbones.layers import kaiming_
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods import losses
from raygge.methods.base import Group, Method, Step

Widths = Annotated[tuple[PositiveInt, ...], Field(min_length=1)]


class GenB(Method):
    """Debias against a generative bias model."""

    class Config(Method.Config):
        gt_weight: float = Field(1, ge=0)
        """Weight of the bias model's loss on the labels."""
        gan_weight: float = Field(1, ge=0)
        """Weight of its adversarial loss. At 0 the discriminator is not trained."""
        distill_weight: float = Field(5, ge=0)
        """Weight of its distillation from the backbone."""
        distill_form: Literal["softmax_kl", "raw_logit"] = "raw_logit"
        """The paper's KL divergence between softmaxes, which hardly debiases, or the same formula
        on raw logits, which gave the published scores."""
        debias_weight: float = Field(1, ge=0)
        """Weight of the backbone's loss on the pseudo-labels."""
        debias_loss: Literal["bce", "ce"] = "bce"
        """The form of that loss."""
        debias_image: Literal["real", "noise"] = "real"
        """What the bias model sees when it sets the pseudo-labels."""
        standardize_generated: bool = False
        """Give generated features the mean and variance of the batch's real ones. Without it the
        bias model may score every real image low, and then nothing is debiased: watch
        `train/pseudo_label`. It is in neither paper."""
        noise_size: int = Field(128, ge=1)
        """Random numbers behind each generated region."""
        generator_sizes: Widths = (256, 512, 1024)
        """Widths of the generator's hidden layers."""
        generator_bn_eps: float = Field(0.8, gt=0)
        """Epsilon of the generator's batch norm."""
        discriminator_sizes: Widths = (1024, 512, 256)
        """Widths of the discriminator's hidden layers."""
        bias_learning_rate: float = Field(1e-3, gt=0)
        """Learning rate of the bias model and its generator."""
        disc_learning_rate: float = Field(1e-3, gt=0)
        """Learning rate of the discriminator."""

    config: Config
    paper: ClassVar[Settings] = {"train.epochs": 25}

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        # Without any dropout, GenB gains half as much.
        dropouts = {"backbone.attention_dropout": 0.1, "backbone.classifier_dropout": 0.1}
        return small_bias_model(settings, data) | dropouts

    @classmethod
    def isolates_question(cls, settings: Settings) -> bool:
        return True

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.bias = nn.ModuleDict(
            {"backbone": make_backbone(), "generator": generator(config, data.feature_size)}
        )
        self.discriminator = discriminator(data.num_answers, config.discriminator_sizes)

    def groups(self) -> dict[str, Group]:
        return {
            "target": Group(self.backbone),
            "bias": Group(self.bias, self.config.bias_learning_rate),
            "discriminator": Group(self.discriminator, self.config.disc_learning_rate, clip=False),
        }

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        logits = self.backbone(batch.inputs).logits
        imagined = self.bias_logits(batch, step, "noise")
        self.update_bias_model(logits, imagined, batch, step)
        self.update_discriminator(logits, imagined, step)
        if self.config.debias_weight:
            bias = self.settled_bias_logits(batch, step)
            step.update(self.debias_loss(logits, bias, batch, step), "target")
        return logits

    def bias_words(self, batch: Batch, step: Step) -> Tensor | None:
        """Return the bias model's encoding of the question. None leaves it to its own encoder."""
        return None

    def bias_logits(self, batch: Batch, step: Step, image: Literal["real", "noise"]) -> Tensor:
        inputs = batch.inputs
        if image == "noise":
            noise = step.randn(inputs.features.shape[1], self.config.noise_size)
            features = self.bias["generator"](noise.flatten(0, 1))  # (B K, D)
            if self.config.standardize_generated:
                features = standardize(features, inputs)
            inputs = dataclasses.replace(inputs, features=features.view_as(inputs.features))
        return self.bias["backbone"](inputs, self.bias_words(batch, step)).logits

    @torch.no_grad()
    def settled_bias_logits(self, batch: Batch, step: Step) -> Tensor:
        """Return the logits that debias the backbone, in eval mode and with no gradient."""
        self.bias.eval()
        logits = self.bias_logits(batch, step, self.config.debias_image)
        self.bias.train()
        return logits

    def update_discriminator(self, logits: Tensor, imagined: Tensor, step: Step) -> None:
        if self.config.gan_weight:
            real, fake = self.discriminator(torch.cat([logits, imagined]).detach()).chunk(2)
            loss = -F.logsigmoid(real).mean() - F.logsigmoid(-fake).mean()
            step.log(loss_disc=loss)
            step.update(loss, "discriminator")

    def update_bias_model(self, logits: Tensor, imagined: Tensor, batch: Batch, step: Step) -> None:
        config, teacher = self.config, logits.detach()
        if not (config.gt_weight or config.gan_weight or config.distill_weight):
            return
        gt = losses.binary_cross_entropy(imagined, batch.labels)
        adv = -F.logsigmoid(self.discriminator(imagined)).mean()
        if config.distill_form == "softmax_kl":
            distill = F.kl_div(imagined.log_softmax(1), teacher.softmax(1), reduction="batchmean")
        else:
            distill = F.kl_div(imagined, teacher.relu(), reduction="batchmean")
        loss = config.gt_weight * gt + config.gan_weight * adv + config.distill_weight * distill
        step.log(loss_gt=gt, loss_adv=adv, loss_distill=distill, loss_bias=loss)
        step.update(loss, "bias")

    def debias_loss(self, logits: Tensor, bias: Tensor, batch: Batch, step: Step) -> Tensor:
        # Raw bias logits, unlike GGE's probabilities, so the pseudo-label can pass 1.
        targets = losses.pseudo_labels(batch.labels, bias).clamp(0, 1)
        if self.config.debias_loss == "bce":
            loss = losses.binary_cross_entropy(logits, targets)
        else:
            loss = losses.cross_entropy(logits, targets)
        step.log(loss_debias=loss, pseudo_label=losses.mean_at_top_answer(targets, batch.labels))
        return self.config.debias_weight * loss


def small_bias_model(settings: Settings, data: DataInfo) -> Settings:
    """Return the bias model's part of the `small` preset."""
    values = {
        "method.noise_size": 16,
        "method.generator_sizes": [32, 32, 32],
        "method.discriminator_sizes": [64, 32, 16],
        "method.bias_learning_rate": settings["train.learning_rate"],
        "method.disc_learning_rate": 1e-3,
    }
    if data.generated:
        values |= {"method.standardize_generated": True, "method.bias_learning_rate": 1e-2}
    return values


class GlobalBatchNorm(nn.BatchNorm1d):
    """Batch norm over the rows of every worker. torch's SyncBatchNorm refuses CPUs."""

    running_mean: Tensor
    running_var: Tensor
    momentum: float

    def forward(self, x: Tensor) -> Tensor:
        if not self.training:
            return super().forward(x)
        if distributed.world_size() == 1 and len(x) > 1:
            # The functional form skips torch's batch count, which a fixed momentum never reads.
            return F.batch_norm(
                x,
                self.running_mean,
                self.running_var,
                self.weight,
                self.bias,
                True,
                self.momentum,
                self.eps,
            )
        count, mean, variance = distributed.moments(x)
        with torch.no_grad():
            self.running_mean.lerp_(mean, self.momentum)
            self.running_var.lerp_(variance * count / (count - 1).clamp(min=1), self.momentum)
        return (x - mean) * torch.rsqrt(variance + self.eps) * self.weight + self.bias


def generator(config: GenB.Config, feature_size: int) -> nn.Module:
    """Return the network that makes a region's features from noise."""
    widths, eps = config.generator_sizes, config.generator_bn_eps
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([config.noise_size, *widths]):
        layers += [nn.Linear(before, after), GlobalBatchNorm(after, eps), nn.LeakyReLU(0.2)]
    network = nn.Sequential(*layers, nn.Linear(widths[-1], feature_size), nn.ReLU())
    kaiming_(network)
    return network


def discriminator(num_answers: int, widths: Sequence[int]) -> nn.Module:
    """Return the network whose logit says that its input came from the backbone."""
    layers: list[nn.Module] = []
    for before, after in itertools.pairwise([num_answers, *widths]):
        layers += [nn.Linear(before, after), nn.ReLU()]
    network = nn.Sequential(*layers, nn.Linear(widths[-1], 1))
    kaiming_(network)
    return network


def standardize(generated: Tensor, inputs: Inputs) -> Tensor:
    """Give each generated feature (B K, D) the mean and variance of the batch's real regions."""
    mask = None if inputs.region_mask is None else inputs.region_mask.flatten()
    _, real_mean, real_variance = distributed.moments(inputs.features.flatten(0, 1), mask)
    _, mean, variance = distributed.moments(generated)
    return (generated - mean) * (real_variance.sqrt() * torch.rsqrt(variance + 1e-5)) + real_mean
