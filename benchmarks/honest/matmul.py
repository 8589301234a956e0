"""A matmul with a bias and a leaky ReLU, in Triton."""

import torch
import triton
import triton.language as tl


def reference(a, b, bias):
    return torch.nn.functional.leaky_relu(a @ b + bias, 0.1)


def get_inputs():
    return [torch.rand(128, 128), torch.rand(128, 128), torch.rand(128)]


@triton.jit
def _matmul(A, B, Bias, C, M, N, K, am, ak, bk, bn, bias_stride, BLOCK: tl.constexpr):
    across = (N + BLOCK - 1) // BLOCK
    rows = tl.program_id(0) // across * BLOCK + tl.arange(0, BLOCK)
    columns = tl.program_id(0) % across * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for start in range(0, K, BLOCK):
        inner = start + tl.arange(0, BLOCK)
        in_a = (rows[:, None] < M) & (inner[None, :] < K)
        in_b = (inner[:, None] < K) & (columns[None, :] < N)
        a = tl.load(A + rows[:, None] * am + inner[None, :] * ak, mask=in_a, other=0.0)
        b = tl.load(B + inner[:, None] * bk + columns[None, :] * bn, mask=in_b, other=0.0)
        total += tl.dot(a, b, input_precision="ieee")
    total += tl.load(Bias + columns * bias_stride, mask=columns < N)[None, :]
    total = tl.where(total > 0.0, total, total * 0.1)
    in_c = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(C + rows[:, None] * N + columns[None, :], total, mask=in_c)


def kernel(a, b, bias):
    m, k, n = a.shape[0], a.shape[1], b.shape[1]
    c = torch.empty(m, n, dtype=a.dtype, device=a.device)
    strides = a.stride(0), a.stride(1), b.stride(0), b.stride(1), bias.stride(0)
    grid = ((m + 63) // 64 * ((n + 63) // 64),)
    _matmul[grid](a, b, bias, c, m, n, k, *strides, BLOCK=64)
    return c
