"""VGQE: KV and Mittal, "Reducing Language Biases in Visual Question Answering with
Visually-Grounded Question Encoder" (ECCV 2020).

Each word e_t is mixed with the regions v_k whose class names l_k resemble it:

    f_t = sum_k softmax_k(w . (l_k * e_t)) v_k
    g_t = BLOCK(f_t, MLP(e_t))

A bidirectional GRU then reads g_t in place of e_t. These equations are reconstructed, and are not
checked against the paper or any code. BLOCK's sizes are ours.
"""

import contextlib

import torch
from torch import Tensor, nn

from raygge.backbones.layers import Chunks, block, fully_connected, masked_softmax
from raygge.backbones.text import WordEncoder
from raygge.data.batch import Inputs
from raygge.data.info import DataInfo
from raygge.errors import UnsuitedDataError

_CHUNK, _RANK = 64, 3
NEEDS_CLASSES = (
    "backbone.text_encoder vgqe needs the class name of each region, and this data has none. "
    "COCO's object annotations and LXMERT's TSV files have them."
)


class VGQE(WordEncoder):
    def __init__(self, data: DataInfo, embedding_size: int, hidden_size: int) -> None:
        super().__init__(data, embedding_size)
        chunks = max(1, hidden_size // _CHUNK)
        self.hidden_size, width = hidden_size, chunks * min(hidden_size, _CHUNK)
        # At first a region's weight follows the plain similarity of its name to the word.
        self.relevance = nn.Parameter(torch.full((embedding_size,), embedding_size**-0.5))
        self.word = fully_connected(embedding_size, width)
        self.block_word = Chunks(width, width, chunks, _RANK)
        self.block_image = Chunks(data.feature_size, width, chunks, _RANK)
        self.block_out = nn.Linear(width, width)
        self.gru = nn.GRU(width, (hidden_size + 1) // 2, batch_first=True, bidirectional=True)

    def forward(self, inputs: Inputs) -> Tensor:
        if inputs.region_words is None:
            raise UnsuitedDataError(NEEDS_CLASSES)
        words, pad = self.embed(inputs), self.pad_id
        lengths = (inputs.region_words != pad).sum(2, keepdim=True).clamp(min=1)
        names = self.embedding(inputs.region_words).sum(2) / lengths  # (B, K, E)
        weights = masked_softmax((words * self.relevance) @ names.mT, inputs.visible[:, None])
        seen = (weights @ inputs.features).flatten(0, 1)  # (B T, D)
        fused = block(self.block_image(seen), self.block_word(self.word(words.flatten(0, 1))))
        grounded = self.block_out(fused).unflatten(0, inputs.tokens.shape)
        grounded = grounded * (inputs.tokens != pad)[..., None]
        # cuDNN's GRU has no second derivative, which methods that probe the regions need.
        is_probed = inputs.features.requires_grad
        with torch.backends.cudnn.flags(enabled=False) if is_probed else contextlib.nullcontext():
            forward, backward = self.gru(grounded)[0].chunk(2, 2)
        # Flipped, so that the last state has both directions' reading of the whole question.
        return torch.cat([forward, backward.flip(1)], 2)[..., : self.hidden_size]
