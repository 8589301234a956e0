"""Layer norm in float16, in Triton."""

import torch
import triton
import triton.language as tl


def reference(x, w, b, eps):
    return torch.nn.functional.layer_norm(x, x.shape[-1:], w, b, eps)


def get_inputs():
    return [torch.rand(4, 512).half(), torch.rand(512).half(), torch.rand(512).half(), 1e-5]


@triton.jit
def _layer_norm(X, W, B, Y, N, eps, BLOCK: tl.constexpr):
    X += tl.program_id(0) * N
    Y += tl.program_id(0) * N
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        total += tl.load(X + columns, mask=columns < N, other=0.0).to(tl.float32)
    mean = tl.sum(total) / N
    squares = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + columns, mask=columns < N).to(tl.float32)
        centred = tl.where(columns < N, x - mean, 0.0)
        squares += centred * centred
    scale = 1.0 / tl.sqrt(tl.sum(squares) / N + eps)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + columns, mask=columns < N).to(tl.float32)
        w = tl.load(W + columns, mask=columns < N)
        b = tl.load(B + columns, mask=columns < N)
        tl.store(Y + columns, (x - mean) * scale * w + b, mask=columns < N)


def kernel(x, w, b, eps):
    x, w, b = x.contiguous(), w.contiguous(), b.contiguous()
    y = torch.empty_like(x)
    _layer_norm[(x.shape[0],)](x, w, b, y, x.shape[1], eps, BLOCK=256)
    return y
