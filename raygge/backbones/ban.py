"""BAN: Kim et al., "Bilinear Attention Networks" (NeurIPS 2018), as GGE's authors use it.

Each glimpse attends to (region, word) pairs and adds what it finds to every word's state. All maps
are computed once, from the GRU's own states.
"""

from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones.base import Backbone
from raygge.backbones.counter import MAX_COUNT, Counter
from raygge.backbones.layers import NormedLinear, fully_connected, masked_softmax
from raygge.config import Settings
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo


class BAN(Backbone):
    """Bilinear attention over regions and words, with an optional counter."""

    class Config(Backbone.Config):
        glimpses: int = Field(3, ge=1)
        """Attention maps, applied one after another."""
        glimpse_relu: bool = True
        """Apply ReLU to what each glimpse adds."""
        counter: bool = False
        """Add the counting module, which needs boxes."""
        region_dropout: float = Field(0.5, ge=0, lt=1)
        """Dropout on the attention's projection of the regions."""

    config: Config
    reads_every_word = True
    small: ClassVar[Settings] = {"backbone.region_dropout": 0.1}

    @classmethod
    def needs_boxes(cls, config: Backbone.Config) -> bool:
        return isinstance(config, BAN.Config) and config.counter

    def __init__(self, config: Config, data: DataInfo) -> None:
        super().__init__(config, data)
        width, glimpses = config.hidden_size, config.glimpses

        def each_glimpse(in_features: int, relu: bool = True) -> nn.ModuleList:
            return nn.ModuleList(NormedLinear(in_features, width, relu) for _ in range(glimpses))

        self.dropout = nn.Dropout(config.attention_dropout)
        self.region_dropout = nn.Dropout(config.region_dropout)
        self.attention_regions = fully_connected(data.feature_size, 3 * width)
        self.attention_words = fully_connected(width, 3 * width)
        self.attention_weight = nn.Parameter(torch.randn(glimpses, 3 * width))
        self.attention_gain = nn.Parameter(self.attention_weight.detach().norm())
        self.attention_bias = nn.Parameter(torch.randn(glimpses))
        self.glimpse_regions = each_glimpse(data.feature_size)
        self.glimpse_words = each_glimpse(width)
        self.glimpse_out = each_glimpse(width, config.glimpse_relu)
        if config.counter:
            self.counter = Counter()
            self.count_out = each_glimpse(MAX_COUNT + 1)

    def fuse(self, inputs: Inputs, words: Tensor) -> tuple[Tensor, Tensor]:
        drop, features = self.dropout, inputs.features
        weight = self.attention_weight * (self.attention_gain / self.attention_weight.norm())
        keys = self.region_dropout(self.attention_regions(drop(features)))  # (B, K, 3d)
        queries = self.attention_words(drop(words))[:, None] * weight[:, None]  # (B, G, T, 3d)
        scores = torch.einsum("bkj,bgtj->bgkt", keys, queries) + self.attention_bias[:, None, None]
        visible = inputs.region_mask
        pairs = None if visible is None else visible.repeat_interleave(words.shape[1], 1)[:, None]
        maps = masked_softmax(scores.flatten(2), pairs).view_as(scores)

        if self.config.counter:
            # The counts read only `scores`, so one call serves every glimpse.
            assert inputs.boxes is not None
            each = [
                x.repeat_interleave(self.config.glimpses, 0) for x in (inputs.boxes, inputs.visible)
            ]
            counts = self.counter(scores.amax(3).flatten(0, 1), *each).unflatten(
                0, scores.shape[:2]
            )
        for g in range(self.config.glimpses):
            regions = self.glimpse_regions[g](drop(features))  # (B, K, d)
            found = (maps[:, g].mT @ regions * self.glimpse_words[g](drop(words))).sum(1)
            words = words + self.glimpse_out[g](drop(found))[:, None]
            if self.config.counter:
                words = words + self.count_out[g](counts[:, g])[:, None]
        return words.sum(1), maps[:, -1].sum(2)
