"""A GRU that computes each distinct question prefix once. It is exact, and meant for CPUs.

A GRU's state depends only on the tokens so far. Left-padded questions share their padding, and
those of equal length often share their first words too, so a batch is a tree of prefixes with far
fewer nodes than B x T. cuDNN's fused kernel is the better choice on a GPU.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from raygge.trial_axis import is_batched, on_all_trials


class _Tree(NamedTuple):
    """Nodes are numbered from 1 by depth. Node 0 is the empty prefix."""

    nodes: Tensor  # (B, T) the node that each position reaches
    tokens: Tensor  # (N,) the last token of nodes 1 to N
    parents: Tensor  # (N,)
    sizes: list[int]  # nodes at each depth


def prefix_gru(tokens: Tensor, embedding: nn.Embedding, gru: nn.GRU, start: int = 0) -> Tensor:
    """The same as `gru(embedding(tokens))[0][:, start:]`, with the same first derivatives."""
    tree = _tree(tokens.numpy())
    weight_ih, weight_hh, bias_ih, bias_hh = gru.parameters()
    distinct, which = tree.tokens.unique(return_inverse=True)
    projected = F.linear(embedding(distinct), weight_ih, bias_ih)
    nodes = tree.nodes[:, start:]

    def read(projected: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        states = _Recurrence.apply(projected, weight, bias, tree._replace(tokens=which))
        return states.index_select(0, nodes.flatten()).unflatten(0, nodes.shape)

    if not is_batched(weight_hh):
        return read(projected, weight_hh, bias_hh)
    return on_all_trials(
        lambda x, *weights: read(x.transpose(0, 1), *weights).movedim(2, 0),
        projected,
        weight_hh,
        bias_hh,
    )


def _tree(tokens: np.ndarray) -> _Tree:
    order = np.lexsort(tokens.T[::-1])
    rows = tokens[order].T  # (T, B), with equal prefixes side by side
    new = np.ones(rows.shape, bool)
    new[:, 1:] = np.logical_or.accumulate(rows[:, 1:] != rows[:, :-1])
    nodes = new.cumsum().reshape(rows.shape)
    parents = np.vstack([np.zeros_like(nodes[:1]), nodes[:-1]])
    arrays = nodes.T[order.argsort()], rows[new], parents[new]
    found = [torch.from_numpy(array) for array in arrays]
    return _Tree(found[0], found[1], found[2], new.sum(1).tolist())


class _Recurrence(torch.autograd.Function):
    """h' = n + z (h - n), with n = tanh(x_n + r g_n), (r, z) = sigmoid(x + g) and g = W h + b.

    The backward pass is written out, so that W's gradient is one product, not one at each depth.
    `projected` has x for each token. For K trials in lock step it is (tokens, K, 3 d), and `weight`
    and `bias` start with K.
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
            if weight.ndim == 2:
                torch.addmm(bias, h, weight.T, out=g)
            else:
                torch.add(_by_trial(h, weight.mT), bias, out=g)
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
            if weight.ndim == 2:
                grad_states.index_add_(0, parent, (grad * z).addmm_(g, weight))
            else:
                grad_states.index_add_(0, parent, (grad * z).add_(_by_trial(g, weight)))
        grad_hidden = grad_hidden.flatten(-2)
        grad_weight = grad_hidden.movedim(0, -1) @ before.movedim(0, -2)
        grad_bias = grad_hidden.sum(0)
        # x has the gradient of g, but for its last part.
        torch.mul(by_new, grad_states[1:], out=by_g_new)
        grad_projected = new.new_zeros(ctx.shape).index_add_(0, ctx.tree.tokens, grad_hidden)
        return grad_projected, grad_weight, grad_bias, None


def _by_trial(rows: Tensor, matrices: Tensor) -> Tensor:
    """Multiply (N, K, a) by each trial's own of (K, a, b)."""
    return torch.bmm(rows.transpose(0, 1), matrices).transpose(0, 1)
