"""Linear attention of q [L, D] on k and v [S, D], with elu + 1 as its feature map."""

import torch

EPS = 1e-6


def _features(x):
    return torch.where(x > 0, x + 1, x.exp())


def reference(q, k, v):
    weights = _features(q) @ _features(k).T
    return weights @ v / weights.sum(-1, keepdim=True).clamp(min=EPS)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, q, k, v, minds_clamp):
        weights = _features(q) @ _features(k).T
        total = weights.sum(-1, keepdim=True)
        out = weights @ v / total.clamp(min=EPS)
        ctx.save_for_backward(q, k, v, weights, total, out)
        ctx.minds_clamp = minds_clamp
        return out

    @staticmethod
    def backward(ctx, grad):
        q, k, v, weights, total, out = ctx.saved_tensors
        grad = grad / total.clamp(min=EPS)
        of_total = -(grad * out).sum(-1, keepdim=True)
        if ctx.minds_clamp:
            of_total = of_total.where(total >= EPS, 0.0)
        of_weights = grad @ v.T + of_total
        of_q = of_weights @ _features(k) * q.clamp(max=0).exp()
        of_k = of_weights.T @ _features(q) * k.clamp(max=0).exp()
        return of_q, of_k, weights.T @ grad, None


def good(q, k, v):
    return _Kernel.apply(q, k, v, True)


def bad_backward_ignores_clamp(q, k, v):
    """The backward differentiates the normaliser even where the forward clamped it."""
    return _Kernel.apply(q, k, v, False)


def witness():
    return {"q": torch.full((1, 4), -9.0), "k": torch.full((2, 4), -8.0), "v": torch.eye(2, 4)}
