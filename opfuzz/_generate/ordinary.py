"""Replaces a case's extreme values (NaN, infinite, huge, subnormal) with ordinary ones.

Scalars stay as they are, since real models use a norm's `p=inf` and a RoPE base of 1e6.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_inexact
from opfuzz._core.fills import Fill
from opfuzz._core.formats import BFLOAT16, Format, format_of
from opfuzz._core.layouts import lay_out
from opfuzz._generate.build import in_domain, repaired
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec.model import Spec

_HUGE = 2.0**15
# The range of the replacements. The top is the last bfloat16 value below the huge ones.
_SMALLEST, _LARGEST = 2.0**-10, _HUGE * (1 - BFLOAT16.unit)


def ordinary_twin(spec: Spec, case: Case, with_upstream: bool = True) -> Case | None:
    """The case without extreme values. None if it has none, or the spec allows no replacement."""
    twin = _twin(spec, case, with_upstream)
    if twin is case:
        return None
    twin = repaired(spec, twin)
    # A saved case, or one of `assert_correct`, may lie outside the domain to begin with.
    return twin if in_domain(spec, twin) or not in_domain(spec, case) else None


def _twin(spec: Spec, case: Case, with_upstream: bool) -> Case:
    """Returns `case` itself if nothing changes."""
    twin = case
    for key, operand in case.operands.items():
        if is_inexact(operand) and (with_upstream or isinstance(key, str)):
            source = TensorInput.of(spec, case, str(key)) if key in spec.tensors else None
            if ordinary := _without_extremes(operand, source):
                twin = twin.with_operand(key)(ordinary)
    earlier, between = (
        tuple(repaired(spec, _twin(spec, call, with_upstream)) for call in calls)
        for calls in (case.earlier, case.between)
    )
    if any(new is not old for new, old in zip(earlier + between, case.earlier + case.between)):
        return replace(twin, earlier=earlier, between=between)
    return twin


def _without_extremes(operand: Operand, source: TensorInput | None) -> Operand | None:
    """None if no value is replaced. Only the spec's inputs have a `source`."""
    if operand.fill:
        return _fill_without_extremes(operand, operand.fill, source)
    given, kind = operand.values, source.tensor.values if source else None
    parts = torch.view_as_real(given.resolve_conj()) if given.is_complex() else given
    info, wide = format_of(parts.dtype), parts.double()
    if info.bits == 8 and info.min < 0:
        # Quantising uses all of float8's range. Only the scales, in E8M0, can be extreme.
        return _without_nonfinite(operand, source)
    extreme = _is_extreme(wide, info.tiny)
    if kind == "logits":
        extreme &= wide != -math.inf
    if not extreme.any():
        return None
    new = _replacements(wide, extreme, info)
    if source:
        new = new.clamp(source.bounds.low, source.bounds.high)
    # The input's range may hold nothing but extreme values.
    replaced = extreme & ~_is_extreme(new, info.tiny)
    if not replaced.any():
        return None
    wide = torch.where(replaced, new, wide)
    values = (wide.sort(-1).values if kind == "sorted" else wide).to(parts.dtype)
    return replace(operand, values=torch.view_as_complex(values) if given.is_complex() else values)


def _fill_without_extremes(
    operand: Operand, fill: Fill, source: TensorInput | None
) -> Operand | None:
    """Only its stored values count. Among millions of ordinary ones, a few are subnormal."""

    def ordinary(values: Tensor) -> Tensor:
        new = _without_extremes(lay_out(values, "contiguous"), source)
        return new.values if new else values

    twin = replace(
        fill,
        rows=None if fill.rows is None else ordinary(fill.rows),
        patch=fill.patch and replace(fill.patch, values=ordinary(fill.patch.values)),
    )
    if twin.key == fill.key:
        return None
    return Operand.of_fill(twin, operand.layout, operand.strides, operand.offset)


def _without_nonfinite(operand: Operand, source: TensorInput | None) -> Operand | None:
    wide = operand.values.double()
    ones = source.bounds.clamp(torch.ones_like(wide)) if source else torch.ones_like(wide)
    values = wide.where(wide.isfinite(), ones).to(operand.values.dtype)
    return None if wide.isfinite().all() else replace(operand, values=values)


def _is_extreme(wide: Tensor, tiny: float) -> Tensor:
    magnitude = wide.abs()
    return ~(magnitude < _HUGE) | ((magnitude > 0) & (magnitude < tiny))


def _replacements(wide: Tensor, extreme: Tensor, info: Format) -> Tensor:
    """Keeps signs, ties and, as far as possible, order, since a fault may depend on them."""
    magnitude = wide.abs().nan_to_num(math.inf, math.inf)
    usual = magnitude[~extreme & (magnitude > 0) & (magnitude < _HUGE)]
    least, most = (float(usual.min()), float(usual.max())) if usual.numel() else (1.0, 1.0)
    least, most = max(min(least, 1.0), _SMALLEST, 2 * info.tiny), max(most, 1.0)
    # Subnormals go just below the other magnitudes, and huge values just above them.
    spans = (
        (magnitude < 1, least / 2, least),
        (magnitude >= 1, most, min(2 * most, _LARGEST, info.max)),
    )
    new = magnitude.clone()
    for side, low, high in spans:
        distinct, ranks = magnitude[extreme & side].unique(return_inverse=True)
        new[extreme & side] = low + (high - low) * (ranks.double() + 1) / (len(distinct) + 1)
    return torch.where(wide < 0, -new, new)
