"""RMLVQA: Basu et al., "A Margin Loss Approach for Visual Question Answering with Language Biases"
(CVPR 2023). `margin.py` has the equations, which HQD-EM shares.

Specified from the authors' code. Departures: answer 0 is counted in the frequency tables, and those
tables and the answer vocabulary come from training data only.
"""

from typing import ClassVar

from torch import Tensor

from raygge.backbones import BackboneFactory
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods.base import Group, Method, Prediction, Step
from raygge.methods.margin import MarginConfig, MarginHead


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
