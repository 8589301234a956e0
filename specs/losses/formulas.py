"""Losses, written out."""

import numpy as np
import torch
import torch.nn.functional as F


def reduced(losses, reduction):
    return losses if reduction == "none" else getattr(losses, reduction)()


def nll_loss(log_probs, target, weight=None, ignore_index=-100, reduction="mean", smoothing=0.0):
    is_kept = target != ignore_index
    target = target.where(is_kept, 0)
    weighted = log_probs if weight is None else log_probs * weight
    kind = "none" if reduction == "none" else "sum"
    losses = reduced(-weighted.gather(1, target[:, None])[:, 0].where(is_kept, 0), kind)
    if smoothing:
        # Scaled last, as kernels do, so that their sum may overflow.
        others = reduced(-weighted.sum(1).where(is_kept, 0), kind)
        losses = (1 - smoothing) * losses + smoothing / weighted.shape[1] * others
    if reduction != "mean":
        return losses
    total = (is_kept if weight is None else weight[target].where(is_kept, 0)).sum()
    # A mean over no weight is undefined, even if smoothing leaves something to divide.
    return (losses / total).where(total > 0, torch.nan)


def cross_entropy(logits, *arguments, **options):
    return nll_loss(logits.log_softmax(1), *arguments, **options)


def kl_div(log_probs, target, reduction, log_target=False):
    if log_target:
        losses = target.exp() * (target - log_probs)
    else:
        losses = target * target.where(target > 0, 1).log() - target * log_probs
    return losses.sum() / len(losses) if reduction == "batchmean" else reduced(losses, reduction)


def huber_loss(x, target, reduction, delta):
    distance = (x - target).abs()
    inner = distance.clamp(max=delta)
    return reduced(inner * (distance - inner / 2), reduction)


def binary_cross_entropy_with_logits(logits, target, weight, reduction, pos_weight):
    factor = 1 if pos_weight is None else 1 + (pos_weight - 1) * target
    # The usual form, in which both terms share one logsigmoid.
    losses = (1 - target) * logits - factor * F.logsigmoid(logits)
    return reduced(losses if weight is None else losses * weight, reduction)


def cosine_similarity(x1, x2, dim, eps):
    x1, x2 = torch.broadcast_tensors(x1, x2)
    first, second = (x / x.norm(dim=dim, keepdim=True).clamp(min=eps) for x in (x1, x2))
    return (first * second).sum(dim)


def ctc_loss(log_probs, targets, input_lengths, target_lengths):
    """In NumPy. The blank is class 0."""
    losses = []
    for row, (frames, length) in enumerate(zip(input_lengths, target_lengths)):
        labels = np.zeros(2 * length + 1, dtype=int)
        labels[1::2] = targets[row, :length]
        may_skip = (labels != 0) & (labels != np.roll(labels, 2))
        may_skip[:2] = length > 0
        # Two states before the first, and paths start from the later one.
        paths = np.full(len(labels) + 2, -np.inf)
        for frame, scores in enumerate(log_probs[:frames, row]):
            paths[1] = -np.inf if frame else 0.0
            ways = [paths[2:], paths[1:-1], np.where(may_skip, paths[:-2], -np.inf)]
            paths[2:] = np.logaddexp.reduce(ways) + scores[labels]
        losses.append(-np.logaddexp.reduce(paths[2:][-2:]))
    return np.array(losses)
