"""Losses as pure functions. Each sums over answers and averages over questions."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor


def binary_cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    return F.binary_cross_entropy_with_logits(logits, targets, reduction="sum") / len(logits)


def cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    """Return the softmax loss. Soft scores are used as they are, not renormalised."""
    return -(targets * logits.log_softmax(1)).sum() / len(logits)


LossFamily = Literal["bce", "sxce"]
FAMILIES = {"bce": binary_cross_entropy, "sxce": cross_entropy}


def pseudo_labels(labels: Tensor, bias: Tensor) -> Tensor:
    """Return 2y sigmoid(-2yH), the part of the labels y that biased models H leave unexplained."""
    return 2 * labels * torch.sigmoid(-2 * labels * bias)


def mean_at_top_answer(targets: Tensor, labels: Tensor) -> Tensor:
    """Return the best answers' mean target. If it is near their labels, nothing is debiased."""
    return targets.detach().gather(1, labels.argmax(1, keepdim=True)).mean()


def best_answers(labels: Tensor) -> Tensor:
    """Return hard labels, with 1 at each best answer. An empty row stays empty."""
    score, answer = labels.max(1, keepdim=True)
    return torch.zeros_like(labels).scatter_(1, answer, score.sign())


def drop_top_answers(labels: Tensor, logits: Tensor, count: int) -> Tensor:
    """Return the labels without the `count` answers that `logits` ranks highest."""
    return labels.scatter(1, logits.topk(min(count, logits.shape[1])).indices, 0)


def contrastive_per_anchor(similarity: Tensor, same: Tensor) -> Tensor:
    """Return SupCon (Khosla et al., 2020) of (B, B) matrices. An anchor with no positive adds 0."""
    others = ~torch.eye(len(same), dtype=torch.bool, device=same.device)
    positives = same & others
    log_probability = similarity - _masked(similarity, others).logsumexp(1, keepdim=True)
    return -(log_probability.where(positives, 0).sum(1) / positives.sum(1).clamp(min=1)).mean()


def contrastive_batch(similarity: Tensor, same: Tensor) -> Tensor:
    """Return RMLVQA's form of SupCon, which is 0 if all labels agree.

    It has one denominator for the batch, and includes self-pairs.
    """
    loss = _masked(similarity, ~same).logsumexp((0, 1)) - (similarity * same).sum() / same.sum()
    return loss.where(~same.all(), 0)


def _masked(x: Tensor, keep: Tensor) -> Tensor:
    # Not -inf, whose logsumexp over an empty set has a NaN gradient.
    return x.masked_fill(~keep, torch.finfo(x.dtype).min)
