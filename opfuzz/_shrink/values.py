"""Passes that zero and round the values of inputs and upstream gradients."""

import math
from collections import deque
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from opfuzz._core.case import is_inexact, widen
from opfuzz._core.layouts import lay_out
from opfuzz._generate.domain import bounds_of
from opfuzz._shrink.shrinker import Shrinker

_BLOCK_ATTEMPTS = 96
_DISTINCT_VALUES = 12


def simplify_values(shrinker: Shrinker) -> None:
    case = shrinker.best
    keys = case.operands if shrinker.finding.may_need_backward else case.tensors | case.parameters
    operands = [_Values(shrinker, key) for key in keys]
    for step in (_fill, _shift, _zero_blocks, _merge, _round_each):
        for values in operands:
            if values.exists():
                step(values)


def rounder_numbers(value: float) -> Iterator[float]:
    """Numbers that read more easily than `value`, the plainest first."""
    sign = -1.0 if value < 0 else 1.0
    ladder = [0.0, 1.0, -1.0, 2 * sign, 3 * sign, sign / 2]
    if math.isfinite(value) and value:
        exponent = math.floor(math.log10(abs(value)))
        powers = [p for p in (1, 2, 3, 4, 6, 10, 20, 30) if p < abs(exponent)]
        powers = [p if exponent > 0 else -p for p in powers] + [exponent, exponent + 1]
        ladder += [sign * float(f"1e{power}") for power in powers]
        ladder += [float(f"{value:.{digits}g}") for digits in (1, 2, 3, 4, 6)]
    for number in ladder:
        if repr(number) == repr(float(value)):
            return
        yield number


class _Values:
    """One tensor of the best case so far, flat."""

    def __init__(self, shrinker: Shrinker, key: str | int) -> None:
        self._shrinker, self._key = shrinker, key
        spec, case = shrinker.spec, shrinker.best
        self._support, self.zero = spec.layout, torch.zeros(())
        self.is_masked = key in spec.tensors and spec.tensors[str(key)].values == "logits"
        if isinstance(key, str) and key in spec.tensors:
            bounds = bounds_of(spec.tensors[key], case.dtype, case.sizes)
            self._support = spec.tensors[key].layout
            self.zero = bounds.clamp(torch.zeros((), dtype=bounds.dtype))

    def exists(self) -> bool:
        operand = self._shrinker.best.operands.get(self._key)
        return operand is not None and operand.values.numel() > 0

    def get(self) -> Tensor:
        return self._shrinker.best.operands[self._key].values.reshape(-1)

    def attempt(self, flat: Tensor) -> bool:
        case = self._shrinker.best
        old = case.operands[self._key]
        values = flat.to(old.values.dtype).reshape(old.shape)
        operand = lay_out(values, old.layout, self._support)
        return self._shrinker.attempt(case.with_operand(self._key)(operand))

    def is_all(self, value: Tensor) -> bool:
        return bool(_same(self.get(), value).all())


def _same(values: Tensor, value: Tensor) -> Tensor:
    same = (values == value) | (values.isnan() & value.isnan())
    return same & (values.signbit() == value.signbit()) if values.is_floating_point() else same


def _fill(values: _Values) -> None:
    flat = values.get()
    if not values.is_all(values.zero) and not values.attempt(values.zero.expand(flat.shape)):
        values.attempt(torch.ones_like(flat))


def _shift(values: _Values) -> None:
    """Makes the commonest value zero, as many failures depend only on differences."""
    flat = values.get()
    if flat.is_floating_point() and (finite := flat[flat.isfinite()].double()).numel():
        distinct, counts = finite.unique(return_counts=True)
        if 0 not in distinct or counts.max() > counts[distinct == 0]:
            values.attempt(flat.double() - distinct[counts.argmax()])


def _zero_blocks(values: _Values) -> None:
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
        _ = values.attempt(flat.real) or values.attempt(flat.imag * 1j)
    ordinary = flat.isfinite() & (flat != 0)
    if flat.is_complex() or len(flat[ordinary].unique()) < 2:
        return
    present, wide = flat[ordinary], widen(flat)

    def put(change: Callable[[], Tensor]) -> bool:
        return values.attempt(torch.where(ordinary, change().to(flat.dtype), flat))

    ranks = wide.nan_to_num().unique(return_inverse=True)[1]
    changes = [present.max, present.min, wide.sign, lambda: ranks - ranks[wide.abs().argmin()]]
    if values.is_masked:
        changes.insert(0, lambda: torch.where(flat == present.max(), wide, -math.inf))
    if is_inexact(flat):
        changes += [wide.round, lambda: _significant(wide, 1), lambda: _significant(wide, 3)]
    any(map(put, changes))


def _significant(values: Tensor, digits: int) -> Tensor:
    unit = 10 ** (values.abs().log10().floor() - digits + 1)
    return (values / unit).round() * unit


def _round_each(values: _Values) -> None:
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
            is_held = rounded.isfinite() and (value.is_floating_point() or int(rounded) == number)
            if is_held and values.attempt(
                torch.view_as_complex(changed) if is_complex else changed
            ):
                break
