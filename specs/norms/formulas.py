"""Norms, written out."""

import torch
import torch.nn.functional as F


def per_channel(values, like):
    return values.reshape(-1, *[1] * (like.dim() - 2))


def affine(x, weight, bias):
    x = x if weight is None else x * per_channel(weight, x)
    return x if bias is None else x + per_channel(bias, x)


def standardised(x, dims, eps):
    variance = x.var(dims, correction=0, keepdim=True)
    return (x - x.mean(dims, keepdim=True)) * torch.rsqrt(variance + eps)


def group_norm(x, num_groups, weight, bias, eps):
    groups = x.reshape(len(x), num_groups, -1)
    return affine(standardised(groups, -1, eps).view(x.shape), weight, bias)


def batch_norm(x, running_mean, running_var, weight, bias, momentum, eps):
    dims = [0, *range(2, x.dim())]
    with torch.no_grad():
        running_mean.mul_(1 - momentum).add_(momentum * x.mean(dims))
        running_var.mul_(1 - momentum).add_(momentum * x.var(dims))
    return affine(standardised(x, dims, eps), weight, bias)


def batch_norm_eval(x, running_mean, running_var, weight, bias, eps):
    scale = per_channel(torch.rsqrt(running_var + eps), x)
    # Kernels fold the statistics into one scale and one shift.
    return affine(x * scale - per_channel(running_mean, x) * scale, weight, bias)


def fused_add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return F.rms_norm(total, weight.shape, weight, eps), total


def add_rms_norm(x, residual, weight, eps):
    total = x + residual
    return total * torch.rsqrt(total.square().mean(-1, keepdim=True) + eps) * weight, total
