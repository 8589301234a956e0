"""Finds the elements that depend on a value which float32 cannot hold, or barely."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._numerics import aten
from opfuzz._numerics.steps import (
    Profile,
    Steps,
    finite_size,
    floats,
    has_nan,
    is_float,
    is_product,
    on_floats,
    storage_of,
)

_LOWEST = -1e308
# How far the values inside a solver or a transform may pass those that go in and come out.
_GROWTH = 64
_FEW_ROUNDINGS = 4
_DROPPING = aten.COMPARISONS | aten.SELECTIONS | aten.FACTORISATIONS


class Marks(Steps):
    """Marks values with NaN, which then marks all that depends on them."""

    has_marks = False

    def mark(self, tensor: Tensor, elements: Tensor) -> Tensor:
        self.has_marks |= bool(elements.any())
        return tensor.masked_fill_(elements, math.nan)

    def see(self, name: str, args: Sequence[Any]) -> None:
        # A comparison or a pivot does not pass a mark on.
        if self.has_marks and (name in _DROPPING or aten.replaces_nan(name, args)):
            self.is_lost |= has_nan(args)


class Overflow(Marks):
    """Marks each intermediate that leaves the range.

    A kernel multiplies in another order than its reference. So where the reference has several
    products, one past the square root of the range counts as overflow too.
    """

    def __init__(self, largest: float, whole: Profile, spare_last: bool, margin: bool) -> None:
        super().__init__()
        self._largest, self._margin = largest, margin
        self._last = whole.roundings - 1 if spare_last else -1
        self._product = math.sqrt(largest) if margin and whole.products > 1 else largest

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        is_sum = aten.is_sum(operator, args) and bool(floats(args))
        # The sum is complete before a small alpha scales it.
        unscaled = kwargs | {"alpha": max(abs(kwargs["alpha"]), 1)} if "alpha" in kwargs else kwargs
        sizes = on_floats(operator, args, unscaled, finite_size) if is_sum else []
        if self._margin:
            # So is a mean's before it is divided, but that sum is never stored in half.
            sizes = [s * aten.divisor_of_sum(aten.name_of(operator), args, s) for s in sizes]
        if aten.name_of(operator) in ("prod", "cumprod") and floats(args):
            # In some order, the large factors all come first, or the small ones do.
            sizes = on_floats(operator, args, kwargs, _distance_from_one)
            # Past float64's range too, which `on_floats` gives as 0.
            sizes = [size.masked_fill(size == 0, math.inf) for size in sizes]
        # An infinity that was handed in, such as a mask, is no overflow.
        makes_infinity = self._largest > 1e300 and all(t.isfinite().all() for t in floats(args))
        limit = self._product if is_product(aten.name_of(operator), args) else self._largest
        result = operator(*args, **kwargs)
        if aten.mixes_elements(operator) and aten.name_of(operator) not in aten.CHAINS:
            seen = [finite_size(tensor) for tensor in (*floats(args), *floats(result))]
            if aten.name_of(operator) in aten.SUBSTITUTIONS and seen[0].numel():
                seen.append(seen[0].max() * finite_size(floats(result)[0]))
            self.is_lost |= any((size > self._largest / _GROWTH).any() for size in seen)
        for index, tensor in enumerate(floats(result)):
            if index < len(sizes):
                size = sizes[index]
            elif self.profile.roundings != self._last:
                size = tensor.abs() if makes_infinity else finite_size(tensor)
            else:
                continue
            # Formulas write float64's lowest value where they mean -inf.
            self.mark(tensor, (size > limit) & (makes_infinity | ~(tensor.real < _LOWEST)))
        return result


class HugeInputs(Marks):
    """Marks all that depends on an input so large that a kernel's own steps may overflow."""

    def __init__(self, limit: float) -> None:
        super().__init__()
        self._limit = limit

    def input(self, tensor: Tensor) -> Tensor:
        return self.mark(tensor.clone(), finite_size(tensor) > self._limit)


class StoredMatmuls(Marks):
    def __init__(self, largest: float) -> None:
        super().__init__()
        self._largest = largest

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        is_stored = aten.name_of(operator) in aten.MATMULS | aten.CONVOLUTIONS
        for tensor in floats(result) if is_stored else ():
            self.mark(tensor, finite_size(tensor) > self._largest)
        return result


class StoredResults(Marks):
    """Marks where one of the op's results overflows, since another may be computed from it."""

    def __init__(self, largest: float, results: Sequence[Tensor]) -> None:
        super().__init__()
        self._largest, self._results = largest, floats(list(results))

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        for tensor in floats(result):
            if any(_is_same(own, tensor) for own in self._results):
                self.mark(tensor, finite_size(tensor) > self._largest)
        return result


class LostSpread(Marks):
    """Marks a norm's deviation where it is no more than a few roundings of its mean.

    A running variance may then stay 0, and a backward's error grows with a power of their
    ratio. Noise shows neither, as a norm scales it back to 1.
    """

    def __init__(self, unit: float) -> None:
        super().__init__()
        self._unit = unit
        self._means: dict[int, Tensor] = {}
        self._centre: Tensor | None = None

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        name, result = aten.name_of(operator), operator(*args, **kwargs)
        if name == "mean":
            self._means[storage_of(result)] = result
        elif name == "sub" and is_float(args[1]):
            self._centre = self._means.get(storage_of(args[1]), self._centre)
        elif name in ("sqrt", "rsqrt") and self._centre is not None:
            deviation = (result if name == "sqrt" else 1 / result).abs()
            if self._centre.numel() == result.numel():
                rounding = self._centre.abs().reshape(result.shape) * self._unit
                self.mark(result, deviation < _FEW_ROUNDINGS * rounding)
        return result


class Underflow(Steps):
    """Flushes products below the square root of the range, for the same reason."""

    def __init__(self, smallest: float) -> None:
        super().__init__()
        self._smallest = math.sqrt(smallest)

    def step(self, operator: aten.Operator, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        result = operator(*args, **kwargs)
        for tensor in floats(result) if is_product(aten.name_of(operator), args) else ():
            tensor.masked_fill_(tensor.abs() < self._smallest, 0)
        return result


def _is_same(one: Tensor, other: Tensor) -> bool:
    """But for shape, and for the rounding of an operator that was broken into steps."""
    is_alike = (one.dtype, one.numel()) == (other.dtype, other.numel())
    return is_alike and torch.allclose(one.reshape(-1), other.reshape(-1), 1e-9, 0, equal_nan=True)


def _distance_from_one(tensor: Tensor) -> Tensor:
    size = finite_size(tensor).masked_fill(tensor == 0, 1.0)
    return size.maximum(1 / size)
