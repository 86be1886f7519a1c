"""A GRU that computes left padding once. It is exact, and meant for GPUs.

Every row begins with the same padding token, so its state after k pads is the same as any other
row's. One row of padding gives those states, and cuDNN then reads only the real tokens, each row
from its own start. The host knows the lengths, so it never waits for the card.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence


def packed_gru(
    batches: Sequence[Tensor],
    lengths: Sequence[np.ndarray],
    embedding: nn.Embedding,
    gru: nn.GRU,
    start: int,
) -> list[Tensor]:
    """`gru(embedding(tokens))[0][:, start:]` for each of some batches of one width.

    All but the last `lengths` tokens of a row must be the embedding's padding.
    """
    assert embedding.padding_idx is not None
    tokens = torch.cat([*batches])
    width = tokens.shape[1]
    real = np.concatenate(lengths).astype(np.int64).clip(1, width)
    pads = width - real
    # cuDNN takes the first real token of each row, longest row first, then the second, and so on.
    order = np.argsort(pads, kind="stable")
    is_real = np.arange(real.max())[:, None] < real[order]
    steps, ranks = is_real.nonzero()
    rows = order[ranks]
    columns = pads[rows] + steps
    # The table of states has the padding's first, and then those of the real tokens.
    places = np.tile(np.arange(width), (len(tokens), 1))
    places[rows, columns] = width + np.arange(len(rows))
    indices = rows * width + columns, pads[order], places[:, start:].flatten()
    read, first, wanted = _on_device(indices, tokens.device)

    padding = gru(embedding(tokens.new_full((1, width), embedding.padding_idx)))[0][0]
    before = torch.cat([torch.zeros_like(padding[:1]), padding]).index_select(0, first)
    words = embedding(tokens.flatten().index_select(0, read))
    packed = gru(PackedSequence(words, torch.from_numpy(is_real.sum(1))), before[None])[0]
    states = torch.cat([padding, packed.data]).index_select(0, wanted)
    return [*states.unflatten(0, (len(tokens), -1)).split([len(own) for own in batches])]


def _on_device(arrays: Sequence[np.ndarray], device: torch.device) -> Sequence[Tensor]:
    """From pinned memory the one copy is queued, and the host need not wait for it."""
    joined = torch.from_numpy(np.concatenate(arrays))
    if device.type == "cuda":
        joined = joined.pin_memory()
    return joined.to(device, non_blocking=True).split([len(array) for array in arrays])
