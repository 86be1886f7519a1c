"""RandImg: Teney et al., "On the Value of Out-of-Distribution Testing: An Example of Goodhart's
Law" (NeurIPS 2020).

Each question is also paired with another image of the batch, where its answer is penalised.

    loss = BCE(z, y) + random_weight sum_c y_c softmax(z_random)_c

The formula and the default are reconstructed, and are not checked against the paper or its code.
"""

import dataclasses

import torch
from pydantic import Field
from torch import Tensor

from raygge import distributed
from raygge.backbones import Output
from raygge.config import Settings
from raygge.data.batch import Batch, Inputs
from raygge.data.info import DataInfo
from raygge.errors import SettingError
from raygge.methods.base import SingleStep, Step
from raygge.methods.losses import binary_cross_entropy


class RandImg(SingleStep):
    """Penalise the right answer when the question comes with a random image."""

    class Config(SingleStep.Config):
        random_weight: float = Field(5, ge=0)
        """Weight of that penalty."""

    config: Config

    @classmethod
    def check(cls, settings: Settings, data: DataInfo) -> None:
        super().check(settings, data)
        if settings["train.batch_size"] < 2:
            raise SettingError(
                "train.batch_size = 1: rand_img takes the other image from the batch, so it needs "
                "2 or more.",
                "train.batch_size",
            )

    def loss(self, output: Output, batch: Batch, step: Step) -> Tensor:
        others, paired = with_other_images(batch.inputs, step)
        mismatched = self.backbone(others).logits
        penalty = paired * (batch.labels * mismatched.softmax(1)).sum(1).mean()
        step.log(loss_random=penalty, paired=paired)
        answer = binary_cross_entropy(output.logits, batch.labels)
        return answer + self.config.random_weight * penalty


def with_other_images(inputs: Inputs, step: Step) -> tuple[Inputs, Tensor]:
    """Give each question the nearest other image before it, going round the whole batch.

    Also return whether there is one, which is false only if the whole batch is about one image.
    Images are told apart by their features, so a copy under another id is the same image.
    """
    features = step.gather(inputs.features)
    size = len(features)
    is_first = (features != features.roll(1, 0)).flatten(1).any(1)  # of a run of one image
    starts = torch.arange(size, device=features.device).where(is_first, -1).cummax(0).values
    # The rows before the first start continue the batch's last run.
    starts = starts.where(starts >= 0, starts[-1])
    partners = (starts[distributed.shard(size)] - 1) % size

    mask, boxes, words = inputs.region_mask, inputs.boxes, inputs.region_words
    others = dataclasses.replace(
        inputs,
        features=features[partners],
        region_mask=None if mask is None else step.gather(mask.long())[partners].bool(),
        boxes=None if boxes is None else step.gather(boxes)[partners],
        region_words=None if words is None else step.gather(words)[partners],
        repeats=None,
    )
    return others, is_first.any()
