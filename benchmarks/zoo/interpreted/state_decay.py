"""state [B, H, D] times decay [B, H], for a batch that may be large."""

import torch
import triton
import triton.language as tl


@triton.jit
def _per_head(state, decay, out, D: tl.constexpr, BLOCK: tl.constexpr):
    d, head = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), tl.program_id(1)
    tl.store(out + head * D + d, tl.load(state + head * D + d) * tl.load(decay + head))


@triton.jit
def _per_block(state, decay, out, size, D: tl.constexpr, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(state + i, i < size) * tl.load(decay + i // D, i < size), i < size)


def good(state, decay):
    out, size = torch.empty_like(state), state.numel()
    _per_block[(triton.cdiv(size, 8192),)](state, decay, out, size, state.shape[2], 8192)
    return out


def bad_heads_on_second_axis(state, decay):
    """The grid's second axis has a program for each head of the batch, and CUDA allows 65,535."""
    out, (B, H, D) = torch.empty_like(state), state.shape
    _per_head[(D // 4, B * H)](state, decay, out, D, 4)
    return out
