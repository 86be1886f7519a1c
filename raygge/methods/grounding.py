"""What HINT, SCR and CSS share: hints, and how sensitive an answer is to each region or word."""

import dataclasses

import torch
from pydantic import Field
from torch import Tensor

from raygge.config import Settings, Spec
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.methods.base import Method, OptimizerName, Stage, Step
from raygge.methods.losses import binary_cross_entropy


class HintConfig(Spec):
    invert_hints: bool = False
    """Use 1 - hint, which points at the wrong regions. A control."""


def region_hints(batch: Batch, config: HintConfig) -> Tensor:
    """Return the hints (B, K), zero at hidden regions and for questions that have no hint."""
    assert batch.hints is not None
    hints = 1 - batch.hints if config.invert_hints else batch.hints
    return hints * (batch.inputs.visible & has_hint(batch)[:, None])


def has_hint(batch: Batch) -> Tensor:
    assert batch.hints is not None
    return batch.hints.sum(1) > 0


def watch_regions(inputs: Inputs) -> Inputs:
    """Return `inputs` with features that `sensitivity` can differentiate by."""
    return dataclasses.replace(inputs, features=inputs.features.detach().requires_grad_())


def sensitivity(logits: Tensor, answers: Tensor, source: Tensor, *, train: bool) -> Tensor:
    """Return the gradient of the logits in the mask `answers`, summed over each row of `source`.

    With `train`, the result stays in the graph, and a loss on it has second-order gradients.
    """
    total = (logits * answers).sum()
    (gradient,) = torch.autograd.grad(total, source, retain_graph=True, create_graph=train)
    return gradient.sum(2)  # (B, K or T)


class FineTuning(Method):
    """Trains a baseline, then adds `penalty` to its loss, on the questions that have hints."""

    class Config(HintConfig, Method.Config):
        baseline_epochs: int = Field(20, ge=1)
        """Epochs of the baseline, which come before `train.epochs` of fine-tuning."""
        baseline_optimizer: OptimizerName = "adamax"
        """The baseline's optimiser."""
        baseline_learning_rate: float = Field(1e-3, gt=0)
        """The baseline's learning rate."""
        baseline_batch_size: int = Field(512, ge=1)
        """The baseline's batch size."""

        def stages(self) -> list[Stage]:
            baseline = Stage(
                "baseline",
                epochs=self.baseline_epochs,
                optimizer=self.baseline_optimizer,
                learning_rate=self.baseline_learning_rate,
                batch_size=self.baseline_batch_size,
            )
            return [baseline, Stage("main", hinted_only=True)]

    config: Config
    needs_hints = True
    needs_question = True

    @classmethod
    def small(cls, settings: Settings, data: DataInfo) -> Settings:
        return {
            "method.baseline_epochs": settings["train.epochs"],
            "method.baseline_optimizer": "adam",
            "method.baseline_learning_rate": 1e-2 if data.generated else 3e-3,
            "method.baseline_batch_size": settings["train.batch_size"],
            "train.learning_rate": 1e-3 if data.generated else 3e-4,
        }

    def train_step(self, batch: Batch, step: Step) -> Tensor:
        tuning = step.stage != "baseline"
        inputs = watch_regions(batch.inputs) if tuning else batch.inputs
        logits = self.backbone(inputs).logits
        loss = binary_cross_entropy(logits, batch.labels)
        if tuning:
            loss = loss + self.penalty(logits, inputs.features, batch, step)
        step.log(loss=loss)
        step.update(loss, "model")
        return logits

    def penalty(self, logits: Tensor, features: Tensor, batch: Batch, step: Step) -> Tensor:
        raise NotImplementedError
