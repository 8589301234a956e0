"""padded_decode(q [B, D], k [B, S, D], v [B, S, D], keep [B, S]): one query over the kept keys."""

import torch


def reference(q, k, v, keep):
    scores = torch.einsum("bd,bsd->bs", q, k) * q.shape[-1] ** -0.5
    return torch.einsum("bs,bsd->bd", scores.masked_fill(~keep, -torch.inf).softmax(-1), v)


@torch.no_grad()
def _kernel(q, k, v, keep, penalty):
    scores = (q[:, None] * k).sum(-1) * q.shape[-1] ** -0.5 + torch.where(keep, 0.0, penalty)
    weights = (scores - scores.amax(-1, keepdim=True)).exp()
    return (weights[..., None] * v).sum(1) / weights.sum(-1, keepdim=True)


def good(q, k, v, keep):
    return _kernel(q, k, v, keep, -torch.inf)


def bad_additive_mask(q, k, v, keep):
    """Masks by adding -10,000, as BERT does."""
    return _kernel(q, k, v, keep, -1e4)


def witness():
    signs = torch.tensor([-1.0, 1.0])[None, :, None].expand(1, 2, 64)
    q, keep = torch.full((1, 64), 30.0), torch.tensor([[True, False]])
    return {"q": q, "k": 30 * signs, "v": signs, "keep": keep}
