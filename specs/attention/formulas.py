"""Attention and rotary embeddings, written out."""

import math

import torch


def attention(q, k, v, mask=None, causal=False, scale=None):
    groups = q.shape[-3] // k.shape[-3]
    if groups > 1:
        k, v = k.repeat_interleave(groups, -3), v.repeat_interleave(groups, -3)
    scores = q @ k.mT * (q.shape[-1] ** -0.5 if scale is None else scale)
    if causal:
        mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if mask is not None:
        scores = scores + torch.where(mask, 0.0, -math.inf)
    return scores.softmax(-1) @ v


def rope(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rope_by_halves(x, cos, sin):
    (x1, x2), (cos1, cos2), (sin1, sin2) = (t.chunk(2, -1) for t in (x, cos, sin))
    return torch.cat([x1 * cos1 - x2 * sin1, x2 * cos2 + x1 * sin2], -1)


def rope_complex(x, cos, sin):
    pairs = x.float().unflatten(-1, (-1, 2)).unbind(-1)
    turned = torch.complex(*pairs) * torch.complex(cos.float(), sin.float())
    return torch.view_as_real(turned).flatten(-2).to(x.dtype)


def rope_by_pairs(x, cos, sin):
    even, odd = x[..., 0::2], x[..., 1::2]
    return torch.stack([even * cos - odd * sin, odd * cos + even * sin], -1).flatten(-2)
