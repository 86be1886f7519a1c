"""BAN: Kim et al., "Bilinear Attention Networks" (NeurIPS 2018), as GGE's authors use it.

Each glimpse attends to (region, word) pairs and adds what it finds to every word's state. All maps
are computed once, from the GRU's own states.

Its counter is that of Zhang et al., "Learning to Count Objects in Natural Images" (ICLR 2018). It
counts the strongly attended boxes, and discounts those that overlap.
"""

from collections.abc import Callable
from typing import ClassVar

import torch
from pydantic import Field
from torch import Tensor, nn

from raygge.backbones.base import Backbone
from raygge.backbones.layers import NormedLinear, fully_connected, masked_softmax
from raygge.config import Settings
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo

MAX_COUNT = 10
_PIECES = 16


class Counter(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # The paper's eight monotonic maps of [0, 1], which start as the identity.
        self.slopes = nn.Parameter(torch.ones(8, _PIECES + 1).index_fill(1, torch.tensor(0), 0))

    def maps(self) -> Callable[[int, Tensor], Tensor]:
        """Return f(index, x), which applies one of the eight maps."""
        slopes = self.slopes.abs()
        slopes = slopes / slopes.sum(1, keepdim=True)
        following = torch.cat([slopes[:, 1:], slopes[:, -1:]], 1)
        tables = torch.stack([slopes.cumsum(1), following], 2).unbind()

        def f(index: int, x: Tensor) -> Tensor:
            position = x * _PIECES
            piece = position.detach().nan_to_num().clamp(0, _PIECES).long()
            start, slope = tables[index].index_select(0, piece.flatten()).T.unflatten(1, x.shape)
            return start.addcmul(position - piece, slope)

        return f

    def forward(self, scores: Tensor, boxes: Tensor, visible: Tensor) -> Tensor:
        """Return a soft one-hot count (B, 11), from attention logits (B, K) and their boxes."""
        f = self.maps()
        scores = scores.masked_fill(~visible, torch.finfo(scores.dtype).min)
        scores, kept = scores.topk(min(MAX_COUNT, scores.shape[1]))
        # With fewer than 10 visible regions, hidden ones are kept too. They count in no sum.
        real = visible.gather(1, kept)
        weights = scores.sigmoid()  # (B, n)
        relevance = weights[:, :, None] * weights[:, None]
        distance = 1 - _overlap(boxes.take_along_dim(kept[..., None], 1))

        edges = f(3, relevance) * f(4, distance)
        same_edges = _product(f(2, 1 - (edges[:, :, :, None] - edges[:, :, None]).abs()))
        same_weight = f(2, 1 - (weights[:, :, None] - weights[:, None]).abs())
        # (B, n) how many boxes show this object
        copies = (same_weight * same_edges * real[:, None]).sum(2).where(real, 1)

        pairs = f(0, relevance) * f(1, distance) / (copies[:, :, None] * copies[:, None])
        loops = f(0, weights.square()) / copies
        count = (pairs.sum((1, 2)) + loops.sum(1) + 1e-20).sqrt().clamp(0, MAX_COUNT)
        sure_of_weights = _mean((f(5, weights) - 0.5).abs(), real)
        sure_of_overlaps = _mean((f(6, distance) - 0.5).abs(), real[:, :, None] & real[:, None])
        certainty = sure_of_weights + sure_of_overlaps
        levels = torch.arange(MAX_COUNT + 1, device=count.device)
        return (1 - (count[:, None] - levels).abs()).relu() * f(7, certainty)[:, None]


def _product(x: Tensor) -> Tensor:
    """Return `x.prod(1)`, whose own gradient makes the host wait to ask a GPU for any zeros."""
    while (size := x.shape[1]) > 1:
        first, second, odd = x.split([size // 2, size // 2, size % 2], 1)
        x = torch.cat([first * second, odd], 1)
    return x.squeeze(1)


def _mean(x: Tensor, mask: Tensor) -> Tensor:
    return (x * mask).flatten(1).sum(1) / mask.flatten(1).sum(1).clamp(min=1)


def _overlap(boxes: Tensor) -> Tensor:
    """Return the intersection over union (B, n, n)."""
    low, high = boxes[..., :2], boxes[..., 2:]
    sides = high[:, :, None].minimum(high[:, None]) - low[:, :, None].maximum(low[:, None])
    shared, area = sides.relu().prod(-1), (high - low).relu().prod(-1)
    return shared / (area[:, :, None] + area[:, None] - shared).clamp(min=1e-12)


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
            boxes = inputs.boxes.repeat_interleave(self.config.glimpses, 0)
            seen = inputs.visible.repeat_interleave(self.config.glimpses, 0)
            counts = self.counter(scores.amax(3).flatten(0, 1), boxes, seen)
            counts = counts.unflatten(0, scores.shape[:2])
        for g in range(self.config.glimpses):
            regions = self.glimpse_regions[g](drop(features))  # (B, K, d)
            found = (maps[:, g].mT @ regions * self.glimpse_words[g](drop(words))).sum(1)
            words = words + self.glimpse_out[g](drop(found))[:, None]
            if self.config.counter:
                words = words + self.count_out[g](counts[:, g])[:, None]
        return words.sum(1), maps[:, -1].sum(2)
