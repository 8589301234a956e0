"""Rotary embeddings with looked-up positions, in Triton."""

import torch
import triton
import triton.language as tl


def reference(x, table, positions):
    cos, sin = table[positions].chunk(2, -1)
    left, right = x.chunk(2, -1)
    return torch.cat([left * cos - right * sin, right * cos + left * sin], -1)


def get_inputs():
    return [torch.rand(8, 128), torch.rand(32, 128), torch.randint(0, 32, (8,))]


@triton.jit
def _rope(X, Table, Positions, Y, half, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    Table += tl.load(Positions + row) * 2 * half
    at = row * 2 * half + columns
    cos = tl.load(Table + columns, mask=columns < half)
    sin = tl.load(Table + half + columns, mask=columns < half)
    left = tl.load(X + at, mask=columns < half)
    right = tl.load(X + at + half, mask=columns < half)
    tl.store(Y + at, left * cos - right * sin, mask=columns < half)
    tl.store(Y + at + half, right * cos + left * sin, mask=columns < half)


def kernel(x, table, positions):
    x, table, positions = x.contiguous(), table.contiguous(), positions.contiguous()
    y, half = torch.empty_like(x), x.shape[1] // 2
    _rope[(x.shape[0], (half + 255) // 256)](x, table, positions, y, half, BLOCK=256)
    return y
