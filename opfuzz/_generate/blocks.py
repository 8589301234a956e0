"""Blocks of values that quantisers get wrong."""

import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._generate.domain import Bounds
from opfuzz._generate.styles import Array
from opfuzz._spec.sizes import Shape


def _magnitudes(dtype: torch.dtype) -> Array:
    values = torch.arange(128, dtype=torch.uint8).view(dtype).double()
    return values[values.isfinite()].numpy()


# The magnitudes of each format that values are quantised to, ascending.
_GRIDS = (
    *map(_magnitudes, [torch.float8_e4m3fn] * 2 + [torch.float8_e5m2, torch.float8_e4m3fnuz]),
    *[np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])] * 2,
    *(np.arange(top + 1.0) for top in (7, 15, 127)),
)


def with_special_blocks(rng: Generator, values: Tensor, block: Shape, bounds: Bounds) -> Tensor:
    """Zeroes some blocks, rescales some, gives some an outlier, and puts some on ties."""
    if rng.random() < 0.3:
        return values
    which = _block_numbers(tuple(values.shape), block)
    count, given = int(which.max()) + 1, values.double().numpy()
    # One element of each block, at a random place.
    shuffled = rng.permutation(which.size)
    is_peak = np.zeros(which.shape, np.bool_)
    is_peak.flat[shuffled[np.unique(which.flat[shuffled], return_index=True)[1]]] = True
    grid, scale = _GRIDS[rng.integers(len(_GRIDS))], 2.0 ** rng.integers(-12, 5, count)[which]
    ties = rng.choice(np.concatenate([grid, *[(grid[1:] + grid[:-1]) / 2] * 3]), which.shape)
    with np.errstate(all="ignore"):
        options = (
            given,
            np.zeros_like(given),
            given * scale,
            np.where(is_peak, given * 2.0 ** rng.uniform(4, 20), given),
            # With the format's maximum in the block, its scale is exact and the ties stay ties.
            np.copysign(np.where(is_peak, grid[-1], ties) * scale, given),
        )
    weights = rng.dirichlet([1.0, 0.5, 0.5, 0.5, 1.5])
    chosen = np.choose(rng.choice(len(options), count, p=weights)[which], options)
    # Infinities and NaN are there only if the spec asks for them.
    is_inside = (bounds.low <= chosen) & (chosen <= bounds.high) & np.isfinite(given)
    return torch.from_numpy(np.where(is_inside, chosen, given)).to(values.dtype)


def _block_numbers(shape: Shape, block: Shape) -> np.ndarray:
    """The number of each element's block. The last block along a dim may be short."""
    block = ((1,) * len(shape) + block)[-len(shape) :]
    counts = [math.ceil(size / step) for size, step in zip(shape, block)]
    numbers = np.arange(math.prod(counts)).reshape(counts)
    return numbers[np.ix_(*(np.arange(size) // step for size, step in zip(shape, block)))]
