"""A scaled prefix sum in float16, in Triton."""

import torch
import triton
import triton.language as tl


def reference(x, mask):
    return (torch.where(mask, x, 0) * 0.5).cumsum(-1)


def get_inputs():
    return [torch.rand(4, 512).half(), torch.rand(4, 512) > 0.5]


@triton.jit
def _cumsum(X, Mask, Y, N, BLOCK: tl.constexpr):
    first = tl.program_id(0) * N
    carry = tl.zeros([BLOCK], tl.float32)
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        x = tl.load(X + first + columns, mask=columns < N).to(tl.float32)
        kept = tl.load(Mask + first + columns, mask=columns < N, other=False)
        x = tl.where(kept, x * 0.5, 0.0)
        tl.store(Y + first + columns, carry + tl.cumsum(x), mask=columns < N)
        carry += tl.sum(x)


def kernel(x, mask):
    x, mask = x.contiguous(), mask.contiguous()
    y = torch.empty_like(x)
    _cumsum[(x.shape[0],)](x, mask, y, x.shape[1], BLOCK=256)
    return y
