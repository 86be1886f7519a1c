"""What a text encoder is, and the default one: word vectors and a GRU."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from raygge.backbones.prefix_gru import prefix_gru
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo


class TextEncoder(nn.Module):
    """Turns a question into states (B, n, d), of which the last stands for the whole question.

    Methods edit a question by its words: they hide some of `inputs.tokens`, or give
    `inputs.word_embeddings`. An encoder with a tokenizer of its own follows those edits.
    """

    def embed(self, inputs: Inputs) -> Tensor:
        """Return a vector for each word (B, T, E), by which the logits can be differentiated."""
        raise NotImplementedError

    def pretrained(self) -> list[nn.Parameter]:
        """Return the weights to which `text_learning_rate` and `freeze_text` apply."""
        raise NotImplementedError


class WordEncoder(TextEncoder):
    """An encoder that looks up the dataset's own words."""

    def __init__(self, data: DataInfo, embedding_size: int) -> None:
        super().__init__()
        self.pad_id = pad = data.vocabulary.pad_id
        self.embedding = nn.Embedding(pad + 1, embedding_size, padding_idx=pad)

    def embed(self, inputs: Inputs) -> Tensor:
        given = inputs.word_embeddings
        return self.embedding(inputs.tokens).requires_grad_() if given is None else given

    def pretrained(self) -> list[nn.Parameter]:
        return [*self.embedding.parameters()]


class QuestionEncoder(WordEncoder):
    """Word embeddings and a GRU. As in the papers, the GRU reads the padding too."""

    def __init__(self, data: DataInfo, embedding_size: int, hidden_size: int) -> None:
        super().__init__(data, embedding_size)
        self.gru = nn.GRU(embedding_size, hidden_size, batch_first=True)

    def forward(self, inputs: Inputs) -> Tensor:
        """The state after each token (B, T, d)."""
        if inputs.word_embeddings is None:
            return self.read(inputs.tokens, self.gru)
        return self.gru(inputs.word_embeddings)[0]

    def read(self, tokens: Tensor, gru: nn.GRU, last_only: bool = False) -> Tensor:
        """The states of `gru` after each token (B, T, d), or after the last (B, 1, d)."""
        return self.read_all([tokens], gru, last_only)[0]

    def read_all(self, batches: Sequence[Tensor], gru: nn.GRU, last_only: bool) -> list[Tensor]:
        """`read` each batch, in as few passes as their lengths allow."""
        read = prefix_gru if batches[0].is_cpu else fused_gru
        return read(batches, self.embedding, gru, -1 if last_only else 0)


def fused_gru(
    batches: Sequence[Tensor], embedding: nn.Embedding, gru: nn.GRU, start: int
) -> list[Tensor]:
    """`prefix_gru` for a GPU, where batches of one shape share a call to cuDNN."""
    if len(batches) > 1 and len({tokens.shape for tokens in batches}) == 1:
        return [*gru(embedding(torch.cat([*batches])))[0][:, start:].chunk(len(batches))]
    return [gru(embedding(tokens))[0][:, start:] for tokens in batches]
