"""Autograd functions for the tests, made from a forward and a formula for its gradient."""

import torch
from torch import nn
from torch.autograd.function import once_differentiable


def function(forward, backward, tangent=None, once=False):
    class Made(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            ctx.save_for_forward(x)
            return forward(x)

        @staticmethod
        @(once_differentiable if once else lambda method: method)
        def backward(ctx, gradient):
            return backward(ctx.saved_tensors[0], gradient)

        @staticmethod
        def jvp(ctx, direction):
            return (tangent or backward)(ctx.saved_tensors[0], direction)

    return Made


def row_max(weights):
    """Shares each row's gradient among its tied maxima, by these weights."""

    def backward(x, gradient):
        return gradient[:, None] * weights(x == x.amax(-1, keepdim=True)).to(x.dtype)

    return function(lambda x: x.amax(-1), backward)


def _middle(tied):
    return tied & (tied.cumsum(-1) == (tied.sum(-1, keepdim=True) + 1) // 2)


def _uneven(tied):
    weights = tied / tied.cumsum(-1).clamp(min=1).double() ** 2
    return weights / weights.sum(-1, keepdim=True)


def _weighted(x, gradient):
    return gradient * x.cos()


max_to_the_middle = row_max(_middle)
max_unevenly = row_max(_uneven)
max_to_all = row_max(lambda tied: tied)
max_to_none = row_max(lambda tied: tied & (tied.sum(-1, keepdim=True) == 1))
relu_half_at_zero = function(torch.relu, lambda x, g: g * (x.sign() + 1) / 2)
relu_negative_at_zero = function(torch.relu, lambda x, g: g * ((x > 0) * 1 - (x == 0) * 1))
sin = function(torch.sin, _weighted)
sin_off_by_a_thousandth = function(torch.sin, lambda x, g: 1.001 * g * x.cos())
sin_wrong_past_column_64 = function(
    torch.sin, lambda x, g: g * x.cos() * (torch.arange(x.shape[-1]) < 64)
)
sin_once = function(torch.sin, _weighted, once=True)
sin_with_a_detached_backward = function(torch.sin, lambda x, g: g * x.detach().cos())
sin_with_a_detached_upstream = function(torch.sin, lambda x, g: g.detach() * x.cos())
sin_with_a_wrong_tangent = function(torch.sin, _weighted, tangent=lambda x, v: v * x.sin())
square = function(torch.square, lambda z, g: 2 * g * z.conj())
square_unconjugated = function(torch.square, lambda z, g: 2 * g * z)
floor = function(torch.floor, lambda x, g: torch.zeros_like(g))


class Scale(nn.Module):
    def __init__(self, size, frozen=False):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(size), requires_grad=not frozen)

    def forward(self, x):
        return x * self.gain


class ScaleTwice(Scale):
    """Right for as long as its gain is as initialised."""

    def forward(self, x):
        return x * self.gain.square()


def normed(size):
    layers = nn.Linear(size, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Dropout(0.5), nn.Linear(4, size)
    return nn.Sequential(*layers)
