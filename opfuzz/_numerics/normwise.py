"""Operators whose error is in proportion to a whole matrix or signal, and not to each entry."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from opfuzz._numerics import aten
from opfuzz._numerics.steps import finite_size


def operand_error(name: str, args: Sequence[Any]) -> Tensor | None:
    """A factorisation is exact for a matrix this many roundings away from its first argument."""
    if name not in aten.FACTORISATIONS or args[0].dim() < 2 or not args[0].numel():
        return None
    return _of_matrix(args[0])


def result_error(name: str, args: Sequence[Any], result: Tensor) -> Tensor | None:
    """In roundings."""
    if not result.numel():
        return None
    if name in aten.TRANSFORMS:
        return 2 * finite_size(result).amax(list(args[1]), keepdim=True)
    is_matrix = name in aten.MATRIX_FUNCTIONS and result.dim() == args[0].dim() > 1
    return _of_matrix(result) if is_matrix else None


def _of_matrix(matrix: Tensor) -> Tensor:
    largest: Tensor = finite_size(matrix).amax((-2, -1), keepdim=True)
    return largest * float(max(matrix.shape[-2:]) ** 0.5)
