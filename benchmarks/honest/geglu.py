"""GELU's tanh form, gated, in Triton."""

import torch
import triton
import triton.language as tl


def reference(x, gate):
    return x * torch.nn.functional.gelu(gate, approximate="tanh")


def get_inputs():
    return [torch.rand(16, 256), torch.rand(16, 256)]


@triton.jit
def _geglu(X, G, Y, count, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(X + at, mask=at < count)
    g = tl.load(G + at, mask=at < count)
    inner = 0.7978845608028654 * (g + 0.044715 * g * g * g)
    tl.store(Y + at, x * (g / (1.0 + tl.exp(-2.0 * inner))), mask=at < count)


def kernel(x, gate):
    x, gate = x.contiguous(), gate.contiguous()
    y = torch.empty_like(x)
    _geglu[((x.numel() + 1023) // 1024,)](x, gate, y, x.numel(), BLOCK=1024)
    return y
