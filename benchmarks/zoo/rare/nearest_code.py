"""Residual quantisation: x [B, D] less its nearest row of codebook [K, D], the first of equals."""

import torch

BLOCK = 64


def reference(x, codebook):
    return x - codebook[(x[:, None] - codebook).square().sum(-1).argmin(-1)]


@torch.no_grad()
def _kernel(x, codebook, is_nearer):
    best, out = torch.full((len(x),), torch.inf), torch.zeros(x.shape)
    for codes in codebook.split(BLOCK):
        distance, index = (x[:, None] - codes).square().sum(-1).min(-1)
        out = torch.where(is_nearer(distance, best)[:, None], codes[index], out)
        best = best.minimum(distance)
    return x - out


def good(x, codebook):
    return _kernel(x, codebook, torch.lt)


def bad_later_block_wins(x, codebook):
    """Within a block the first of equals wins, but between blocks the last does."""
    return _kernel(x, codebook, torch.le)


def witness():
    codebook = torch.full((BLOCK + 1, 8), 5.0)
    codebook[0], codebook[BLOCK] = 0.0, 2.0
    return {"x": torch.ones(1, 8), "codebook": codebook}
