"""peeled_decode(q [B, D], k [B, S, D], v [B, S, D]): an online softmax, its last block peeled."""

import torch

BLOCK = 64


def reference(q, k, v):
    scores = torch.einsum("bd,bsd->bs", q, k) * q.shape[-1] ** -0.5
    return torch.einsum("bs,bsd->bd", scores.softmax(-1), v)


@torch.no_grad()
def _kernel(q, k, v, rescales_tail):
    scores = (q[:, None] * k).sum(-1) * q.shape[-1] ** -0.5
    peak, total, out = scores[:, :BLOCK].amax(-1, keepdim=True), 0.0, 0.0
    for block, values in zip(scores.split(BLOCK, 1), v.split(BLOCK, 1)):
        if rescales_tail or block.shape[1] == BLOCK:
            new_peak = peak.maximum(block.amax(-1, keepdim=True))
            shrink = (peak - new_peak).exp()
            peak, total, out = new_peak, total * shrink, out * shrink
        weights = (block - peak).exp()
        total = total + weights.sum(-1, keepdim=True)
        out = out + (weights[..., None] * values).sum(1)
    return out / total


def good(q, k, v):
    return _kernel(q, k, v, rescales_tail=True)


def bad_tail_keeps_old_maximum(q, k, v):
    """The partial block reuses the maximum so far. That is exact, until it overflows."""
    return _kernel(q, k, v, rescales_tail=False)


def witness():
    k = torch.zeros(1, BLOCK + 1, 16)
    k[0, -1] = 5.0
    return {"q": torch.full((1, 16), 5.0), "k": k, "v": k + 1}
