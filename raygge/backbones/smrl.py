"""S-MRL, from Cadene et al., "RUBi" (NeurIPS 2019), in the simplified form of GGE's authors.

UpDn's attention pools the regions, and one BLOCK fusion joins them with the question.
"""

from typing import ClassVar, Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from raygge.backbones.base import Backbone
from raygge.backbones.layers import Chunks, block
from raygge.backbones.updn import TopDownAttention, pool
from raygge.config import Settings
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo


class SMRL(Backbone):
    """Top-down attention over regions, fused with the question by BLOCK."""

    class Config(Backbone.Config):
        block_dim: int = Field(1000, ge=1)
        """Width to which the question and the image are projected."""
        block_chunks: int = Field(20, ge=1)
        """Equal chunks into which that width is cut."""
        block_rank: int = Field(15, ge=1)
        """Rank of each chunk's bilinear map."""

        @model_validator(mode="after")
        def _chunks_are_equal(self) -> Self:
            if self.block_dim % self.block_chunks:
                raise ValueError(
                    f"block_dim ({self.block_dim}) should be a multiple of "
                    f"block_chunks ({self.block_chunks})"
                )
            return self

    config: Config
    small: ClassVar[Settings] = {
        "backbone.block_dim": 48,
        "backbone.block_chunks": 2,
        "backbone.block_rank": 3,
    }

    def __init__(self, config: Config, data: DataInfo) -> None:
        super().__init__(config, data)
        width = config.hidden_size
        shape = config.block_dim, config.block_chunks, config.block_rank
        self.attention = TopDownAttention(data.feature_size, width, config.attention_dropout)
        self.block_question = Chunks(width, *shape)
        self.block_image = Chunks(data.feature_size, *shape)
        self.block_out = nn.Linear(config.block_dim, width)

    def fuse(self, inputs: Inputs, words: Tensor) -> tuple[Tensor, Tensor]:
        question = words[:, -1]
        attention = self.attention(inputs, question)
        image = pool(attention, inputs.features)
        fused = block(self.block_question(question), self.block_image(image))
        return self.block_out(fused), attention
