"""dQ and dK of S = Q K^T in one launch, whose grid is sized by the tile of dK."""

import torch
import triton
import triton.language as tl


@triton.jit
def _tile(ds, x, out, N, own_stride, other_stride, D: tl.constexpr, ROWS: tl.constexpr):
    rows, d = tl.program_id(0) * ROWS + tl.arange(0, ROWS), tl.arange(0, D)
    total = tl.zeros((ROWS, D), tl.float32)
    for start in range(0, N, 64):
        j = start + tl.arange(0, 64)
        live = (rows[:, None] < N) & (j[None, :] < N)
        left = tl.load(ds + rows[:, None] * own_stride + j[None, :] * other_stride, live, other=0.0)
        right = tl.load(x + j[:, None] * D + d[None, :], j[:, None] < N, other=0.0)
        total += tl.dot(left, right, input_precision="ieee")
    tl.store(out + rows[:, None] * D + d[None, :], total, rows[:, None] < N)


@triton.jit
def _backward(ds, q, k, dq, dk, N, D: tl.constexpr, K_ROWS: tl.constexpr, Q_ROWS: tl.constexpr):
    _tile(ds, q, dk, N, 1, N, D, K_ROWS)
    _tile(ds, k, dq, N, N, 1, D, Q_ROWS)


def _tuned(*pairs):
    configs = [triton.Config({"K_ROWS": k, "Q_ROWS": q}) for k, q in pairs]
    return triton.autotune(configs, ["N", "D"])(_backward)


_square = _tuned((64, 64), (32, 32))
_any_pair = _tuned((64, 64), (64, 32), (32, 64), (32, 32))


def _launch(kernel, ds, q, k):
    ds, q, k = ds.contiguous(), q.contiguous(), k.contiguous()
    dq, dk, (N, D) = torch.empty_like(q), torch.empty_like(k), q.shape
    kernel[lambda meta: (triton.cdiv(N, meta["K_ROWS"]),)](ds, q, k, dq, dk, N, D)
    return dq, dk


def good(ds, q, k):
    return _launch(_square, ds, q, k)


def bad_grid_of_other_tile(ds, q, k):
    """In one config of four the tile of dQ is the smaller one, and rows of dQ are not written."""
    return _launch(_any_pair, ds, q, k)
