"""Convolutions in NumPy, one tap of the kernel at a time."""

import numpy as np


def convolution(x, weight, bias=None, stride=1, padding=0, dilation=1, groups=1):
    x = np.pad(x, [(0, 0), (0, 0), *[(padding, padding)] * (x.ndim - 2)])
    lengths = [n - dilation * (k - 1) for n, k in zip(x.shape[2:], weight.shape[2:])]
    out = 0
    for tap in np.ndindex(weight.shape[2:]):
        window = (slice(t * dilation, t * dilation + n, stride) for t, n in zip(tap, lengths))
        out = out + _mixed(x[:, :, *window], weight[:, :, *tap], groups)
    return _with_bias(out, bias)


def transposed(x, weight, bias, stride, padding, output_padding):
    sizes = [(n - 1) * stride + k for n, k in zip(x.shape[2:], weight.shape[2:])]
    out = np.zeros((len(x), weight.shape[1], *(n + output_padding for n in sizes)))
    for tap in np.ndindex(weight.shape[2:]):
        window = (slice(t, t + (n - 1) * stride + 1, stride) for t, n in zip(tap, x.shape[2:]))
        out[:, :, *window] += _mixed(x, weight[:, :, *tap].T, 1)
    return _with_bias(out[:, :, *(slice(padding, n - padding) for n in out.shape[2:])], bias)


def causal(x, weight, bias):
    past = np.pad(x, [(0, 0), (0, 0), (weight.shape[1] - 1, 0)])
    return convolution(past, weight[:, None], bias, groups=len(weight))


def _mixed(x, matrix, groups):
    blocks = matrix.reshape(groups, -1, matrix.shape[1])
    out = blocks @ x.reshape(len(x), groups, matrix.shape[1], -1)
    return out.reshape(len(x), -1, *x.shape[2:])


def _with_bias(out, bias):
    return out if bias is None else out + bias.reshape(-1, *[1] * (out.ndim - 2))
