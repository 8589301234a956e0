"""The same case with other dims or scalars."""

import bisect
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from opfuzz._core.case import Case, Frozen, Operand, computable, is_inexact
from opfuzz._core.fills import Fill
from opfuzz._core.layouts import lay_out
from opfuzz._generate.build import fit
from opfuzz._generate.domain import Bounds, all_bounds, bounds_of
from opfuzz._generate.segments import offsets_of
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec, TensorSpec
from opfuzz._spec.sizes import Interval, Shape


def dim_options(spec: Spec, case: Case, name: str) -> Sequence[int]:
    return sizes.dim_options(spec.dims[name], case.dims) if name in spec.dims else sizes.FREE_SIZES


def nearest_sizes(
    spec: Spec, case: Case, wanted: Mapping[str, Any], start: int | None = None
) -> dict[str, Any] | None:
    """The case's dims and scalars, updated with `wanted` as nearly as the spec allows."""
    old = case.sizes_with(spec.sizing)

    def pick(name: str, options: Any) -> Any:
        return _nearest(wanted.get(name, old[name]), options)

    def pick_tensor(name: str, known: Mapping[str, Any]) -> Frozen:
        source = TensorInput.among(spec, case.dtype, known, name)
        shape, values = sizes.shape_of(source.tensor.shape, known), wanted.get(name, old[name])
        if 0 in values.shape and 0 not in shape:
            raise sizes.Empty
        before = bounds_of(source.tensor, case.dtype, old)
        values = _refitted(source.tensor, values.tensor(), shape, before, source.bounds, start)
        values = source.repair(lay_out(values, "contiguous")).values
        if not source.holds(values):
            raise sizes.Empty
        return Frozen.of(values)

    try:
        new = sizes.settle(spec, len(sizes.free_sizes(old)), pick, pick, pick_tensor)
        sizes.input_shapes(spec, new)
        all_bounds(spec, case.dtype, new)
    except sizes.Empty:
        return None
    return new


def resized(
    spec: Spec, case: Case, wanted: Mapping[str, Any], start: int | None = None
) -> Case | None:
    """An axis that gets shorter loses a block from `start` on, or else its tail.

    Dims and scalars that depend on the changed ones follow. None if the spec has no such case,
    or if it would have more elements.
    """
    old, new = case.sizes_with(spec.sizing), nearest_sizes(spec, case, wanted, start)
    if new is None:
        return None
    shapes, bounds = _shapes(spec, case, new), all_bounds(spec, case.dtype, new)
    if sum(math.prod(shape) for shape in shapes.values()) > case.elements:
        return None
    inputs = {name: new.get(name) for name in spec.inputs}
    for name, operand in case.tensors.items():
        if not operand.elements and 0 not in shapes[name]:
            return None
        tensor = spec.tensors[name]
        if name in spec.sizing:
            values: Tensor | Fill = new[name].tensor()
        else:
            before = bounds_of(tensor, case.dtype, old)
            is_plain = before == bounds[name] and not tensor.values
            fill = _resized_fill(operand, shapes[name]) if is_plain else None
            values = fill or _refitted(
                tensor, operand.values, shapes[name], before, bounds[name], start
            )
        inputs[name] = lay_out(values, operand.layout, *tensor.support)
    by_shape = {operand.shape: shapes[name] for name, operand in case.tensors.items()}
    by_size = {old[n]: new[n] for n in new if type(new[n]) is int and new[n] != old[n]}

    def follow(operand: Operand) -> Operand:
        # Parameters and upstream gradients have no declared shape, so the new one is a guess.
        # A wrong guess is corrected when the op runs.
        shape = by_shape.get(operand.shape) or tuple(by_size.get(n, n) for n in operand.shape)
        if min(shape, default=0) < 0 or math.prod(shape) > operand.elements:
            return operand
        values = _resized_fill(operand, shape) or _cut(operand.values, shape, start)
        return lay_out(values, operand.layout, *spec.support)

    return replace(
        _edit_other_calls(case, lambda call: resized(spec, call, wanted, start)),
        dims={name: new[name] for name in case.dims},
        inputs=inputs,
        parameters={name: follow(operand) for name, operand in case.parameters.items()},
        upstream={index: follow(operand) for index, operand in case.upstream.items()},
    )


def _resized_fill(operand: Operand, shape: Shape) -> Fill | None:
    """A tensor that stays large stays a fill, so that it can be saved."""
    fill = operand.fill
    return fill if not fill or shape == fill.shape else fill.resized(shape)


