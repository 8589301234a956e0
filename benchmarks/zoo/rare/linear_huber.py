"""linear_huber(x [B, D], weight [D], target [B], delta): a regression head fused with its loss."""

import torch
import torch.nn.functional as F


def reference(x, weight, target, delta):
    return F.huber_loss(x @ weight, target, reduction="none", delta=delta)


class _Kernel(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, target, delta, is_linear):
        error = (x * weight).sum(-1) - target
        ctx.save_for_backward(x, weight, error)
        ctx.delta, ctx.is_linear, size = delta, is_linear, error.abs()
        return torch.where(size < delta, 0.5 * error * error, delta * (size - 0.5 * delta))

    @staticmethod
    def backward(ctx, grad):
        (x, weight, error), delta = ctx.saved_tensors, ctx.delta
        slope = torch.where(error.abs() < delta, error, 0.0)
        slope += torch.where(ctx.is_linear(error.abs(), delta), delta * error.sign(), 0.0)
        slope *= grad
        return slope[:, None] * weight, slope @ x, None, None, None


def good(x, weight, target, delta):
    return _Kernel.apply(x, weight, target, delta, torch.ge)


def bad_gap_between_branches(x, weight, target, delta):
    """The backward has one mask for < delta and one for > delta."""
    return _Kernel.apply(x, weight, target, delta, torch.gt)


def witness():
    return {"x": [[1.0, 2.0]], "weight": [0.5, 1.5], "target": [2.0], "delta": 1.5}
