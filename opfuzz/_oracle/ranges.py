"""Principle 4: what depends on a value that is out of range is unknown."""

import math
from collections.abc import Sequence
from itertools import zip_longest

import torch
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._core.formats import FLOAT64
from opfuzz._oracle import aten
from opfuzz._oracle.flow import CONSTANT, is_product
from opfuzz._oracle.probe import Probe
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.taint import SUSPECT, UNKNOWN, Seeds
from opfuzz._oracle.tape import Step, Value

# A kernel may apply constant factors up to this in another order than the reference.
_HEADROOM = 16
# Rounding can carry a value this near the maximum past it.
_NEARLY = 0.9
# How much larger than its inputs and results the values inside a solver or an FFT may be.
_GROWTH = 64


def overflows(rounding: Rounding) -> Seeds:
    """Where a float32 kernel overflows, or with `strict` where the float64 reference does.

    A kernel may multiply in another order. So if the reference has several products, one above the
    square root of the maximum counts too.
    """
    tape, strict = rounding.tape, rounding.precision.strict
    largest = FLOAT64.max if strict else rounding.work.max
    product = math.sqrt(largest) if rounding.flow.products > 1 and not strict else largest
    levels = {}
    if product < largest or tape.has(aten.SOLVERS | aten.TRANSFORMS | aten.CHAINS):
        levels = {} if strict else _inputs(rounding, product / _HEADROOM)
    for step in (step for step in tape.steps if step.rounds and step.floats):
        for index, value in enumerate(step.results):
            limit = product if is_product(step) else largest
            is_inside = False if strict else _overflows_inside(rounding, step, index, largest)
            if is_inside is False and rounding.largest(value) <= limit:
                continue
            is_past = _overflows_at(rounding, step, value, limit, largest)
            levels[value] = torch.where(is_past, SUSPECT, 0).masked_fill(
                torch.as_tensor(is_inside), UNKNOWN
            )
    return _seeds(levels)


def near_overflows(rounding: Rounding) -> Seeds:
    """Where a kernel may overflow only by a constant factor, or by storing a value in float16."""
    tape, accumulator = rounding.tape, rounding.precision.accumulator
    levels = _inputs(rounding, rounding.work.max / _HEADROOM)
    half = accumulator or rounding.precision.half
    if not half or half.max > rounding.work.max / 2:
        return _seeds(levels)
    # A forward must not overflow on moderate inputs, as it would by squaring 256 in float16.
    is_large = _seeds(_inputs(rounding, half.max / 64))
    if not (accumulator or is_large or any(step.is_backward for step in tape.steps)):
        return {**_seeds(levels), **stored_matmuls(rounding)}
    for step in (step for step in tape.steps if step.rounds and step.floats):
        for value, terms in zip_longest(step.results, rounding.terms(step)):
            if not terms and rounding.largest(value) <= half.max * _NEARLY:
                continue
            levels[value] = (
                _overflows_at(rounding, step, value, half.max * _NEARLY, half.max) * SUSPECT
            )
            if terms:
                size = terms.size * (terms.divisor if accumulator else 1)
                levels[value].masked_fill_(size > half.max * _NEARLY, UNKNOWN)
    return _seeds(levels)


def stored_matmuls(rounding: Rounding) -> Seeds:
    steps = (step for step in rounding.tape.steps if step.name in aten.CONTRACTIONS)
    return _past_half(rounding, [value for step in steps for value in step.results], _NEARLY)


def stored_outputs(rounding: Rounding) -> Seeds:
    """Outputs that overflow half precision. Even a fused kernel stores them, and may read them."""
    outputs = {value.storage for value in rounding.tape.outputs}
    results = [value for step in rounding.tape.steps for value in step.results]
    return _past_half(rounding, [value for value in results if value.storage in outputs], 1.0)


def _past_half(rounding: Rounding, values: Sequence[Value], share: float) -> Seeds:
    half = rounding.precision.half
    return _seeds(
        {v: finite_size(v.data) > half.max * share for v in values if half and v.is_float}
    )


