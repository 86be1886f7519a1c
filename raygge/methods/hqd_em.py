"""HQD-EM (Mathematics 13(22) 3656, 2025): hierarchical question decomposition, and an ensemble
adaptive margin.

It is GenB (`genb.py`) with a bias model that reads shortened questions (`decomposition.py`), plus
RMLVQA (`rmlvqa.py`) with that model's confidence in the margin. With b its logits and lam =
`hqd_margin_weight`:

    instance:  mix = beta rho + (1 - beta) (p + lam sigmoid(b))    at labelled answers
    global:    mix = RMLVQA's mix + lam sigmoid(b at the top label)    at every answer

Every equation is reconstructed from the prose of the paper's section 3 and from the authors' code,
and the margin above is the least certain. The prose is silent on RMLVQA's count floor and entropy
limit, and they stay, as in the code: without them "other" falls far below the baseline's. Each loss
moves only its own network.
"""

from typing import ClassVar, Literal

from torch import Tensor

from raygge.backbones import Backbone, BackboneFactory, Output
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.errors import InputError, UnsuitedDataError
from raygge.methods.base import Group, Prediction, Step
from raygge.methods.decomposition import DecompositionConfig, Hierarchy
from raygge.methods.genb import GenB, small_bias_model
from raygge.methods.rmlvqa import RMLVQA, MarginConfig, MarginHead


class HQDEM(GenB):
    """A generative bias model on shortened questions, which also sets angular margins."""

    class Config(DecompositionConfig, MarginConfig, GenB.Config):
        distill_form: Literal["softmax_kl", "raw_logit"] = "softmax_kl"
        """A KL divergence between softmaxes, as in the paper and its code, or GenB's formula on raw
        logits."""
        hqd_margin_mode: Literal["instance", "global", "none"] = "instance"
        """Where the bias model's confidence enters the margin."""
        hqd_margin_weight: float = 0.5
        """How far that confidence lowers the margin. A negative weight raises it."""
        target_update: Literal["two_step", "joint"] = "two_step"
        """Update the backbone on the pseudo-labels and then on the margin loss, or once on their
        sum."""
        use_em: bool = True
        """If false, leave out the margin loss and predict with the classifier alone."""

    config: Config
    needs_question = True
    inference_settings = RMLVQA.inference_settings
    paper: ClassVar[Settings] = {
        "train.learning_rate": 5e-4,
        "train.batch_size": 300,
        "train.epochs": 60,
        "method.bias_learning_rate": 5e-4,
        "method.disc_learning_rate": 5e-4,
        "method.margin_temperature": 0.3,
        "method.beta_schedule": "linear",
        "method.supcon_form": "per_anchor",
        "method.inference_temperature": 0.3,
    }

    @classmethod
    def released(cls, settings: Settings, data: DataInfo) -> Settings:
        ban = {"backbone.glimpses": 4, "backbone.counter": True, "backbone.glimpse_relu": False}
        return {
            "backbone.name": "ban",
            **(ban if settings["backbone.name"] == "ban" else {}),
            "method.supcon_form": "batch",
            "method.hqd_sampling": "padded_batch",
            "method.hqd_every": 2,
            "method.debias_image": "noise",
            "method.hqd_margin_mode": "none",
            "method.beta_schedule": "step",
            "method.ce_form": "broadcast",
        }

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        values = small_bias_model(settings, data) | RMLVQA.small(settings, data)
        if data.generated:
            values["method.target_update"] = "joint"  # saves a forward and a backward pass
        return values

    @classmethod
    def check(cls, settings: Settings, data: DataInfo) -> None:
        super().check(settings, data)
        if settings["method.hqd_subnet"] == "gru" and settings["backbone.text_encoder"] != "gru":
            raise InputError(
                "method.hqd_subnet gru gives each level a copy of the GRU, and this text encoder "
                "has none. Use method.hqd_subnet=projection."
            )
        if settings["method.hqd_keep_nouns"] and not data.has_nouns:
            raise UnsuitedDataError(
                "method.hqd_keep_nouns needs a noun mask, and this dataset has none. Import it "
                "again with --nouns."
            )

    def __init__(self, config: Config, make_backbone: BackboneFactory, data: DataInfo) -> None:
        super().__init__(config, make_backbone, data)
        bias_backbone = self.bias["backbone"]
        assert isinstance(bias_backbone, Backbone)
        self.bias["hierarchy"] = Hierarchy(config, bias_backbone, data.vocabulary.pad_id)
        if config.use_em:
            self.head = MarginHead(config, make_backbone.config.hidden_size, data)

    def groups(self) -> dict[str, Group]:
        return super().groups() | ({"margin": Group(self.head)} if self.config.use_em else {})

    def bias_words(self, batch: Batch, step: Step) -> Tensor:
        return self.bias["hierarchy"](self.bias["backbone"].encoder, batch, step)

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        config = self.config
        first = output = self.backbone(batch.inputs)
        imagined = self.bias_logits(batch, step, "noise")
        self.update_discriminator(output.logits, imagined, step)
        self.update_bias_model(output.logits, imagined, batch, step)

        bias = self.settled_bias_logits(batch, step)
        debias = self.debias_loss(output.logits, bias, batch, step)
        use_margin = config.use_em and self.head.has_loss
        joint = use_margin and config.target_update == "joint"
        if config.debias_weight and not joint:
            step.update(debias, "target")
            if use_margin:
                output = self.backbone(batch.inputs)  # the weights have moved
        if use_margin:
            loss = self.head.loss(output, self.margin(output, bias, batch, step), batch, step)
            step.update(loss + debias if joint else loss, "target", "margin", clip_apart=True)
        return first.logits

    def margin(self, output: Output, bias: Tensor, batch: Batch, step: Step) -> Tensor:
        mode = self.config.hqd_margin_mode
        confidence = self.config.hqd_margin_weight * bias.sigmoid()
        if mode == "instance":
            return self.head.margin(output.logits, batch, step, confidence)
        margin = self.head.margin(output.logits, batch, step)
        if mode == "global":
            return margin - confidence.gather(1, batch.labels.argmax(1, keepdim=True))
        return margin

    def predict(self, inputs: Inputs) -> Prediction:
        if self.config.use_em:
            return self.head.predict(self.backbone(inputs))
        return super().predict(inputs)
