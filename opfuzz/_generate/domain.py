"""The values that one tensor input may hold, by its `range`, `also` and dtype."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import dtype_name, is_float8, torch_dtype
from opfuzz._core.errors import Unsupported
from opfuzz._core.formats import format_of
from opfuzz._generate.alignment import require_aligned_rows
from opfuzz._spec import sizes
from opfuzz._spec.keys import SEGMENT_KINDS
from opfuzz._spec.model import Spec, TensorSpec

_NO_SEGMENTS = sizes.Segments(0, 0, None)


@dataclass(frozen=True)
class Bounds:
    """An inclusive range, whose ends the dtype holds exactly, and extra values beside it."""

    dtype: torch.dtype
    low: Any
    high: Any
    # The extra values, from the spec's `also`.
    also: tuple[int | float, ...]
    # For kinds that mask: the least number of unmasked entries in a row.
    unmasked: int = 1
    # For offsets and counts, with the case's dims, one of which may be a page or a chunk.
    segments: sizes.Segments = _NO_SEGMENTS
    units: tuple[int, ...] = ()

    def is_extra(self, values: Tensor) -> Tensor:
        extra = torch.zeros_like(values, dtype=torch.bool)
        for value in self.also:
            extra |= values.isnan() if value != value else values == value
        return extra

    def is_only_extra(
        self, values: Tensor, low: float = -math.inf, high: float = math.inf
    ) -> Tensor:
        """Marks the extra values that lie outside the range, or outside `low..high`."""
        inside = (values >= max(self.low, low)) & (values <= min(self.high, high))
        return self.is_extra(values) & ~inside

    def contains(self, values: Tensor) -> bool:
        if values.is_complex():
            parts = torch.view_as_real(values)
            inside = ((parts >= self.low) & (parts <= self.high)).all(-1)
        else:
            inside = (values >= self.low) & (values <= self.high)
        return bool((inside | self.is_extra(values)).all())

    def clamp(self, values: Tensor) -> Tensor:
        if values.is_complex():
            return torch.view_as_complex(torch.view_as_real(values).clamp(self.low, self.high))
        return values.clamp(self.low, self.high).to(values.dtype)


def bounds_of(tensor: TensorSpec, dtype_under_test: str, known: Mapping[str, Any]) -> Bounds:
    """Raises Empty if the tensor has no valid values for these dims and scalars."""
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
    if tensor.unmasked and unmasked > _row_length(tensor, known):
        raise sizes.Empty(str(tensor.unmasked.place.error("this is larger than the last dim.")))
    if tensor.values == "distinct" and high - low + 1 < _row_length(tensor, known):
        raise sizes.Empty(str(tensor.place.error("the range has fewer values than a row holds.")))
    if tensor.values == "unique" and high - low + 1 < math.prod(
        sizes.shape_of(tensor.shape, known)
    ):
        problem = "the range has fewer values than the tensor holds. Let it grow with the shape."
        raise sizes.Empty(str(tensor.place.error(problem)))
    if tensor.values in SEGMENT_KINDS:
        return _segment_bounds(tensor, known, Bounds(dtype, low, high, ()))
    extras = _extras_in(dtype, also) if also else ()
    if tensor.dtype and len(extras) < len(also):
        raise tensor.place.error(f"'also' has a value that {tensor.dtype} cannot hold.")
    return Bounds(dtype, low, high, extras, unmasked)


def all_bounds(spec: Spec, dtype: str, known: Mapping[str, Any]) -> dict[str, Bounds]:
    """Raises Empty if some tensor has no valid values for these dims and scalars."""
    require_aligned_rows(spec, dtype, known)
    return {name: bounds_of(tensor, dtype, known) for name, tensor in spec.tensors.items()}


def _segment_bounds(tensor: TensorSpec, known: Mapping[str, Any], bounds: Bounds) -> Bounds:
    segments, is_offsets = sizes.segments(tensor, known), tensor.values == "offsets"
    top = segments.total
    top = segments.high * (_row_length(tensor, known) - 1) if top is None else top
    if is_offsets and (bounds.low > 0 or bounds.high < top):
        problem = f"these offsets go from 0 to {top}, and the range or the dtype does not."
        raise tensor.place.error(f"{problem} To limit the segments, write 'lengths: 1..64'.")
    low, high = (0, top) if is_offsets else (segments.low, min(segments.high, bounds.high))
    units = tuple(size for size in known.values() if type(size) is int and size > 1)
    return Bounds(
        bounds.dtype, low, high, (), 1, replace(segments, high=min(segments.high, high)), units
    )


def _row_length(tensor: TensorSpec, known: Mapping[str, Any]) -> int:
    shape = sizes.shape_of(tensor.shape, known)
    return shape[-1] if shape else 0


def _extras_in(dtype: torch.dtype, also: list[float]) -> tuple[int | float, ...]:
    """The values of `also`, rounded to the dtype, without those that it cannot hold."""
    if not (dtype.is_floating_point or dtype.is_complex):
        info = format_of(dtype)
        return tuple(int(v) for v in also if info.min <= v <= info.max and v == int(v))
    if is_float8(dtype):
        held, info = _all_values(dtype), format_of(dtype)
        # A cast would turn the others into NaN, or into the nearest end of the range.
        also = [v for v in also if v != v or info.min <= v <= info.max or v in held]
    rounded = torch.tensor(also, dtype=torch.float64).to(dtype.to_real()).tolist()
    return tuple(new for old, new in zip(also, rounded) if math.isinf(old) or not math.isinf(new))


def _unmasked(tensor: TensorSpec, known: Mapping[str, Any]) -> int:
    if not tensor.unmasked:
        return 1
    count = sizes.number(tensor.unmasked, known)
    # A count that depends on a size, such as k, may come to 0. Only a literal 0 masks whole rows.
    if tensor.unmasked.names:
        return max(int(count), 1)
    least = int(tensor.values == "probabilities")
    if count < least or count % 1:
        raise tensor.unmasked.place.error(f"give a whole number of entries, {least} or more.")
    return int(count)


def _check_kind(
    tensor: TensorSpec, known: Mapping[str, Any], low: float, high: float, also: list[float]
) -> None:
    """Refuses a `range` or an `also` that contradicts the kind."""
    kind = tensor.values
    if kind == "mask" and (low > 0 or high < 1):
        raise tensor.place.error("a mask holds 0 and 1, and this range does not. Drop 'range'.")
    if kind == "permutation" and tensor.range:
        size = _row_length(tensor, known)
        if size and (low > 0 or high < size - 1):
            problem = "a permutation of N entries holds 0 to N - 1, and this range does not."
            raise tensor.place.error(f"{problem} Write 'values: distinct'.")
    for value in also:
        if (
            (kind == "probabilities" and 0 < value < 1)
            or (kind == "cdf" and value not in (0, 1))
            or (kind == "positive_definite" and value != 0)
        ):
            raise tensor.place.error(f"'values: {kind}' cannot contain {value}. Drop 'also'.")


@functools.cache
def _all_values(float8: torch.dtype) -> list[float]:
    return torch.arange(256, dtype=torch.uint8).view(float8).tolist()


@functools.lru_cache(maxsize=1024)
def _representable(dtype: torch.dtype, low: float, high: float) -> tuple[Any, Any]:
    """Rounds both ends inwards, to finite values of the dtype."""
    info = format_of(dtype)
    low, high = max(low, info.min), min(high, info.max)
    if not (dtype.is_floating_point or dtype.is_complex):
        # An infinite end cannot be rounded. The range is empty either way.
        return math.ceil(min(low, info.max + 1)), math.floor(max(high, info.min - 1))
    if is_float8(dtype):
        inside = [value for value in _all_values(dtype) if low <= value <= high]
        return min(inside, default=math.inf), max(inside, default=-math.inf)
    wanted = torch.tensor([low, high], dtype=torch.float64)
    ends = wanted.to(dtype.to_real())
    inward = torch.tensor([math.inf, -math.inf], dtype=ends.dtype)
    outside = torch.stack([ends[0].double() < wanted[0], ends[1].double() > wanted[1]])
    low, high = torch.where(outside, torch.nextafter(ends, inward), ends).tolist()
    return low, high
