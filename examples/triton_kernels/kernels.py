"""A softmax over rows in Triton, with its backward, and three ways to get it wrong."""

import torch
import triton
import triton.language as tl


@triton.jit
def _forward(x, out, width, BLOCK: tl.constexpr, PADDING: tl.constexpr, STORED: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * width + columns
    row = tl.load(x + places, columns < width, other=PADDING).to(tl.float32)
    weights = tl.exp(row - tl.max(row, 0))
    tl.store(out + places, weights / tl.sum(weights, 0), columns < width + STORED)


@triton.jit
def _backward(out, upstream, gradient, width, BLOCK: tl.constexpr, SUMMED: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    places = tl.program_id(0) * width + columns
    weights = tl.load(out + places, columns < width, other=0.0).to(tl.float32)
    pulls = tl.load(upstream + places, columns < width, other=0.0).to(tl.float32)
    mean = tl.sum(tl.where(columns < SUMMED, weights * pulls, 0.0), 0)
    tl.store(gradient + places, weights * (pulls - mean), columns < width)


class _Softmax(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, padding, stored, summed):
        x, (rows, width) = x.contiguous(), x.shape
        out, ctx.block = torch.empty_like(x), max(triton.next_power_of_2(width), 128)
        _forward[(rows,)](x, out, width, ctx.block, padding, stored)
        ctx.summed = summed or ctx.block
        ctx.save_for_backward(out)
        return out

    @staticmethod
    def backward(ctx, upstream):
        (out,) = ctx.saved_tensors
        gradient, (rows, width) = torch.empty_like(out), out.shape
        _backward[(rows,)](out, upstream.contiguous(), gradient, width, ctx.block, ctx.summed)
        return gradient, None, None, None


def softmax(x):
    return _Softmax.apply(x, -float("inf"), 0, None)


def softmax_padded_with_zeros(x):
    """Right only where the row fills its block."""
    return _Softmax.apply(x, 0.0, 0, None)


def softmax_with_a_short_backward(x):
    """Its backward sums only the first 128 columns."""
    return _Softmax.apply(x, -float("inf"), 0, 128)


def softmax_storing_too_far(x):
    """Its mask lets one more column through. The next row mostly covers that up."""
    return _Softmax.apply(x, -float("inf"), 1, None)
