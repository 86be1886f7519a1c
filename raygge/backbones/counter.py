"""The counting module of Zhang et al., "Learning to Count Objects in Natural Images" (ICLR 2018).

It counts the strongly attended boxes, and discounts those that overlap.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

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
        """A soft one-hot count (B, 11), from attention logits (B, K) and boxes (B, K, 4)."""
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
        certainty = _mean((f(5, weights) - 0.5).abs(), real) + _mean(
            (f(6, distance) - 0.5).abs(), real[:, :, None] & real[:, None]
        )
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
    """Intersection over union (B, n, n)."""
    low, high = boxes[..., :2], boxes[..., 2:]
    sides = high[:, :, None].minimum(high[:, None]) - low[:, :, None].maximum(low[:, None])
    shared, area = sides.relu().prod(-1), (high - low).relu().prod(-1)
    return shared / (area[:, :, None] + area[:, None] - shared).clamp(min=1e-12)
