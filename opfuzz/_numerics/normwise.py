"""Operators whose error is in proportion to a whole matrix or signal, and not to each entry."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from opfuzz._numerics import aten
from opfuzz._numerics.probes import Noise
from opfuzz._numerics.steps import finite_size


def with_shaken_matrix(name: str, args: Sequence[Any], noise: Noise) -> Sequence[Any]:
    """A factorisation is exact for a matrix that is a few roundings away from its argument."""
    matrix = args[0] if name in aten.FACTORISATIONS else None
    if matrix is None or matrix.dim() < 2 or not matrix.numel():
        return args
    shaken = matrix + _of_matrix(matrix, noise.precision.unit) * noise.like(matrix)
    return [shaken.where(~shaken.isinf(), matrix), *args[1:]]


def result_error(name: str, args: Sequence[Any], result: Tensor, unit: float) -> Tensor | None:
    if not result.numel():
        return None
    if name in aten.TRANSFORMS:
        return finite_size(result).amax(list(args[1]), keepdim=True) * (2 * unit)
    is_matrix = name in aten.MATRIX_FUNCTIONS and result.dim() == args[0].dim() > 1
    return _of_matrix(result, unit) if is_matrix else None


def _of_matrix(matrix: Tensor, unit: float) -> Tensor:
    largest: Tensor = finite_size(matrix).amax((-2, -1), keepdim=True)
    return largest * float(max(matrix.shape[-2:]) ** 0.5 * unit)
