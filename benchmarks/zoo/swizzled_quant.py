"""Quantises to NVFP4: packed E2M1 codes, and swizzled float8 scales for each 16."""

from collections.abc import Callable

import torch
from torch import Tensor


def _quantize(x: Tensor, global_scale: Tensor, allocate: Callable) -> tuple[Tensor, Tensor]:
    blocks = x.float().reshape(len(x), -1, 16)
    scales = (blocks.abs().amax(-1) / 6 * global_scale).clamp(max=448).to(torch.float8_e4m3fn)
    inverses = torch.where(scales.float() == 0, 0.0, global_scale / scales.float())
    scaled = (blocks * inverses[..., None]).flatten(1)
    size, codes = scaled.abs(), scaled.signbit().to(torch.uint8) << 3
    for index, midpoint in enumerate((0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)):
        codes += size >= midpoint if index % 2 else size > midpoint
    height, width = (n + -n % tile for n, tile in zip(scales.shape, (128, 4)))
    row, column = (torch.arange(n, device=x.device) for n in scales.shape)
    starts = row // 128 * 128 * width + row % 32 * 16 + row % 128 // 32 * 4
    swizzled = allocate(height * width, dtype=torch.uint8, device=x.device)
    swizzled[starts[:, None] + column // 4 * 512 + column % 4] = scales.view(torch.uint8)
    return codes[:, 0::2] | codes[:, 1::2] << 4, swizzled.view(height, width).view(scales.dtype)


def good(x: Tensor, global_scale: Tensor) -> tuple[Tensor, Tensor]:
    """Scatters the scales into a buffer of zeros."""
    return _quantize(x, global_scale, torch.zeros)


def bad_stale_padding(x: Tensor, global_scale: Tensor) -> tuple[Tensor, Tensor]:
    """The buffer is not cleared, so the padding that a GEMM reads holds stale bytes."""
    return _quantize(x, global_scale, torch.empty)
