"""CUDA's limits on a grid."""

import operator
from typing import Any

from opfuzz._triton import launches
from opfuzz._triton.launches import GridError, Program

LIMITS = 2**31 - 1, 65535, 65535


def to_run(kernel: str, grid: Any) -> Program:
    """The programs along each axis. There are none if only grids are to be checked."""
    x, y, z = (*map(operator.index, grid), 1, 1)[:3]
    for axis, (size, limit) in enumerate(zip((x, y, z), LIMITS)):
        if size > limit and x * y * z:
            raise GridError(
                f"{kernel} is launched with the grid {(x, y, z)}, but CUDA allows at most "
                f"{limit:,} programs along axis {axis}."
            )
    return (0, 0, 0) if launches.current.plan.is_dry or min(x, y, z) < 0 else (x, y, z)
