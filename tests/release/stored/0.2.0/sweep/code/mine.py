from pydantic import Field

from raygge.api import SingleStep, binary_cross_entropy


class Smoothed(SingleStep):
    class Config(SingleStep.Config):
        amount: float = Field(0.1, ge=0, le=1)

    def loss(self, output, batch, step):
        return binary_cross_entropy(output.logits, batch.labels * (1 - self.config.amount))
