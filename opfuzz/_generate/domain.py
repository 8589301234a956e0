"""The values that one tensor input may hold."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import dtype_name, torch_dtype
from opfuzz._core.errors import Unsupported
from opfuzz._core.formats import format_of
from opfuzz._spec import sizes
from opfuzz._spec.model import TensorSpec


@dataclass(frozen=True)
class Bounds:
    """Inclusive bounds that the dtype holds exactly, and the values allowed beside them."""

    dtype: torch.dtype
    low: Any
    high: Any
    also: tuple[int | float, ...]
    # For kinds that mask, the entries that every row keeps.
    unmasked: int = 1

    def is_extra(self, values: Tensor) -> Tensor:
        extra = torch.zeros_like(values, dtype=torch.bool)
        for value in self.also:
            extra |= values.isnan() if value != value else values == value
        return extra

    def is_foreign(self, values: Tensor, low: float = -math.inf, high: float = math.inf) -> Tensor:
        """Where an entry is there only because of `also`: it lies outside the range, or these."""
        inside = (values >= max(self.low, low)) & (values <= min(self.high, high))
        return self.is_extra(values) & ~inside

    def contains(self, values: Tensor) -> bool:
        parts = torch.view_as_real(values) if values.is_complex() else values
        inside = (parts >= self.low) & (parts <= self.high)
        return bool(
            ((inside.all(-1) if values.is_complex() else inside) | self.is_extra(values)).all()
        )

    def clamp(self, values: Tensor) -> Tensor:
        if values.is_complex():
            return torch.view_as_complex(torch.view_as_real(values).clamp(self.low, self.high))
        return values.clamp(self.low, self.high).to(values.dtype)


def bounds_of(tensor: TensorSpec, dtype_under_test: str, known: Mapping[str, Any]) -> Bounds:
    dtype = torch_dtype(tensor.dtype or dtype_under_test)
    low, high = sizes.bounds(tensor.range, known) if tensor.range else (-math.inf, math.inf)
    low, high = _representable(dtype, low, high)
    if low > high:
        message = str(tensor.place.error(f"the range holds no {dtype_name(dtype)} value."))
        raise sizes.Empty(message) if tensor.dtype else Unsupported(message)
    also = [sizes.number(value, known) for value in tensor.also]
    unmasked = _unmasked(tensor, known)
    if tensor.values and (tensor.range or also):
        _check_kind(tensor, known, low, high, also)
    if tensor.unmasked and unmasked > (sizes.shape_of(tensor.shape, known) or (0,))[-1]:
        raise sizes.Empty(str(tensor.unmasked.place.error("this is more than a row holds.")))
    if (
        tensor.values == "distinct"
        and high - low + 1 < (sizes.shape_of(tensor.shape, known) or (0,))[-1]
    ):
        raise sizes.Empty(str(tensor.place.error("the range has fewer values than a row holds.")))
    if not (dtype.is_floating_point or dtype.is_complex):
        least, most = _representable(dtype, -math.inf, math.inf)
        held = [int(value) for value in also if least <= value <= most and value == int(value)]
        if tensor.dtype and len(held) < len(also):
            raise tensor.place.error(f"'also' has a value that {tensor.dtype} cannot hold.")
        return Bounds(dtype, low, high, tuple(held), unmasked)
    rounded = torch.tensor(also, dtype=torch.float64).to(dtype.to_real()).tolist() if also else []
    # A finite value that the dtype would round to infinity is not what the spec asked for.
    kept = [new for old, new in zip(also, rounded) if math.isinf(old) or not math.isinf(new)]
    if tensor.dtype and len(kept) < len(also):
        raise tensor.place.error(f"'also' has a value that {tensor.dtype} cannot hold.")
    return Bounds(dtype, low, high, tuple(kept), unmasked)


def _unmasked(tensor: TensorSpec, known: Mapping[str, Any]) -> int:
    if not tensor.unmasked:
        return 1
    count = sizes.number(tensor.unmasked, known)
    # A count that follows another size, such as k, is a floor on top of the usual one.
    if tensor.unmasked.names:
        return max(int(count), 1)
    least = int(tensor.values == "probabilities")
    if count < least or count % 1:
        raise tensor.unmasked.place.error(f"give a whole number of entries, {least} or more.")
    return int(count)


def _check_kind(
    tensor: TensorSpec, known: Mapping[str, Any], low: float, high: float, also: list[float]
) -> None:
    """Refuses a `range` that the kind would break, and an `also` that it has no place for."""
    kind = tensor.values
    if kind == "mask" and (low > 0 or high < 1):
        raise tensor.place.error("a mask holds 0 and 1, and this range does not. Drop 'range'.")
    if kind == "permutation" and tensor.range:
        size = (sizes.shape_of(tensor.shape, known) or (0,))[-1]
        if size and (low > 0 or high < size - 1):
            problem = "a permutation starts at 0 and fills its row, and this range does not."
            raise tensor.place.error(f"{problem} Write 'values: distinct'.")
    for value in also:
        if (
            (kind == "probabilities" and 0 < value < 1)
            or (kind == "cdf" and value not in (0, 1))
            or (kind == "positive_definite" and value != 0)
        ):
            raise tensor.place.error(f"'values: {kind}' has no place for {value}. Drop 'also'.")


@functools.lru_cache(maxsize=1024)
def _representable(dtype: torch.dtype, low: float, high: float) -> tuple[Any, Any]:
    if not (dtype.is_floating_point or dtype.is_complex):
        info = format_of(dtype)
        most = info.max
        return math.ceil(min(max(low, info.min), 2**64)), math.floor(max(min(high, most), -(2**64)))
    largest = format_of(dtype).max
    wanted = torch.tensor([max(low, -largest), min(high, largest)], dtype=torch.float64)
    ends = wanted.to(dtype.to_real())
    inward = torch.tensor([math.inf, -math.inf], dtype=ends.dtype)
    outside = torch.stack([ends[0].double() < wanted[0], ends[1].double() > wanted[1]])
    low, high = torch.where(outside, torch.nextafter(ends, inward), ends).tolist()
    return low, high
