"""Quantises to MXFP4: packed E2M1 codes, and a power of two for each 32."""

import torch
from torch import Tensor


def _quantize(
    x: Tensor, rounding: str, ties_to_even: bool = True, shifts: tuple[int, int] = (0, 4)
) -> tuple[Tensor, Tensor]:
    blocks = x.float().reshape(len(x), -1, 32)
    fraction, exponent = blocks.abs().amax(-1).clamp(min=2.0**-126).frexp()
    exponent = (exponent - 3 + ((fraction > 0.75) & (rounding == "ceil"))).clamp(min=-127)
    inverses = ((127 - exponent) << 23).view(torch.float32)
    scaled = (blocks * inverses[..., None]).flatten(1)
    size, codes = scaled.abs(), scaled.signbit().to(torch.uint8) << 3
    for midpoint in (0.25, 1.25, 2.5, 5.0):
        codes += size > midpoint if ties_to_even else size >= midpoint
    for midpoint in (0.75, 1.75, 3.5):
        codes += size >= midpoint
    packed = codes[:, 0::2] << shifts[0] | codes[:, 1::2] << shifts[1]
    return packed, (exponent + 127).to(torch.uint8).view(torch.float8_e8m0fnu)


def good(x: Tensor, rounding: str) -> tuple[Tensor, Tensor]:
    """Compares each value with the midpoints between codes."""
    return _quantize(x, rounding)


def bad_ties_away(x: Tensor, rounding: str) -> tuple[Tensor, Tensor]:
    """Every comparison is `>=`, so ties round away from zero."""
    return _quantize(x, rounding, ties_to_even=False)


def bad_swapped_nibbles(x: Tensor, rounding: str) -> tuple[Tensor, Tensor]:
    """The first code of a pair goes into the high nibble."""
    return _quantize(x, rounding, shifts=(4, 0))
