"""The RMS norm of the rows of x [B, N], times weight [N]."""

import torch
import triton
import triton.language as tl


@triton.jit
def _norm(x, weight, out, N, stride, BLOCK: tl.constexpr, SLIP: tl.constexpr):
    row, cols = tl.program_id(0), tl.arange(0, BLOCK)
    if SLIP != "int32":
        row = row.to(tl.int64)
    if SLIP == "no other":
        z = tl.load(x + row * stride + cols, cols < N).to(tl.float32)
    else:
        z = tl.load(x + row * stride + cols, cols < N, other=0.0).to(tl.float32)
    if SLIP == "no mask":
        w = tl.load(weight + cols).to(tl.float32)
    else:
        w = tl.load(weight + cols, cols < N).to(tl.float32)
    tl.store(out + row * N + cols, z * tl.rsqrt(tl.sum(z * z, 0) / N + 1e-6) * w, cols < N)


def _launch(x, weight, slip):
    out, N = torch.empty(x.shape, dtype=x.dtype, device=x.device), x.shape[1]
    _norm[(len(x),)](x, weight, out, N, x.stride(0), triton.next_power_of_2(N), slip)
    return out


def reference(x, weight):
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * weight


def good(x, weight):
    return _launch(x, weight, "none")


def bad_int32_row_offset(x, weight):
    """The row's number stays an int32, and its product with the stride wraps."""
    return _launch(x, weight, "int32")


def bad_sum_of_masked_lanes(x, weight):
    """The load has no `other`, and its masked lanes go into the sum of squares."""
    return _launch(x, weight, "no other")


def bad_loads_past_weight(x, weight):
    """Loads a whole block of weights. The result is right, unless the load faults."""
    return _launch(x, weight, "no mask")
