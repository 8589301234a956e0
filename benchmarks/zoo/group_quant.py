"""Quantises each 1x128 group to float8."""

import torch
import torch.nn.functional as F
from torch import Tensor


def _quantize(
    x: Tensor, use_ue8m0: bool, floor: float = 1e-4, via: torch.dtype = torch.float32
) -> tuple[Tensor, Tensor]:
    groups = F.pad(x.float(), (0, -x.shape[1] % 128)).reshape(len(x), -1, 128)
    scales = groups.abs().amax(-1, keepdim=True).clamp(min=floor) / 448
    if use_ue8m0:
        scales = ((scales.view(torch.int32) + 0x7FFFFF) & 0x7F800000).view(torch.float32)
    scaled = (groups / scales).flatten(1)[:, : x.shape[1]].clamp(-448, 448)
    return scaled.to(via).to(torch.float8_e4m3fn), scales[..., 0]


def good(x: Tensor, use_ue8m0: bool) -> tuple[Tensor, Tensor]:
    """Divides in float32, and rounds once."""
    return _quantize(x, use_ue8m0)


def bad_no_floor(x: Tensor, use_ue8m0: bool) -> tuple[Tensor, Tensor]:
    """Nothing keeps the scale from 0, so a group of zeros becomes NaN."""
    return _quantize(x, use_ue8m0, floor=0.0)


def bad_double_rounding(x: Tensor, use_ue8m0: bool) -> tuple[Tensor, Tensor]:
    """The cast goes through float16, which turns a value near a tie into the tie."""
    return _quantize(x, use_ue8m0, via=torch.float16)
