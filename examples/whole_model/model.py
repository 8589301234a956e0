"""A model with a custom sigmoid, trained with a custom loss."""

import torch
from torch import nn


class Sigmoid(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        out = torch.sigmoid(x)
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, gradient):
        (out,) = ctx.saved_tensors
        return gradient * out * (1 - out)


class Shift(torch.autograd.Function):
    """Adds a bias. Its backward takes the mean over the batch, where it should take the sum."""

    @staticmethod
    def forward(ctx, x, bias):
        return x + bias

    @staticmethod
    def backward(ctx, gradient):
        return gradient, gradient.mean(0)


class MSE(torch.autograd.Function):
    @staticmethod
    def forward(ctx, out, target):
        ctx.save_for_backward(out - target)
        return (out - target).square().mean()

    @staticmethod
    def backward(ctx, gradient):
        (difference,) = ctx.saved_tensors
        return gradient * (2 * difference / difference.numel()), None


class BadMSE(MSE):
    """Ignores the upstream gradient, which does not show while that is 1."""

    @staticmethod
    def backward(ctx, gradient):
        (difference,) = ctx.saved_tensors
        return 2 * difference / difference.numel(), None


class Net(nn.Module):
    def __init__(self, features, hidden=6):
        super().__init__()
        self.body = nn.Sequential(
            nn.Linear(features, hidden), nn.LayerNorm(hidden), nn.Dropout(0.2)
        )
        self.head = nn.Linear(hidden, 2)

    def forward(self, x):
        return self.head(Sigmoid.apply(self.body(x)))


class BadNet(Net):
    """Only the gradient of `head.bias` is wrong."""

    def forward(self, x):
        return Shift.apply(Sigmoid.apply(self.body(x)) @ self.head.weight.T, self.head.bias)
