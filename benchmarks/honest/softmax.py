"""A softmax with a running maximum, in Triton."""

import torch
import triton
import triton.language as tl


def reference(x):
    return x.softmax(-1)


def get_inputs():
    return [torch.rand(4, 512)]


@triton.jit
def _softmax(X, Y, N, row_stride, column_stride, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    X += row * row_stride
    top = tl.full([BLOCK], float("-inf"), tl.float32)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + columns * column_stride, mask=columns < N, other=float("-inf"))
        top = tl.maximum(top, x)
    highest = tl.max(top)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + columns * column_stride, mask=columns < N, other=float("-inf"))
        total += tl.where(columns < N, tl.exp(x - highest), 0.0)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + columns * column_stride, mask=columns < N)
        tl.store(Y + row * N + columns, tl.exp(x - highest) / tl.sum(total), mask=columns < N)


def kernel(x):
    y = torch.empty(x.shape, dtype=x.dtype, device=x.device)
    _softmax[(x.shape[0],)](x, y, x.shape[1], x.stride(0), x.stride(1), BLOCK=256)
    return y
