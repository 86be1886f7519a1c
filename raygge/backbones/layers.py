"""Layers that several backbones share."""

from collections.abc import Container

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from raygge.backbones.prefix_gru import prefix_gru
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo


class NormedLinear(nn.Linear):
    """A linear layer with weight norm over the whole matrix: one gain, not one for each row.

    Written out because torch's parametrisation costs more than a small layer's arithmetic.
    """

    def __init__(self, in_features: int, out_features: int, relu: bool = False) -> None:
        super().__init__(in_features, out_features)
        self.gain = nn.Parameter(self.weight.detach().norm())
        self.relu = relu

    def matrix(self) -> Tensor:
        return self.weight * (self.gain / self.weight.norm())

    def forward(self, x: Tensor) -> Tensor:
        # As rows: on more axes the result is a view, and autograd copies a view that is edited.
        y = F.linear(x.reshape(-1, self.in_features), self.matrix(), self.bias)
        return (y.relu_() if self.relu else y).view(*x.shape[:-1], self.out_features)


def fully_connected(in_features: int, out_features: int) -> NormedLinear:
    """The papers' FC: weight norm, then ReLU."""
    return NormedLinear(in_features, out_features, relu=True)


@torch.no_grad()
def kaiming_(module: nn.Module, kept: Container[nn.Module] = ()) -> None:
    """Give every linear layer that is not among `kept` Kaiming-normal weights and zero biases."""
    for layer in module.modules():
        if layer in kept:
            continue
        if isinstance(layer, nn.Linear):
            nn.init.kaiming_normal_(layer.weight)
            if layer.bias is not None:
                layer.bias.zero_()
        if isinstance(layer, NormedLinear):
            layer.gain.copy_(layer.weight.norm())


def masked_softmax(scores: Tensor, mask: Tensor | None) -> Tensor:
    """Softmax over the last axis without the masked entries; all zero if none is left."""
    if mask is None:
        return scores.softmax(-1)
    return scores.masked_fill(~mask, torch.finfo(scores.dtype).min).softmax(-1) * mask


class QuestionEncoder(nn.Module):
    """Word embeddings and a GRU. As in the papers, the GRU reads the padding too."""

    def __init__(self, data: DataInfo, embedding_size: int, hidden_size: int) -> None:
        super().__init__()
        pad = data.vocabulary.pad_id
        self.embedding = nn.Embedding(pad + 1, embedding_size, padding_idx=pad)
        self.gru = nn.GRU(embedding_size, hidden_size, batch_first=True)

    def embed(self, inputs: Inputs) -> Tensor:
        given = inputs.word_embeddings
        return self.embedding(inputs.tokens) if given is None else given

    def forward(self, inputs: Inputs) -> Tensor:
        """The state after each token (B, T, d)."""
        if inputs.word_embeddings is None:
            return self.read(inputs.tokens, self.gru)
        return self.gru(inputs.word_embeddings)[0]

    def read(self, tokens: Tensor, gru: nn.GRU, last_only: bool = False) -> Tensor:
        """The states of `gru` after each token (B, T, d), or after the last (B, 1, d)."""
        start = -1 if last_only else 0
        if tokens.device.type == "cpu":
            return prefix_gru(tokens, self.embedding, gru, start)
        return gru(self.embedding(tokens))[0][:, start:]
