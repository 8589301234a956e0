"""Pooling, written out over explicit windows."""

import math

import torch


def windows(size, kernel, stride, padding, ceil_mode, dilation=1):
    """The positions that each window covers. Those outside 0..size-1 are padding, or beyond it."""
    room = size + 2 * padding - dilation * (kernel - 1) - 1
    count = (math.ceil if ceil_mode else math.floor)(room / stride) + 1
    # A window must start before the padding on the right.
    count -= ceil_mode and (count - 1) * stride >= size + padding
    return torch.arange(count)[:, None] * stride - padding + torch.arange(kernel) * dilation


def _taken(x, dim, positions, fill):
    """With the windows in place of `dim`, and their entries in a new last dim."""
    x = x.movedim(dim, -1)
    inside = (positions >= 0) & (positions < x.shape[-1])
    taken = x.index_select(-1, positions.where(inside, 0).flatten()).unflatten(-1, positions.shape)
    return taken.masked_fill(~inside, fill).movedim(-2, dim), inside


def max_pool(x, kernel_size, stride, padding, dilation, ceil_mode):
    for dim in reversed(range(2, x.dim())):
        positions = windows(x.shape[dim], kernel_size, stride, padding, ceil_mode, dilation)
        x = _taken(x, dim, positions, -math.inf)[0].max(-1).values
    return x


def avg_pool(x, kernel_size, stride, padding, ceil_mode, count_include_pad):
    for dim in range(2, x.dim()):
        size = x.shape[dim]
        positions = windows(size, kernel_size, stride, padding, ceil_mode)
        taken, inside = _taken(x, dim, positions, 0)
        counts = (positions < size + padding if count_include_pad else inside).sum(-1)
        x = taken.sum(-1) / counts.view(-1, *[1] * (x.dim() - 1 - dim))
    return x


def adaptive_avg_pool2d(x, output_size):
    def means(size, count):
        index, positions = torch.arange(count)[:, None], torch.arange(size)
        inside = (positions >= index * size // count) & (positions * count < (index + 1) * size)
        return inside / inside.sum(-1, keepdim=True)

    return means(x.shape[-2], output_size[0]) @ x @ means(x.shape[-1], output_size[1]).T
