"""UpDn: Anderson et al., "Bottom-Up and Top-Down Attention" (CVPR 2018), as GGE's authors use it.

attention = softmax_k out(dropout(FC(v_k) * FC(e)))
joint     = FC(sum_k attention_k v_k) * FC(e)
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygge.backbones.base import Backbone
from raygge.backbones.layers import NormedLinear, fully_connected, masked_softmax
from raygge.backbones.text import QuestionEncoder
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo


class TopDownAttention(nn.Module):
    def __init__(self, feature_size: int, hidden_size: int, dropout: float) -> None:
        super().__init__()
        self.regions = fully_connected(feature_size, hidden_size)
        self.question = fully_connected(hidden_size, hidden_size)
        self.dropout = dropout
        self.score = NormedLinear(hidden_size, 1)

    def forward(self, inputs: Inputs, question: Tensor) -> Tensor:
        """Return weights (B, K) over the regions."""
        # out(dropout(r * q)) = dropout(r) . (q * w), which never builds the (B, K, d) product.
        regions, scale = _relu_and_drop(self._project(inputs), self.dropout if self.training else 0)
        query = self.question(question) * (scale * self.score.matrix())  # (B, d)
        scores = _weighted_sum(regions.unflatten(0, inputs.features.shape[:2]), query, 2)
        return masked_softmax(scores + self.score.bias, inputs.region_mask)

    def _project(self, inputs: Inputs) -> Tensor:
        """Return (B K, d) before the ReLU. An image that questions share is projected once."""
        features, repeats = inputs.features, inputs.repeats
        weight, bias = self.regions.matrix(), self.regions.bias
        if repeats is None or not repeats.describe(features):
            return F.linear(features.flatten(0, 1), weight, bias)
        distinct = F.linear(features.index_select(0, repeats.first).flatten(0, 1), weight, bias)
        regions = torch.arange(features.shape[1])
        return distinct.index_select(0, (repeats.which[:, None] * len(regions) + regions).flatten())


def _relu_and_drop(x: Tensor, rate: float) -> tuple[Tensor, float]:
    """Return dropout(relu(x)), and the factor that it still lacks. `x` is overwritten."""
    if not rate:
        return x.relu_(), 1
    if x.device.type != "cpu" or torch.compiler.is_compiling():
        return F.dropout(x.relu_(), rate), 1
    # On a CPU, drawing the mask costs more than the rest, so each 64-bit draw serves four entries.
    dropped = min(round(rate * 2**16), 2**16 - 1)
    draws = torch.empty((x.numel() + 3) // 4, dtype=torch.int64).random_(-(2**63), None)
    keep = draws.view(torch.int16)[: x.numel()].view(x.shape).ge_(dropped - 2**15)
    # Autograd need not know: the ReLU passes no gradient where its output is 0.
    x.detach().mul_(keep)
    return x.relu_(), 2**16 / (2**16 - dropped)


def uniform_attention(inputs: Inputs) -> Tensor:
    """Return equal weights (B, K) on the visible regions."""
    return masked_softmax(inputs.features.new_zeros(inputs.features.shape[:2]), inputs.region_mask)


def pool(attention: Tensor, features: Tensor) -> Tensor:
    """Return the weighted sum (B, D) of the regions, without building the (B, K, D) array."""
    return _weighted_sum(features, attention, 1)


def _weighted_sum(matrices: Tensor, weights: Tensor, axis: int) -> Tensor:
    """Sum each of `matrices` (B, m, n) over `axis`, with its own row of `weights`."""
    return (weights[:, None] @ matrices.transpose(1, axis))[:, 0]


class UpDn(Backbone):
    """Top-down attention over regions, fused with the question by a product."""

    def __init__(self, config: Backbone.Config, data: DataInfo) -> None:
        super().__init__(config, data)
        width = config.hidden_size
        self.attention = TopDownAttention(data.feature_size, width, config.attention_dropout)
        self.image_projection = fully_connected(data.feature_size, width)
        self.question_projection: nn.Module = fully_connected(width, width)

    def fuse(self, inputs: Inputs, words: Tensor) -> tuple[Tensor, Tensor]:
        question = words[:, -1]
        attention = self.attention(inputs, question)
        image = self.image_projection(pool(attention, inputs.features))
        return image * self.question_projection(question), attention

    def _read(self, inputs: Inputs) -> Tensor:
        """Gather only the last state, unless a subclass might read the others."""
        encoder = self.encoder
        is_plain = type(self) is UpDn and inputs.word_embeddings is None
        if is_plain and type(encoder) is QuestionEncoder:
            return encoder.read(inputs, last_only=True)
        return super()._read(inputs)

    def drop_question_projection(self) -> None:
        self.question_projection = nn.Identity()
