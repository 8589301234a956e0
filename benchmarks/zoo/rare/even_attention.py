"""Attention of q [L, D] on k and v [S, D] under keep [L, S]. A row that sees no key gives 0."""

import torch

BLOCK = 32


def reference(q, k, v, keep):
    scores = (q @ k.T * q.shape[-1] ** -0.5).masked_fill(~keep, -torch.inf)
    return scores.softmax(-1).masked_fill(~keep, 0.0) @ v


@torch.no_grad()
def _kernel(q, k, v, keep, guards_even_tiles):
    scores = (q @ k.T * q.shape[-1] ** -0.5).masked_fill(~keep, -torch.inf)
    peak = scores.amax(-1, keepdim=True).clamp(min=torch.finfo(q.dtype).min)
    weights = (scores - peak).exp()
    total = weights.sum(-1, keepdim=True)
    is_even = len(q) % BLOCK == 0 and len(k) % BLOCK == 0
    if guards_even_tiles or not is_even:
        total = total.where(total > 0, 1.0)
    return weights @ v / total


def good(q, k, v, keep):
    return _kernel(q, k, v, keep, guards_even_tiles=True)


def bad_unguarded_even_path(q, k, v, keep):
    """The variant for whole tiles drops the bounds checks, and the test for an empty row too."""
    return _kernel(q, k, v, keep, guards_even_tiles=False)


def witness():
    ones, keep = torch.ones(BLOCK, 8), torch.ones(BLOCK, BLOCK, dtype=torch.bool).tril(-1)
    return {"q": ones, "k": ones, "v": ones, "keep": keep}
