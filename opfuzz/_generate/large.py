"""Describes a large tensor by a `Fill`, so that nothing is computed until the op needs it."""

import math
from collections.abc import Callable

import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.fills import LEAST_ELEMENTS, Fill
from opfuzz._generate import styles
from opfuzz._generate.domain import Bounds
from opfuzz._spec.sizes import Shape

# A style gives so many values, in at least so many rows, which the tensor then repeats.
_STORED_ELEMENTS, _STORED_ROWS = 2**15, 4
# "normal" stays within this distance of 0.
_REACH = 3.01


def ordinary_fill(shape: Shape, bounds: Bounds, seed: int) -> Fill | None:
    """Values that all differ: a bell, or else uniform over the part of the range nearest to 0."""
    dtype, low, high = bounds.dtype, bounds.low, bounds.high
    if not dtype.is_floating_point:
        centre = min(max(0, low), high)
        if high - low > 2**27:
            low, high = max(low, centre - 8), min(high, centre + 8)
        return Fill(shape, dtype, "integers", seed, low, high)
    if low <= -_REACH and high >= _REACH:
        return Fill(shape, dtype, "normal", seed)
    low, high = max(low, min(high, 0) - _REACH), min(high, max(low, 0) + _REACH)
    # Values pass through float32, which could round them out of such a range.
    ends = torch.tensor([low, high], dtype=torch.float32).tolist()
    is_inside = bounds.low <= ends[0] and ends[1] <= bounds.high
    return Fill(shape, dtype, "uniform", seed, float(low), float(high)) if is_inside else None


def fill_of(
    rng: Generator, shape: Shape, plain: Bounds | None, rows: Callable[[Shape], Tensor]
) -> Fill | None:
    """`plain` are the bounds, if any ordinary values will do. Otherwise `rows` makes a few rows.

    None if the tensor is small, or has too few rows to repeat them.
    """
    if (elements := math.prod(shape)) < LEAST_ELEMENTS:
        return None
    if plain:
        return ordinary_fill(shape, plain, int(rng.random() * 2**53))
    count = max(_STORED_ELEMENTS // shape[-1], _STORED_ROWS)
    if 4 * count * shape[-1] > elements:
        return None
    stored = rows((count, shape[-1]))
    return Fill(shape, stored.dtype, "rows", int(rng.random() * 2**53), rows=stored.contiguous())


def upstream_fill(rng: Generator, shape: Shape, dtype: torch.dtype, style: str) -> Fill | None:
    def rows(size: Shape) -> Tensor:
        return torch.from_numpy(styles.upstream(style, rng, (size[0], size[1]))).to(dtype)

    plain = Bounds(dtype, -math.inf, math.inf, ()) if style == "ordinary" else None
    return None if dtype.is_complex else fill_of(rng, shape, plain, rows)
