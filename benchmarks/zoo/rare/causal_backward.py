"""Causal attention on q, k and v [L, D], whose backward recomputes the weights."""

import torch
import torch.nn.functional as F


def reference(q, k, v):
    return F.scaled_dot_product_attention(q[None], k[None], v[None], is_causal=True)[0]


def _scores(q, k):
    return q @ k.T * q.shape[-1] ** -0.5, torch.ones(len(q), len(k), dtype=torch.bool).tril()


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, apply_mask):
        scores, is_visible = _scores(q, k)
        scores = scores.masked_fill(~is_visible, -torch.inf)
        ctx.save_for_backward(q, k, v, scores.logsumexp(-1, keepdim=True))
        ctx.apply_mask = apply_mask
        return scores.softmax(-1) @ v

    @staticmethod
    def backward(ctx, grad):
        q, k, v, lse = ctx.saved_tensors
        scores, is_visible = _scores(q, k)
        probs, pull = ctx.apply_mask((scores - lse).exp(), is_visible), grad @ v.T
        slope = probs * (pull - (pull * probs).sum(-1, keepdim=True)) * q.shape[-1] ** -0.5
        return slope @ k, slope.T @ q, probs.T @ grad, None


def good(q, k, v):
    return _Kernel.apply(q, k, v, lambda probs, is_visible: probs.where(is_visible, 0.0))


def bad_mask_after_exp(q, k, v):
    """The backward multiplies by the mask after the exponential, which may be infinite."""
    return _Kernel.apply(q, k, v, torch.mul)


def witness():
    signs = torch.tensor([[-1.0], [1.0]]).expand(2, 64)
    return {"q": torch.full((2, 64), 3.0), "k": 3 * signs, "v": signs}
