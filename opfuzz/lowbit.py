"""Packs, unpacks and scales low-bit formats, in plain torch, for use in references.

A block is a size along the last dim, or a shape over the last dims. The last block of a dim may
be short.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = [
    *("AWQ_ORDER", "block_amax", "expand_scales", "mx_scales", "pack_float4", "pack_int4"),
    *("round_to_float4", "swizzle_scales", "unpack_float4", "unpack_int4", "unswizzle_scales"),
]

# The column that each nibble of an AWQ int32 holds, from the lowest nibble up.
AWQ_ORDER = (0, 2, 4, 6, 1, 3, 5, 7)

_FLOAT4 = (0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0)
_TILE_ROWS, _TILE_COLUMNS, _LANES = 128, 4, 32


def round_to_float4(x: Tensor) -> Tensor:
    """The nearest E2M1 value, in x's dtype. Ties go to the even code, and it saturates at 6."""
    step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1.0, 2.0)).to(x.dtype)
    return ((x / step).round() * step).clamp(-6, 6)


def pack_float4(x: Tensor) -> Tensor:
    """Rounds to E2M1, and gives uint8 with two codes in each, the first in the low nibble."""
    rounded = round_to_float4(x)
    codes = torch.bucketize(rounded.abs().contiguous(), x.new_tensor(_FLOAT4))
    return pack_int4(codes + 8 * rounded.signbit())


def unpack_float4(packed: Tensor) -> Tensor:
    """The values of packed E2M1 codes, in the default dtype. That is float64 in a reference."""
    values = torch.tensor([*_FLOAT4, *(-value for value in _FLOAT4)], device=packed.device)
    return values[unpack_int4(packed)]


def pack_int4(
    codes: Tensor, dtype: torch.dtype = torch.uint8, order: Sequence[int] | None = None
) -> Tensor:
    """Packs the last dim. `order` gives the column of each nibble, from the lowest up."""
    order = _checked_order(order, dtype)
    if codes.shape[-1] % len(order):
        raise ValueError(
            f"{len(order)} codes go into each {dtype}, which does not divide {codes.shape[-1]}."
            f" Make the last dim a multiple, as in K: {len(order)} * G."
        )
    words = codes.long().unflatten(-1, (codes.shape[-1] // len(order), len(order)))
    shifts = 4 * torch.arange(len(order), device=codes.device)
    nibbles: Tensor = (words[..., order] & 15) << shifts
    return nibbles.sum(-1).to(dtype)


def unpack_int4(packed: Tensor, order: Sequence[int] | None = None, signed: bool = False) -> Tensor:
    """The int64 codes, 0 to 15. With `signed` they are two's complement, -8 to 7."""
    order = _checked_order(order, packed.dtype)
    shifts = torch.tensor([4 * order.index(i) for i in range(len(order))], device=packed.device)
    codes = (packed.long()[..., None] >> shifts & 15).flatten(-2)
    return (codes ^ 8) - 8 if signed else codes


def _checked_order(order: Sequence[int] | None, dtype: torch.dtype) -> list[int]:
    natural = list(range(2 * dtype.itemsize))
    if dtype.is_floating_point:
        raise TypeError(f"packed codes are integers, not {dtype}. Give them 'dtype: uint8'.")
    if order is not None and sorted(order) != natural:
        raise ValueError(f"the order for {dtype} must hold each of 0 to {natural[-1]} once.")
    return list(order or natural)


def block_amax(x: Tensor, block: int | Sequence[int]) -> Tensor:
    """The largest magnitude in each block."""
    largest = x.abs()
    for dim, size in _dims_of(block):
        rows = F.pad(largest.movedim(dim, -1), (0, -largest.shape[dim] % size))
        largest = rows.unflatten(-1, (rows.shape[-1] // size, size)).amax(-1).movedim(-1, dim)
    return largest


def expand_scales(scales: Tensor, block: int | Sequence[int], shape: Sequence[int]) -> Tensor:
    """Gives each element of a tensor of this shape the scale of its block."""
    for dim, size in _dims_of(block):
        if scales.shape[dim] != (count := math.ceil(shape[dim] / size)):
            raise ValueError(
                f"blocks of {size} divide a dim of {shape[dim]} into {count}, but the scales have"
                f" {scales.shape[dim]} there. Write that size as (K + {size - 1}) // {size}."
            )
        scales = scales.index_select(dim, torch.arange(shape[dim], device=scales.device) // size)
    return scales


def _dims_of(block: int | Sequence[int]) -> list[tuple[int, int]]:
    sizes = [block] if isinstance(block, int) else block
    return list(enumerate(sizes, -len(sizes)))


def mx_scales(amax: Tensor, largest: float, rounding: str = "floor") -> Tensor:
    """Powers of two that E8M0 holds, in amax's dtype. `largest` is 448 for E4M3, and 6 for E2M1.

    `floor` is the rule of the MX standard, under which a block's largest values may saturate.
    `ceil` gives the least scale under which none does.
    """
    # In float32, the logarithm of a value just below a power of two rounds up to a whole number.
    wide = amax.double().clamp(min=2.0**-140)
    if rounding == "floor":
        exponents = wide.log2().floor() - math.floor(math.log2(largest))
    elif rounding == "ceil":
        exponents = (wide / largest).log2().ceil()
    else:
        raise ValueError(f"rounding is 'floor' or 'ceil', not {rounding!r}.")
    return exponents.clamp(-127, 127).exp2().to(amax.dtype)


def swizzle_scales(scales: Tensor) -> Tensor:
    """Pads a matrix with zeros to tiles of 128 by 4, and reorders it as block-scaled GEMMs read it.

    The result has the padded shape. Within a tile, rows that are 32 apart lie side by side.
    """
    rows, columns = _padded(*scales.shape)
    padded = scales.new_zeros(rows, columns)
    padded[: scales.shape[0], : scales.shape[1]] = scales
    tiles = padded.view(rows // _TILE_ROWS, 4, _LANES, columns // _TILE_COLUMNS, _TILE_COLUMNS)
    return tiles.transpose(1, 3).reshape(rows, columns)


def unswizzle_scales(swizzled: Tensor, rows: int, columns: int) -> Tensor:
    """The matrix of this size, from swizzled scales of any shape."""
    height, width = _padded(rows, columns)
    if swizzled.numel() != height * width:
        raise ValueError(
            f"{rows} by {columns} scales are padded to {height} by {width}, but these have shape"
            f" {list(swizzled.shape)}."
        )
    tiles = swizzled.reshape(height // _TILE_ROWS, width // _TILE_COLUMNS, _LANES, 4, _TILE_COLUMNS)
    return tiles.transpose(1, 3).reshape(height, width)[:rows, :columns]


def _padded(rows: int, columns: int) -> tuple[int, int]:
    return rows + -rows % _TILE_ROWS, columns + -columns % _TILE_COLUMNS