def merged_free_dims(spec: Spec, case: Case, index: int) -> Case | None:
    """Joins one of the dims of `...` with the next, or drops the only one if its size is 1."""
    free = sizes.free_sizes(case.dims)
    if spec.sizing:
        return None
    if index + 1 < len(free):
        merged = (*free[:index], free[index] * free[index + 1], *free[index + 2 :])
    elif free == (1,):
        merged = ()
    else:
        return None
    dims = {name: size for name, size in case.dims.items() if name in spec.dims}
    dims |= {sizes.free_name(position): size for position, size in enumerate(merged)}
    # With fewer dims, a scalar that names an axis may have to change.
    new = nearest_sizes(spec, replace(case, dims=dims), {})
    if new is None:
        return None
    before, shapes = sizes.input_shapes(spec, case.sizes), sizes.input_shapes(spec, new)
    if any(math.prod(before[name]) != math.prod(shapes[name]) for name in case.tensors):
        return None
    by_shape = {before[name]: shapes[name] for name in case.tensors}

    def reshaped(operand: Operand, shape: Shape, support: tuple[str, int]) -> Operand:
        return lay_out(operand.values.reshape(shape), operand.layout, *support)

    inputs = {name: new.get(name) for name in spec.inputs}
    for name, operand in case.tensors.items():
        whole = replace(operand, values=operand.values.expand(before[name]))
        inputs[name] = reshaped(whole, shapes[name], spec.tensors[name].support)
    upstream = {
        i: reshaped(o, by_shape.get(o.shape, o.shape), spec.support)
        for i, o in case.upstream.items()
    }

    case = _edit_other_calls(case, lambda call: merged_free_dims(spec, call, index))
    return replace(case, dims=dims, inputs=inputs, upstream=upstream)


def _edit_other_calls(case: Case, edit: Callable[[Case], Case | None]) -> Case:
    """Caches are often keyed by shape, so calls that have the case's dims get its edit too."""

    def edited(calls: tuple[Case, ...]) -> tuple[Case, ...]:
        return tuple((call.dims == case.dims and edit(call)) or call for call in calls)

    return replace(case, earlier=edited(case.earlier), between=edited(case.between))


def _shapes(spec: Spec, case: Case, new: Mapping[str, Any]) -> dict[str, Shape]:
    """The shapes of the case's tensors for new sizes. Broadcast dims stay 1, or missing."""
    whole = sizes.input_shapes(spec, new)
    shapes = {name: whole[name] for name in case.tensors}
    for name, operand in case.tensors.items():
        if spec.tensors[name].broadcast:
            pairs = zip(operand.shape[::-1], whole[name][::-1])
            shapes[name] = tuple(1 if old == 1 else size for old, size in pairs)[::-1]
    return shapes


def _nearest(value: Any, options: Sequence[Any] | Interval) -> Any:
    if isinstance(options, Interval):
        return min(max(float(value), options.low), options.high)
    if isinstance(options, range):
        return min(max(int(value), options[0]), options[-1])
    if repr(value) in map(repr, options):
        return value
    if type(value) is int and all(type(option) is int for option in options):
        ascending = sorted(options)
        return ascending[max(bisect.bisect(ascending, value) - 1, 0)]
    return options[0]


def _cut(values: Tensor, shape: Shape, start: int | None) -> Tensor:
    """Like `fit`, but with `start`, a shorter axis loses the block that begins there."""
    if not math.prod(shape):
        return values.new_zeros(shape)
    if values.dim() != len(shape):
        return fit(values, shape)
    for axis, (old, new) in enumerate(zip(values.shape, shape)):
        if new != old:
            kept = torch.arange(new)
            if start is not None and new < old:
                kept[start:] += old - new
            values = values.index_select(axis, kept % old)
    return values


def _refitted(
    tensor: TensorSpec, values: Tensor, shape: Shape, old: Bounds, new: Bounds, start: int | None
) -> Tensor:
    values = _cut(values, shape, start)
    if tensor.values != "counts":
        return _into_new_range(values, old, new, start)
    # The tokens that are removed come out of the segments that held them.
    before, after = (replace(b, low=0, high=b.segments.total) for b in (old, new))
    return _into_new_range(offsets_of(values.long()), before, after, start).diff().to(values.dtype)


def _into_new_range(values: Tensor, old: Bounds, new: Bounds, start: int | None) -> Tensor:
    """Moves values into a changed range. Indices past a removed block move down with it."""
    if (old.low, old.high) == (new.low, new.high):
        return values
    dtype = values.dtype
    values = moved = computable(values)
    if start is not None and not is_inexact(values) and new.high < old.high:
        moved = torch.where(
            values >= start, (values - (old.high - new.high)).clamp(min=start), values
        )
    is_special = new.is_extra(values) | ~values.isfinite()
    return torch.where(is_special, values, new.clamp(moved)).to(dtype)
