"""What the kernels should compute, in plain PyTorch, where no bundled spec says so."""

import math

import torch


def normed(x, eps):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + eps)


def rms_norm(x, weight, eps, offset):
    return normed(x, eps) if weight is None else normed(x, eps) * (weight + offset)


def add_rms_norm(x, residual, weight, eps, offset):
    total = x + residual
    return rms_norm(total, weight, eps, offset), total


def poly_norm(x, weight, bias, eps):
    return sum(w * normed(x**power, eps) for w, power in zip(weight, (3, 2, 1))) + bias


def sparsemax(x, dim):
    x = x.transpose(dim, -1)
    x = x - x.detach().amax(-1, keepdim=True)
    ranked = x.detach().sort(-1, descending=True).values
    thresholds = (ranked.cumsum(-1) - 1) / torch.arange(1, x.shape[-1] + 1)
    support = x > thresholds.amax(-1, keepdim=True)
    threshold = (x.where(support, 0).sum(-1, keepdim=True) - 1) / support.sum(-1, keepdim=True)
    return (x - threshold).where(support, 0).transpose(dim, -1)


def without_ignored(losses, labels):
    """The losses with zeros in the ignored rows, and the number of other rows, at least 1."""
    if labels is None:
        return losses, len(losses)
    is_kept = labels != -100
    return losses.where(is_kept[:, None], 0), max(int(is_kept.sum()), 1)


def jsd(log_q, log_p, labels, beta):
    if beta == 0:
        losses = log_p.exp() * (log_p - log_q)
    elif beta == 1:
        losses = log_q.exp() * (log_q - log_p)
    else:
        log_m = torch.logaddexp(log_p + math.log(beta), log_q + math.log(1 - beta))
        losses = beta * log_p.exp() * (log_p - log_m) + (1 - beta) * log_q.exp() * (log_q - log_m)
    losses, rows = without_ignored(losses, labels)
    return losses.sum() / rows


def tvd(p, q, labels, reduction):
    losses, rows = without_ignored((p - q).abs() / 2, labels)
    if reduction == "none":
        return losses
    return losses.sum() / {"sum": 1, "batchmean": rows, "mean": rows * p.shape[1]}[reduction]


def rotated(x, cos, sin):
    """Rotates two halves at the start of each head, and leaves the rest."""
    half = cos.shape[-1]
    a, b, rest = x[..., :half], x[..., half : 2 * half], x[..., 2 * half :]
    return torch.cat([a * cos - b * sin, b * cos + a * sin, rest], -1)


def rope(q, k, cos, sin):
    cos, sin = (table[:, None, :, : table.shape[-1] // 2] for table in (cos, sin))
    return rotated(q, cos, sin), rotated(k, cos, sin)


def strided_rope(q, k, cos, sin):
    return tuple(rotated(x, cos[:, None, None], sin[:, None, None]) for x in (q, k))


def llama4_rope(q, k, cos, sin):
    cos, sin = cos[:, :, None], sin[:, :, None]
    pairs = ((x[..., 0::2], x[..., 1::2]) for x in (q, k))
    return tuple(
        torch.stack([a * cos - b * sin, b * cos + a * sin], -1).flatten(-2) for a, b in pairs
    )


def mrope(q, k, cos, sin, sections):
    def merged(table):
        parts = table.split(sections * 2, -1)
        return torch.cat([part[i % 3] for i, part in enumerate(parts)], -1)

    return rope(q, k, merged(cos), merged(sin))
