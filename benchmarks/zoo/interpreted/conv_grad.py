"""The gradient of the input of a depthwise causal convolution. dy is [B, T, D], weight [W, D]."""

import torch
import triton
import triton.language as tl


@triton.jit
def _transpose_conv(source, weight, target, T, D, W: tl.constexpr, BLOCK: tl.constexpr):
    b, t = tl.program_id(0), tl.program_id(1)
    d = tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for lag in tl.static_range(W):
        later = tl.load(source + (b * T + t + lag) * D + d, (d < D) & (t + lag < T), other=0.0)
        total += later * tl.load(weight + lag * D + d, d < D, other=0.0)
    tl.store(target + (b * T + t) * D + d, total, d < D)


def _launch(dy, weight, reuse):
    B, T, D = dy.shape
    work = dy.detach().clone(memory_format=torch.contiguous_format)
    dx = work if reuse else torch.empty_like(work)
    block = triton.next_power_of_2(D)
    _transpose_conv[(B, T)](work, weight.contiguous(), dx, T, D, len(weight), block)
    return dx


def reference(dy, weight):
    T, padded = dy.shape[1], torch.nn.functional.pad(dy, (0, 0, 0, len(weight)))
    return sum(padded[:, lag : lag + T] * w for lag, w in enumerate(weight))


def good(dy, weight):
    return _launch(dy, weight, reuse=False)


def bad_overwrites_neighbour(dy, weight):
    """Works in place, so a program overwrites a row that earlier ones read."""
    return _launch(dy, weight, reuse=True)
