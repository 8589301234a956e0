"""a [M, K] @ b [K, N], tuned over tiles and over splits of K that add up with atomics."""

import torch
import triton
import triton.language as tl


@triton.jit
def _gemm(
    a, b, c, M, N, K, a_row, a_col, b_row, b_col,
    MASK_STORE: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr, SPLIT: tl.constexpr,
    EVEN_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0).to(tl.int64) * TILE + tl.arange(0, TILE)
    cols = tl.program_id(1).to(tl.int64) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for turn in range(tl.cdiv(K, STEP * SPLIT)):
        k = (turn * SPLIT + tl.program_id(2)).to(tl.int64) * STEP + tl.arange(0, STEP)
        # Rows and columns past the end wrap around, so only K needs a mask.
        left_at = a + (rows % M)[:, None] * a_row + k[None, :] * a_col
        right_at = b + k[:, None] * b_row + (cols % N)[None, :] * b_col
        if EVEN_K:
            left, right = tl.load(left_at), tl.load(right_at)
        else:
            left = tl.load(left_at, k[None, :] < K, other=0.0)
            right = tl.load(right_at, k[:, None] < K, other=0.0)
        total = tl.dot(left, right, total, input_precision="ieee")
    target = c + rows[:, None] * N + cols[None, :]
    live = (rows[:, None] < M) & (cols[None, :] < N)
    if SPLIT > 1:
        tl.atomic_add(target, total, live)
    elif MASK_STORE:
        tl.store(target, total, live)
    else:
        tl.store(target, total, cols[None, :] < N)


def _clear(args):
    args["c"].zero_()


def _fills_every_split(args):
    return args["K"] % (args["STEP"] * args["SPLIT"]) == 0


def _tuned(last_hook=_clear, is_even=_fills_every_split):
    configs = [
        triton.Config({"TILE": 64, "STEP": 32, "SPLIT": 1}),
        triton.Config({"TILE": 32, "STEP": 64, "SPLIT": 1}),
        triton.Config({"TILE": 32, "STEP": 32, "SPLIT": 1}),
        triton.Config({"TILE": 64, "STEP": 32, "SPLIT": 2}, pre_hook=_clear),
        triton.Config({"TILE": 64, "STEP": 16, "SPLIT": 4}, pre_hook=last_hook),
    ]
    return triton.autotune(configs, ["M", "N", "K"])(triton.heuristics({"EVEN_K": is_even})(_gemm))


_right = _tuned()
_without_hook = _tuned(last_hook=None)
_even_by_step = _tuned(is_even=lambda args: args["K"] % args["STEP"] == 0)


def _launch(kernel, a, b, mask_store=True):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, dtype=torch.float32, device=a.device)

    def grid(meta):
        return triton.cdiv(M, meta["TILE"]), triton.cdiv(N, meta["TILE"]), meta["SPLIT"]

    kernel[grid](a, b, c, M, N, K, *a.stride(), *b.stride(), mask_store)
    return c.to(a.dtype)


def good(a, b):
    return _launch(_right, a, b)


def bad_split_without_hook(a, b):
    """One config of five adds into an output that nothing has cleared."""
    return _launch(_without_hook, a, b)


def bad_even_k_ignores_split(a, b):
    """The heuristic drops the mask on K though the last split lies past the end."""
    return _launch(_even_by_step, a, b)


def bad_stores_past_last_row(a, b):
    """The store masks columns only, so the last tile writes past the output."""
    return _launch(_right, a, b, mask_store=False)
