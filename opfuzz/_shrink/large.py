"""Shrinking passes for a large case, on which every attempt takes seconds."""

import bisect
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch

from opfuzz._core.case import Case, Launch, Operand, UpstreamPlan, computable, widen
from opfuzz._core.fills import Fill, Patch
from opfuzz._core.layouts import lay_out
from opfuzz._core.slices import Slice
from opfuzz._generate.domain import Bounds, bounds_of
from opfuzz._generate.large import ordinary_fill
from opfuzz._generate.recipe import support_of
from opfuzz._shrink.resize import dim_options, resized
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._spec.model import Spec

# A saved case should hold no more elements of one tensor than this.
_MOST_STORED = 2**15
# The values of a larger tensor are not simplified one block at a time.
_MOST_EDITED = 2**20

_Slices = Mapping[str | int, Slice]


def is_large(shrinker: Shrinker) -> bool:
    operands = shrinker.best.operands.values()
    is_heavy = any(operand.fill or operand.elements > _MOST_EDITED for operand in operands)
    return is_heavy or shrinker.finding.slices is not None


def drop_circumstances(shrinker: Shrinker) -> None:
    """One attempt for what the other passes would try one by one."""
    case = shrinker.best
    if is_large(shrinker):
        plan = UpstreamPlan("ordinary", "contiguous", case.seed)
        launch = case.launch if case.launch.configs else Launch(is_dry=case.launch.is_dry)
        plain = replace(case, between=(), deterministic=False, upstream_plan=plan, launch=launch)
        shrinker.attempt(plain)


def cut_to_slice(shrinker: Shrinker) -> None:
    """Keeps only the slice in which it failed. If its position matters, also all before it."""
    spec = shrinker.spec
    if not (shrinker.finding.slices and _cut_dims(spec, shrinker.best, shrinker.finding.slices)):
        return
    drop_circumstances(shrinker)
    case, slices = shrinker.best, shrinker.finding.slices or {}
    at = _cut_dims(spec, case, slices)
    groups = [at, *({name: index} for name, index in at.items() if len(at) > 1)]
    windows = (_window(spec, case, slices, group, least) for least in (1, 2) for group in groups)
    if not shrinker.attempt_any(windows):
        ends = {name: _at_least(spec, case, name, index + 1) for name, index in at.items()}
        shrinker.attempt(resized(spec, case, ends))


def _cut_dims(spec: Spec, case: Case, slices: _Slices) -> dict[str, int]:
    """The dims that may be smaller and that the slice cuts in every input, each with its index."""
    found = {}
    for dim, size in case.dims.items():
        cut = {
            slices[name].indices[axis]
            for name in case.tensors
            for axis in spec.tensors[name].axes_in(dim, case.tensors[name].shape, size)
        }
        if len(cut) == 1 and (own := cut.pop()) and dim_options(spec, case, dim)[0] < size:
            found[dim] = own[0]
    return found


def _at_least(spec: Spec, case: Case, dim: str, size: int) -> int:
    options = dim_options(spec, case, dim)
    return options[min(bisect.bisect_left(options, size), len(options) - 1)]


def _window(
    spec: Spec, case: Case, slices: _Slices, at: Mapping[str, int], least: int
) -> Case | None:
    """The case with these dims cut to a few indices, of which the failing one is the first."""
    wanted, cut = {dim: _at_least(spec, case, dim, least) for dim in at}, case
    # A parameter or an upstream gradient names no dim, but has its size and its index.
    counts = {(case.dims[dim], index): wanted[dim] for dim, index in at.items()}
    for key, operand in case.operands.items():
        indices = [
            [(own[0] + step) % size for step in range(counts[size, own[0]])]
            if own and (size, own[0]) in counts
            else None
            for own, size in zip(slices[key].indices if key in slices else (), operand.shape)
        ]
        if any(indices):
            values = Slice(operand.shape, tuple(indices)).take(operand.values)
            cut = cut.with_operand(key)(lay_out(values, operand.layout, *support_of(spec, key)))
    return resized(spec, cut, wanted)


