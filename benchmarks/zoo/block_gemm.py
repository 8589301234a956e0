"""A float8 matmul with scales for 1x128 groups of a and 128x128 blocks of b."""

import torch
from torch import Tensor


def _gemm(
    a: Tensor,
    b: Tensor,
    a_scales: Tensor,
    b_scales: Tensor,
    sees_full_last_tile: bool = True,
    adds_slice_start: bool = True,
) -> Tensor:
    """Splits K into slices of 256 and tiles of 64. A group's sum is scaled after its last tile."""
    size = a.shape[1]
    by_column = b_scales[torch.arange(len(b), device=b.device) // 128]
    total = pending = a_scales.new_zeros(len(a), len(b))
    for start in range(0, size, 64):
        stop = start + 64
        pending = pending + a[:, start:stop].float() @ b[:, start:stop].float().T
        if stop % 128 == 0 or (stop >= size if sees_full_last_tile else stop > size):
            group = (start if adds_slice_start else start % 256) // 128
            total = total + pending * a_scales[:, group, None] * by_column[:, group]
            pending = torch.zeros_like(total)
    return (total + pending).bfloat16()


def good(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    """Accumulates in float32."""
    return _gemm(a, b, a_scales, b_scales)


def bad_unscaled_tail(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    """`>` for `>=` leaves a short last group unscaled, if it ends with a full tile."""
    return _gemm(a, b, a_scales, b_scales, sees_full_last_tile=False)


def bad_split_k_scales(a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor) -> Tensor:
    """Each slice of K counts its groups from 0, and so reads the first slice's scales."""
    return _gemm(a, b, a_scales, b_scales, adds_slice_start=False)
