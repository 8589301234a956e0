"""The same case, with ordinary values in place of NaN, infinities, and huge and subnormal ones.

Scalars stay as they are: a norm's `p=inf` and a RoPE's base of 1e6 are what models use.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_inexact
from opfuzz._core.formats import Format, format_of
from opfuzz._generate.build import in_domain, restored
from opfuzz._generate.maker import Maker
from opfuzz._spec.model import Spec

_HUGE = 2.0**15
# The largest is the last that bfloat16 holds below the huge ones.
_SMALLEST, _LARGEST = 2.0**-10, _HUGE - 128


def ordinary_twin(spec: Spec, case: Case, with_upstream: bool = True) -> Case | None:
    """None if it has no extreme values, or the spec allows no others in their place."""
    twin = _twin(spec, case, with_upstream)
    if twin is case:
        return None
    twin = restored(spec, twin)
    # A saved case, or one of `assert_correct`, may lie outside the domain to begin with.
    return twin if in_domain(spec, twin) or not in_domain(spec, case) else None


def _twin(spec: Spec, case: Case, with_upstream: bool) -> Case:
    """The very same object, if nothing changes."""
    twin = case
    for key, operand in case.operands.items():
        if is_inexact(operand.values) and (with_upstream or isinstance(key, str)):
            maker = Maker.of(spec, case, str(key)) if key in spec.tensors else None
            if tamed := _tamed(operand, maker):
                twin = twin.with_operand(key)(tamed)
    earlier, between = (
        tuple(restored(spec, _twin(spec, call, with_upstream)) for call in calls)
        for calls in (case.earlier, case.between)
    )
    if any(new is not old for new, old in zip(earlier + between, case.earlier + case.between)):
        return replace(twin, earlier=earlier, between=between)
    return twin


def _tamed(operand: Operand, maker: Maker | None) -> Operand | None:
    given, kind = operand.values, maker.tensor.values if maker else None
    parts = torch.view_as_real(given.resolve_conj()) if given.is_complex() else given
    info, wide = format_of(parts.dtype), parts.double()
    extreme = _is_extreme(wide, info.tiny)
    if kind == "logits":
        extreme &= wide != -math.inf
    if not extreme.any():
        return None
    new = _stand_ins(wide, extreme, info)
    if maker:
        new = new.clamp(maker.bounds.low, maker.bounds.high)
    wide = torch.where(extreme & ~_is_extreme(new, info.tiny), new, wide)
    if torch.equal(_is_extreme(wide, info.tiny), _is_extreme(parts.double(), info.tiny)):
        return None
    values = (wide.sort(-1).values if kind == "sorted" else wide).to(parts.dtype)
    return replace(operand, values=torch.view_as_complex(values) if given.is_complex() else values)


def _is_extreme(wide: Tensor, tiny: float) -> Tensor:
    size = wide.abs()
    return ~(size < _HUGE) | ((size > 0) & (size < tiny))


def _stand_ins(wide: Tensor, extreme: Tensor, info: Format) -> Tensor:
    """Signs, ties and, where there is room, the order are kept, as a fault may depend on them."""
    size = wide.abs().nan_to_num(math.inf, math.inf)
    usual = size[~extreme & (size > 0) & (size < _HUGE)]
    least, most = (float(usual.min()), float(usual.max())) if usual.numel() else (1.0, 1.0)
    least, most = max(min(least, 1.0), _SMALLEST, 2 * info.tiny), max(most, 1.0)
    spans = (
        (size < 1, least / 2, least),
        (size >= 1, most, min(2 * most, _LARGEST, info.max)),
    )
    new = size.clone()
    for side, low, high in spans:
        distinct, ranks = size[extreme & side].unique(return_inverse=True)
        new[extreme & side] = low + (high - low) * (ranks.double() + 1) / (len(distinct) + 1)
    return torch.where(wide < 0, -new, new)
