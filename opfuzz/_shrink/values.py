"""Shrinking passes that zero and round the values of inputs and upstream gradients."""

import math
from collections import deque
from collections.abc import Iterator

import torch
from torch import Tensor

from opfuzz._core.case import Frozen, computable, is_index, is_inexact, widen
from opfuzz._core.formats import format_of
from opfuzz._core.layouts import lay_out
from opfuzz._generate.domain import bounds_of
from opfuzz._shrink.resize import resized
from opfuzz._shrink.shrinker import Shrinker

_BLOCK_ATTEMPTS = 96
# Values are rounded one by one only if there are at most this many distinct ones.
_DISTINCT_VALUES = 12
# A larger integer reads better as a round number than as the least that fails.
_LARGEST_INDEX = 2**16


def simplify_values(shrinker: Shrinker) -> None:
    case = shrinker.best
    keys = case.operands if shrinker.finding.may_need_backward else case.tensors | case.parameters
    operands = [_Values(shrinker, key) for key in keys]
    for step in (_fill, _shift, _zero_blocks, _merge, _round_each, _lower_each):
        for values in operands:
            if values.exists():
                step(values)


def rounder_numbers(value: float) -> Iterator[float]:
    """Numbers that read more easily than `value`, the plainest first."""
    sign = -1.0 if value < 0 else 1.0
    numbers = [0.0, 1.0, -1.0, 2 * sign, 3 * sign, sign / 2]
    if math.isfinite(value) and value:
        exponent = math.floor(math.log10(abs(value)))
        powers = [p for p in (1, 2, 3, 4, 6, 10, 20, 30) if p < abs(exponent)]
        powers = [p if exponent > 0 else -p for p in powers] + [exponent, exponent + 1]
        numbers += [sign * float(f"1e{power}") for power in powers]
        numbers += [float(f"{value:.{digits}g}") for digits in (1, 2, 3, 4, 6)]
    for number in numbers:
        if repr(number) == repr(float(value)):
            return
        yield number


def towards(centre: int, value: int) -> Iterator[int]:
    """`centre`, and then each time half of the way back to `value`."""
    step = value - centre
    while step:
        yield value - step
        step = step // 2 if step > 0 else -(-step // 2)


class _Values:
    """Reads and replaces the flattened values of one operand of the shrinker's best case."""

    def __init__(self, shrinker: Shrinker, key: str | int) -> None:
        self._shrinker, self._key = shrinker, key
        spec, case = shrinker.spec, shrinker.best
        # `zero` is the allowed value nearest to 0, or to 1 in a format of scales, which has no 0.
        self._support, self.zero, self.are_logits = spec.support, torch.zeros(()), False
        if tensor := spec.tensors.get(str(key)):
            bounds = bounds_of(tensor, case.dtype, case.sizes_with(spec.sizing))
            self._support, self.are_logits = tensor.support, tensor.values == "logits"
            plain = torch.tensor(format_of(bounds.dtype).min > 0).to(bounds.dtype)
            self.zero = bounds.clamp(computable(plain))

    def exists(self) -> bool:
        operand = self._shrinker.best.operands.get(self._key)
        return operand is not None and operand.values.numel() > 0

    def get(self) -> Tensor:
        return computable(self._shrinker.best.operands[self._key].values).reshape(-1)

    def attempt(self, flat: Tensor) -> bool:
        case = self._shrinker.best
        old = case.operands[self._key]
        values = flat.to(old.values.dtype).reshape(old.shape)
        if self._key in self._shrinker.spec.sizing:
            wanted = {str(self._key): Frozen.of(values)}
            return self._shrinker.attempt(resized(self._shrinker.spec, case, wanted))
        operand = lay_out(values, old.layout, *self._support)
        return self._shrinker.attempt(case.with_operand(self._key)(operand))

    def is_all(self, value: Tensor) -> bool:
        return bool(_same(self.get(), value).all())


def _same(values: Tensor, value: Tensor) -> Tensor:
    """Like `==`, but NaN equals NaN, and 0.0 differs from -0.0."""
    same = (values == value) | (values.isnan() & value.isnan())
    return same & (values.signbit() == value.signbit()) if values.is_floating_point() else same


