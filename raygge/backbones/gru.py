"""Two exact ways to run a GRU over left-padded questions with less work.

A GRU's state depends only on the tokens so far. Questions share their padding, and those of equal
length often share their first words too. So a CPU treats a batch as a tree of prefixes, which has
far fewer nodes than B x T.

On a GPU, one row of padding gives every row's state after its pads, and cuDNN then reads only the
real tokens. The host knows the lengths, so it never waits for the card.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable
from torch.nn.utils.rnn import PackedSequence

_ENDED = -1
"""The token that fills the row of a sequence which is shorter than the others."""


class _Tree(NamedTuple):
    """Nodes are numbered from 1 by depth. Node 0 is the empty prefix."""

    nodes: Tensor  # (B, T) the node that each position reaches
    words: Tensor  # the distinct tokens
    tokens: Tensor  # (N,) the last token of nodes 1 to N, as its place in `words`
    parents: Tensor  # (N,)
    sizes: list[int]  # nodes at each depth


def prefix_gru(
    batches: Sequence[Tensor], embedding: nn.Embedding, gru: nn.GRU, start: int = 0
) -> list[Tensor]:
    """Return `gru(embedding(tokens))[0][:, start:]` for each batch.

    The first derivatives are the same too. The batches may differ in length, and share one tree.
    """
    width = max(tokens.shape[1] for tokens in batches)
    rows = torch.cat([F.pad(t, (0, width - t.shape[1]), value=_ENDED) for t in batches])
    tree = _tree(rows.long().numpy().tobytes(), width)
    reached = zip(tree.nodes.split([len(tokens) for tokens in batches]), batches, strict=True)
    wanted = [nodes[:, : tokens.shape[1]][:, start:] for nodes, tokens in reached]
    weight_ih, weight_hh, bias_ih, bias_hh = gru.parameters()
    projected = F.linear(embedding(tree.words), weight_ih, bias_ih)
    states = _Recurrence.apply(projected, weight_hh, bias_hh, tree)
    states = states.index_select(0, torch.cat([nodes.flatten() for nodes in wanted]))
    # Splitting would copy the gradient, which one batch does not need.
    parts = states.split([nodes.numel() for nodes in wanted]) if len(wanted) > 1 else [states]
    return [part.unflatten(0, nodes.shape) for part, nodes in zip(parts, wanted, strict=True)]


@functools.lru_cache(maxsize=4)  # A step often reads the same questions several times.
@torch.inference_mode(False)  # or autograd could not use a tree that inference left
def _tree(content: bytes, width: int) -> _Tree:
    tokens = np.frombuffer(content, np.int64).reshape(-1, width)
    order = np.lexsort(tokens.T[::-1])
    rows = tokens[order].T  # (T, B), with equal prefixes side by side
    new = np.ones(rows.shape, bool)
    new[:, 1:] = np.logical_or.accumulate(rows[:, 1:] != rows[:, :-1])
    new &= rows != _ENDED
    nodes = new.cumsum().reshape(rows.shape)
    parents = np.vstack([np.zeros_like(nodes[:1]), nodes[:-1]])
    words, last_tokens = np.unique(rows[new], return_inverse=True)
    return _Tree(
        nodes=torch.from_numpy(nodes.T[order.argsort()]),
        words=torch.from_numpy(words),
        tokens=torch.from_numpy(last_tokens),
        parents=torch.from_numpy(parents[new]),
        sizes=new.sum(1).tolist(),
    )


class _Recurrence(torch.autograd.Function):
    """h' = n + z (h - n), with n = tanh(x_n + r g_n), (r, z) = sigmoid(x + g) and g = W h + b.

    The backward pass is written out, so that W's gradient is one product, not one at each depth.
    `projected` has x for each token.
    """

    @staticmethod
    def forward(ctx: Any, projected: Tensor, weight: Tensor, bias: Tensor, tree: _Tree) -> Tensor:
        width, parents, sizes = weight.shape[-1], tree.parents, tree.sizes
        gates, new = (
            x.contiguous().index_select(0, tree.tokens) for x in projected.split(2 * width, -1)
        )
        states = projected.new_zeros(len(new) + 1, *new.shape[1:])
        before, hidden = torch.empty_like(new), new.new_empty(len(new), *projected.shape[1:])
        parts = (parents, before, hidden, *hidden.split(2 * width, -1), gates, *gates.chunk(2, -1))
        levels = zip(*(x.split(sizes) for x in (*parts, new, states[1:])), strict=True)
        for parent, h, g, g_gates, g_new, both, r, z, n, out in levels:
            torch.index_select(states, 0, parent, out=h)
            torch.addmm(bias, h, weight.T, out=g)
            both.add_(g_gates).sigmoid_()
            torch.lerp(n.addcmul_(r, g_new).tanh_(), h, z, out=out)
        ctx.tree, ctx.shape = tree, projected.shape
        ctx.save_for_backward(weight, before, hidden[..., 2 * width :], gates, new)
        return states

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_states: Tensor) -> tuple[Tensor | None, ...]:
        weight, before, g_new, gates, new = ctx.saved_tensors
        (reset, update), (not_reset, not_update) = gates.chunk(2, -1), (1 - gates).chunk(2, -1)
        # The derivatives of h' by x_n and by the three parts of g, for all nodes at once.
        by_new = (1 - new * new).mul_(not_update)
        grad_hidden = new.new_empty(*new.shape[:-1], 3, new.shape[-1])
        by_reset, by_update, by_g_new = grad_hidden.unbind(-2)
        torch.mul(by_new, g_new, out=by_reset).mul_(reset).mul_(not_reset)
        torch.sub(before, new, out=by_update).mul_(update).mul_(not_update)
        torch.mul(by_new, reset, out=by_g_new)

        grad_states = grad_states.clone()
        parts = (ctx.tree.parents, grad_states[1:], grad_hidden, update)
        levels = list(zip(*(x.split(ctx.tree.sizes) for x in parts), strict=True))
        for parent, grad, g, z in reversed(levels):
            g = g.mul_(grad[..., None, :]).flatten(-2)
            grad_states.index_add_(0, parent, (grad * z).addmm_(g, weight))
        grad_hidden = grad_hidden.flatten(-2)
        grad_weight = grad_hidden.T @ before
        grad_bias = grad_hidden.sum(0)
        # x has the gradient of g, but for its last part.
        torch.mul(by_new, grad_states[1:], out=by_g_new)
        grad_projected = new.new_zeros(ctx.shape).index_add_(0, ctx.tree.tokens, grad_hidden)
        return grad_projected, grad_weight, grad_bias, None


def packed_gru(
    batches: Sequence[Tensor],
    lengths: Sequence[np.ndarray],
    embedding: nn.Embedding,
    gru: nn.GRU,
    start: int,
) -> list[Tensor]:
    """Return `gru(embedding(tokens))[0][:, start:]` for each of some batches of one width.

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
    """Move the arrays in one copy. From pinned memory it is queued, and the host need not wait."""
    joined = torch.from_numpy(np.concatenate(arrays))
    if device.type == "cuda":
        joined = joined.pin_memory()
    return joined.to(device, non_blocking=True).split([len(array) for array in arrays])
