"""Causal attention with a running softmax, in tiles."""

import torch

BLOCK = 32


def reference(q, k, v):
    scores = q @ k.mT * q.shape[-1] ** -0.5
    is_future = torch.ones(q.shape[1], q.shape[1], dtype=torch.bool).triu(1)
    return scores.masked_fill(is_future, -torch.inf).softmax(-1) @ v


def get_inputs():
    return [torch.rand(2, 64, 16), torch.rand(2, 64, 16), torch.rand(2, 64, 16)]


@torch.no_grad()
def kernel(q, k, v):
    batch, length = q.shape[0], q.shape[1]
    out = q.new_empty(batch, length, v.shape[2])
    for first in range(0, length, BLOCK):
        last = min(first + BLOCK, length)
        top = q.new_full((batch, last - first, 1), -torch.inf)
        total, weighted = 0.0, 0.0
        for start in range(0, length, BLOCK):
            end = min(start + BLOCK, length)
            scores = q[:, first:last] @ k[:, start:end].mT * q.shape[2] ** -0.5
            is_future = torch.arange(start, end) > torch.arange(first, last)[:, None]
            scores = scores.masked_fill(is_future, -torch.inf)
            higher = torch.maximum(top, scores.amax(2, keepdim=True))
            shift = torch.where(higher == -torch.inf, 0.0, higher)
            weights, decay = (scores - shift).exp(), (top - shift).exp()
            total = total * decay + weights.sum(2, keepdim=True)
            weighted = weighted * decay + weights @ v[:, start:end]
            top = higher
        out[:, first:last] = weighted / total
    return out