class Flushing(Probe):
    """Flushes small values to zero, in the way that `index` selects.

    0 flushes subnormals. 1 also flushes products below the square root of the smallest normal. 2
    keeps subnormals, as a CPU does, so a value can survive while its square, used as a divisor, is
    0. 3 gives the products of 1 random errors of their own size, as terms that cancel in the
    reference may not all be lost.
    """

    WAYS = 4

    @property
    def _smallest(self) -> float:
        work = self.rounding.work
        return work.subnormal / 2 if self.index == 2 else work.tiny

    def source(self, value: Value) -> torch.Tensor:
        tensor = super().source(value)
        return self._flush(tensor, self._smallest) if value.is_float else tensor

    def compute(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        smallest = self._smallest
        if self.index in (1, 3) and self.rounding.flow.products > 1 and is_product(step):
            smallest = math.sqrt(smallest)
            if self.index == 3:
                return [
                    r.add_(r.where(r.abs() < smallest, 0) * self.noise(r))
                    for r in step.call(operands)
                ]
        results = zip(step.results, step.call(operands))
        return [self._flush(r, smallest) if value.is_float else r for value, r in results]

    def _flush(self, tensor: Tensor, smallest: float) -> Tensor:
        return tensor.masked_fill_(tensor.abs() < smallest, 0)


def _inputs(rounding: Rounding, limit: float) -> dict[Value, Tensor]:
    inputs = [v for v in rounding.tape.sources if v.storage in rounding.tape.inputs]
    large = (value for value in inputs if not rounding.largest(value) <= limit)
    return {value: (finite_size(value.data) > limit) * SUSPECT for value in large}


def _overflows_at(
    rounding: Rounding, step: Step, value: Value, limit: float, largest: float
) -> Tensor:
    """Where a result exceeds `limit`, other than at a pole or by a mask value such as `-inf`."""
    size = widen(value.data).abs()
    is_past = size > limit
    if not is_past.any():
        return is_past
    given = [widen(value.data).abs() for value in step.floats]
    given += [size.new_tensor(abs(a)) for a in step.args if type(a) in (int, float)]
    if not step.is_pointwise:
        is_pole = step.name in aten.POLES or not all(t.isfinite().all() for t in given)
        return is_past & ~(size.isinf() & is_pole)
    widths = [rounding.flow.origins[value].width for value in step.floats]
    for operand, width in zip(given, [*widths, *[CONSTANT] * len(given)]):
        is_mask = operand > largest * (0.999 if width == CONSTANT else 1)
        is_past &= ~is_mask | ((size > operand * 1.001) & size.isfinite())
        is_past &= ~(size.isinf() & ((operand == 0) | (step.name in aten.POLES)))
    return is_past


def _overflows_inside(rounding: Rounding, step: Step, index: int, largest: float) -> Tensor | bool:
    if index < len(terms := rounding.terms(step)):
        # The whole sum is formed before it is divided, or scaled by a small alpha.
        size = terms[index].size * terms[index].divisor
        if abs(step.kwargs.get("alpha", 1)) < 1:
            size = step.call([finite_size(v.data) for v in step.operands], alpha=1)[0]
        return size > largest * _NEARLY
    if step.is_grid_gradient(index) and step.floats[1].data.numel():
        # The grid's gradient adds up upstream gradients times pixels, which may then cancel.
        upstream, image = (finite_size(value.data) for value in step.floats[:2])
        products = upstream * image.amax(list(range(2, image.dim())), keepdim=True)
        return products.sum(1)[..., None] * max(image.shape[2:]) > largest / _HEADROOM
    if step.name in ("prod", "cumprod"):
        # A kernel may multiply all the large factors first, or all the small ones.
        return step.on_floats(_distance_from_one)[0] > largest
    if step.name in aten.SOLVERS | aten.TRANSFORMS and step.results[0].data.numel():
        values = [v.data for v in (*step.floats, *step.results) if v.data.numel()]
        sizes = [float(finite_size(tensor).max()) for tensor in values]
        if step.name in aten.SUBSTITUTIONS:
            sizes.append(sizes[0] * float(finite_size(step.results[0].data).max()))
        return max(sizes) > largest / _GROWTH
    return False


def _distance_from_one(tensor: Tensor) -> Tensor:
    size = finite_size(tensor).masked_fill(tensor == 0, 1.0)
    return size.maximum(1 / size)


def _seeds(levels: Seeds) -> Seeds:
    return {value: level.to(torch.uint8) for value, level in levels.items() if level.any()}