def to_fills(shrinker: Shrinker) -> None:
    """Replaces the tensors that are too large to save, but keeps the slice in which it failed."""
    for key, operand in shrinker.best.operands.items() if is_large(shrinker) else ():
        stored = sum(t.numel() for t in operand.fill.stored) if operand.fill else operand.elements
        if stored > _MOST_STORED:
            shrinker.attempt_any(_with_fill(shrinker, key, f) for f in _fills(shrinker, key))


def simplify_fills(shrinker: Shrinker) -> None:
    """Makes each tensor zero, except for the slice in which it failed."""
    keys = shrinker.best.operands if shrinker.finding.may_need_backward else shrinker.best.tensors
    for key in keys:
        operand = shrinker.best.operands.get(key)
        if not operand or not operand.shape or not operand.elements or operand.dtype.is_complex:
            continue
        if not (operand.fill and operand.fill.rows is not None and operand.fill.rows.numel() == 1):
            zeros, patch = _zeros(shrinker, key), _patch(shrinker, key)
            shrinker.attempt(_with_fill(shrinker, key, replace(zeros, patch=patch)))


def _fills(shrinker: Shrinker, key: str | int) -> Iterator[Fill]:
    operand, patch = shrinker.best.operands[key], _patch(shrinker, key)
    if operand.dtype.is_complex:
        return
    fills = [_zeros(shrinker, key)] * bool(patch)
    if key in shrinker.best.parameters and operand.dtype.is_floating_point:
        reach = math.sqrt(3) * float(widen(operand.values.reshape(-1)[:_MOST_STORED]).std())
        fills.append(Fill(operand.shape, operand.dtype, "uniform", len(str(key)), -reach, reach))
    else:
        seed = list(shrinker.best.operands).index(key)
        fills += filter(None, [ordinary_fill(operand.shape, _bounds(shrinker, key), seed)])
    fills.append(Fill.constant(operand.shape, operand.values.reshape(-1)[0]))
    yield from (replace(fill, patch=patch) for fill in fills)
    if operand.shape[-1] <= _MOST_STORED:
        # A kind, such as probabilities, needs whole rows.
        source = patch.values if patch and not patch.indices[-1] else operand.values
        rows = source.reshape(-1, operand.shape[-1])[: _MOST_STORED // operand.shape[-1]]
        yield Fill(operand.shape, operand.dtype, "rows", 0, rows=rows.clone())


def _bounds(shrinker: Shrinker, key: str | int) -> Bounds:
    spec, case = shrinker.spec, shrinker.best
    if key in spec.tensors:
        return bounds_of(spec.tensors[str(key)], case.dtype, case.sizes_with(spec.sizing))
    return Bounds(case.operands[key].dtype, -(2**20), 2**20, ())


def _zeros(shrinker: Shrinker, key: str | int) -> Fill:
    """Or the nearest value to 0 that is allowed."""
    operand = shrinker.best.operands[key]
    zero = computable(torch.zeros((), dtype=operand.dtype))
    value = _bounds(shrinker, key).clamp(zero) if key in shrinker.spec.tensors else zero
    return Fill.constant(operand.shape, value.to(operand.dtype))


def _patch(shrinker: Shrinker, key: str | int) -> Patch | None:
    part, operand = (shrinker.finding.slices or {}).get(key), shrinker.best.operands[key]
    if not part or part.shape != operand.shape or not any(part.indices):
        return None
    return part.patch(operand.values) if part.elements <= _MOST_STORED else None


def _with_fill(shrinker: Shrinker, key: str | int, fill: Fill) -> Case:
    layout = shrinker.best.operands[key].layout
    layout = "contiguous" if "broadcast" in layout else layout
    values = fill if math.prod(fill.shape) > _MOST_STORED else fill.on("cpu")
    operand: Operand = lay_out(values, layout, *support_of(shrinker.spec, key))
    return shrinker.best.with_operand(key)(operand)
