"""LM and LMH: Clark et al., "Don't Take the Easy Way Out" (EMNLP 2019), as GGE's authors use them.

Training adds the prior B_d of the question's type to the logits z, as far as a gate on the joint
feature r allows. A penalty on the entropy h of that offset keeps the gate from closing.

    o    = softplus(gate(r)) (log(B_d + s) - log(1 - B_d + s))        s = sigmoid(smooth)
    loss = BCE(z + o, y) + entropy_weight mean h(sigmoid(o))

LMH+RUBi, from the GGE paper, applies this loss to RUBi's masked logits.
"""

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones import BackboneFactory, Output
from raygge.config import Settings, Spec
from raygge.data.batch import Batch
from raygge.data.info import DataInfo
from raygge.methods.base import SingleStep, Step, TypeTable
from raygge.methods.losses import binary_cross_entropy
from raygge.methods.rubi import RUBi


class MixinConfig(Spec):
    entropy_weight: float = Field(0.36, ge=0)
    """Weight of the penalty on the entropy of the prior's offset."""
    smooth_init: float = -1
    """Where the logit of the prior's learned smoothing starts."""


class LearnedMixin(nn.Module):
    """The loss above, with its gate and smoothing."""

    def __init__(self, config: MixinConfig, hidden_size: int, data: DataInfo) -> None:
        super().__init__()
        self.entropy_weight = config.entropy_weight
        self.prior = TypeTable(data.prior)
        self.gate = nn.Linear(hidden_size, 1)
        self.smooth = nn.Parameter(torch.tensor([float(config.smooth_init)]))

    def forward(self, output: Output, batch: Batch, step: Step) -> Tensor:
        prior, smoothing = self.prior(batch), self.smooth.sigmoid()
        gate = F.softplus(self.gate(output.joint))  # (B, 1)
        offset = gate * ((prior + smoothing).log() - (1 - prior + smoothing).log())
        entropy = (F.softplus(offset) - offset * offset.sigmoid()).mean()
        step.log(gate=gate.mean(), entropy=entropy)
        mixed = binary_cross_entropy(output.logits + offset, batch.labels)
        return mixed + self.entropy_weight * entropy


class LMH(SingleStep):
    """Learned mixin with the answer prior, and an entropy penalty."""

    class Config(MixinConfig, SingleStep.Config):
        pass

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        return {"train.epochs": 25}

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        # Generated priors are extreme, and a flatter one over-corrects less.
        return {"method.smooth_init": 1} if data.generated else {}

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.mixin = LearnedMixin(config, make_backbone.config.hidden_size, data)

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        return self.mixin(output, batch, step)


class LM(LMH):
    """Learned mixin with the answer prior."""

    class Config(LMH.Config):
        entropy_weight: float = Field(0, ge=0)
        """Weight of the entropy penalty. Above 0, this is LMH."""


class LMHRUBi(RUBi):
    """LMH's loss on RUBi's masked logits."""

    class Config(MixinConfig, RUBi.Config):
        pass

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        return LMH.released(settings, data)

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        return super().small(settings, data) | LMH.small(settings, data)

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        self.mixin = LearnedMixin(config, make_backbone.config.hidden_size, data)

    def masked_loss(self, masked: Output, batch: Batch, step: Step) -> Tensor:
        return self.mixin(masked, batch, step)
