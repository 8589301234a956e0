"""The running sum of dt [B, T, H] * A [H] along T, which starts again with each chunk."""

import torch
import triton
import triton.language as tl


@triton.jit
def _cumsum(
    dt, A, out, T, H, sb, st, sh, CHUNK: tl.constexpr, HEADS: tl.constexpr, WIDE: tl.constexpr
):
    b, c = tl.program_id(0).to(tl.int64), tl.program_id(1)
    i, h = tl.arange(0, CHUNK).to(tl.int64), tl.arange(0, HEADS).to(tl.int64)
    if WIDE:
        c = c.to(tl.int64)
    t = c * CHUNK + i
    live = (t[:, None] < T) & (h[None, :] < H)
    start = dt + b * sb + c * CHUNK * st
    steps = tl.load(start + i[:, None] * st + h[None, :] * sh, live, other=0.0).to(tl.float32)
    rate = tl.load(A + h, h < H, other=0.0).to(tl.float32)
    tl.store(out + (b * T + t[:, None]) * H + h[None, :], tl.cumsum(steps * rate[None, :], 0), live)


def _launch(dt, A, chunk_size, wide):
    B, T, H = dt.shape
    out = torch.empty(B, T, H, dtype=torch.float32, device=dt.device)
    grid, heads = (B, triton.cdiv(T, chunk_size)), triton.next_power_of_2(H)
    _cumsum[grid](dt, A.contiguous(), out, T, H, *dt.stride(), chunk_size, heads, wide)
    return out


def reference(dt, A, chunk_size):
    return torch.cat([part.cumsum(1) for part in (dt * A).split(chunk_size, 1)], 1)


def good(dt, A, chunk_size):
    return _launch(dt, A, chunk_size, wide=True)


def bad_int32_chunk_offset(dt, A, chunk_size):
    """Every index is widened to int64 but the chunk's number."""
    return _launch(dt, A, chunk_size, wide=False)