def _fill(values: _Values) -> None:
    """Tries all zeros, and then all ones."""
    flat = values.get()
    if not values.is_all(values.zero) and not values.attempt(values.zero.expand(flat.shape)):
        values.attempt(torch.ones_like(flat))


def _shift(values: _Values) -> None:
    """Makes the commonest value zero, as many failures depend only on differences."""
    if values.zero != 0:
        return
    flat = values.get()
    if flat.is_floating_point() and (finite := flat[flat.isfinite()].double()).numel():
        distinct, counts = finite.unique(return_counts=True)
        if 0 not in distinct or counts.max() > counts[distinct == 0]:
            values.attempt(flat.double() - distinct[counts.argmax()])


def _zero_blocks(values: _Values) -> None:
    """Zeroes blocks of entries, and splits each block that the failure needs in two."""
    if values.is_all(torch.ones(())):
        return
    blocks, attempts = deque([(0, len(values.get()))]), 0
    while blocks and attempts < _BLOCK_ATTEMPTS:
        start, stop = blocks.popleft()
        flat = values.get().clone()
        if _same(flat[start:stop], values.zero).all():
            continue
        flat[start:stop] = values.zero
        attempts += 1
        if not values.attempt(flat) and stop - start > 1:
            middle = (start + stop) // 2
            blocks += [(start, middle), (middle, stop)]


def _merge(values: _Values) -> None:
    """Leaves fewer distinct values, or shorter ones."""
    flat = values.get()
    if flat.is_complex():
        if not values.attempt(flat.real):
            values.attempt(flat.imag * 1j)
        return
    # Zeros, infinities and NaN stay.
    ordinary = flat.isfinite() & (flat != 0)
    present, wide = flat[ordinary], widen(flat)
    if len(present.unique()) < 2:
        return

    def replacements() -> Iterator[Tensor]:
        if values.are_logits:
            yield torch.where(flat == present.max(), wide, -math.inf)
        yield from (present.max(), present.min(), wide.sign())
        ranks = wide.nan_to_num().unique(return_inverse=True)[1]
        yield ranks - ranks[wide.abs().argmin()]
        if is_inexact(flat):
            yield wide.round()
            yield from (_significant(wide, digits) for digits in (1, 3))

    for new in replacements():
        if values.attempt(torch.where(ordinary, new.to(flat.dtype), flat)):
            return


def _significant(values: Tensor, digits: int) -> Tensor:
    unit = 10 ** (values.abs().log10().floor() - digits + 1)
    return (values / unit).round() * unit


def _round_each(values: _Values) -> None:
    """Replaces each distinct value, wherever it occurs, with a rounder one."""
    is_complex = values.get().is_complex()

    def parts() -> Tensor:
        return torch.view_as_real(values.get()) if is_complex else values.get()

    if parts().dtype == torch.bool or len(parts().nan_to_num().unique()) > _DISTINCT_VALUES:
        return
    pending = parts().reshape(-1)
    while len(pending):
        value = pending[0]
        pending = pending[~_same(pending, value)]
        if not is_complex and _same(value, values.zero):
            continue
        for number in rounder_numbers(float(value)):
            rounded = torch.tensor(number, dtype=torch.float64).to(value.dtype)
            if _same(rounded, value):
                break
            changed = torch.where(_same(parts(), value), rounded, parts())
            changed = torch.view_as_complex(changed) if is_complex else changed
            fits = rounded.isfinite() and (value.is_floating_point() or int(rounded) == number)
            if fits and values.attempt(changed):
                break


def _lower_each(values: _Values) -> None:
    """Finds the least value of each of a few lengths or indices."""
    if not is_index(values.get()) or len(values.get()) > _DISTINCT_VALUES:
        return

    def set_to(index: int, number: int) -> bool:
        before = int(values.get()[index])
        changed = values.get().index_fill(0, torch.tensor(index), number)
        # A kind's repair may undo the change.
        return values.attempt(changed) and int(values.get()[index]) < before

    for index in range(len(values.get())):
        while 0 < (value := int(values.get()[index])) <= _LARGEST_INDEX:
            if not any(set_to(index, number) for number in towards(int(values.zero), value)):
                break
