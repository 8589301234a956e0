"""Finds the axes along which the reference treats each index alone, by testing it.

The test runs on a miniature of the case with values of its own, as the case's may be all alike.
"""

import itertools
import math
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_inexact, widen
from opfuzz._core.formats import Scalar
from opfuzz._core.layouts import lay_out
from opfuzz._core.slices import Slice
from opfuzz._judge.large.meter import TooLarge, measured
from opfuzz._oracle.reference import Reference
from opfuzz._spec.model import Spec

_SMALL = 7
# The most input elements of a miniature in which one axis has its real size.
_MOST_STRETCHED = 2**18
_MOST_ELEMENTS, _MOST_CANDIDATES, _MOST_AXES = 2**22, 48, 5

ReferenceOf = Callable[[Case], Reference]


@dataclass(frozen=True)
class Axis:
    size: int
    # Its position in each input that has it. All indices share the other inputs.
    inputs: Mapping[str, int]
    # The dims that stand for it, and for no other axis.
    dims: tuple[str, ...]
    # Its position in each output.
    outputs: tuple[int, ...] = ()


def find_axes(
    spec: Spec, case: Case, reference_of: ReferenceOf, is_own: bool
) -> tuple[list[Axis], Case]:
    """Also gives the miniature. An op that `is_own` reference gets only shapes that fit."""
    small, found = _miniature(case, reference_of), list[Axis]()
    variants = [small, *filter(None, [_with_small_integers(small)])]
    for candidate in _candidates(spec, case, is_own):
        taken = (pair for axis in found for pair in axis.inputs.items())
        if not candidate.inputs.items().isdisjoint(taken):
            continue
        try:
            outputs = _output_axes(small, candidate, reference_of)
        except (Exception, TooLarge):
            continue
        if outputs is None or any(a == b for axis in found for a, b in zip(axis.outputs, outputs)):
            continue
        axis = replace(candidate, outputs=outputs)
        may_hold = all(_may_hold(other, axis, reference_of) for other in variants[1:])
        if may_hold and _may_hold_at_real_size(small, axis, reference_of):
            found.append(axis)
    return found[:_MOST_AXES], small


def cut_inputs(case: Case, axes: Sequence[Axis], cut: Sequence[Sequence[int] | None]) -> Case:
    """`cut` has each axis's indices, or None for all of them."""
    inputs, dims = dict(case.inputs), dict(case.dims)
    for name, operand in case.tensors.items():
        part = slice_of(operand.shape, [axis.inputs.get(name) for axis in axes], cut)
        if part.sizes != operand.shape or any(part.indices):
            inputs[name] = lay_out(part.take(operand.values), "contiguous")
    for axis, indices in zip(axes, cut):
        dims |= dict.fromkeys(axis.dims, len(indices)) if indices else {}
    return replace(case, dims=dims, inputs=inputs, upstream={}, earlier=(), between=())


def slice_of(
    shape: Sequence[int], positions: Sequence[int | None], cut: Sequence[Sequence[int] | None]
) -> Slice:
    """`positions` are those of the axes in a tensor of this shape."""
    at = dict(zip(positions, cut))
    return Slice(tuple(shape), tuple(at.get(position) for position in range(len(shape))))


def _miniature(case: Case, reference_of: ReferenceOf) -> Case:
    """Cuts all axes of one size together, unless the reference then raises."""
    sizes = sorted({n for o in case.tensors.values() for n in o.shape if n > _SMALL}, reverse=True)

    def runs(cut: list[int], wraps: bool = False) -> bool:
        try:
            measured(reference_of(_with_sizes_cut(case, cut, wraps)), _MOST_ELEMENTS)
        except TooLarge:
            return True
        except Exception:
            return False
        return True

    if not runs(sizes):
        if runs(sizes, wraps=True):
            return _with_sizes_cut(case, sizes, wraps=True)
        # A size may be tied to another, as 2 * N is, or to a constant in the reference.
        kept: list[int] = []
        for size in sizes:
            kept += [size] * runs([*kept, size])
        sizes = kept
    return _with_sizes_cut(case, sizes)


def _with_sizes_cut(case: Case, sizes: Sequence[int], wraps: bool = False) -> Case:
    """`wraps` brings integers into the range of a cut axis, as a loss's targets must be."""
    generator, inputs = torch.Generator().manual_seed(0), dict(case.inputs)
    for name, operand in case.tensors.items():
        shape = [_SMALL if size in sizes else size for size in operand.shape]
        values = operand.values[tuple(map(slice, shape))]
        if is_inexact(operand) and math.prod(shape) <= _MOST_ELEMENTS:
            # Most functions are defined between 0 and 1.
            values = (0.1 + 0.8 * torch.rand(shape, generator=generator)).to(operand.dtype)
        elif wraps and operand.dtype in (torch.int32, torch.int64):
            values = values.where(values < 0, values % _SMALL)
        inputs[name] = lay_out(values, "contiguous")
    dims = {name: _SMALL if size in sizes else size for name, size in case.dims.items()}
    return replace(case, dims=dims, inputs=inputs, upstream={}, earlier=(), between=())


def _with_small_integers(small: Case) -> Case | None:
    """A length of 3,000 would mask nothing in a miniature. None if there is no such integer."""
    changed: dict[str, Operand | Scalar] = {}
    for name, value in small.inputs.items():
        if type(value) is int and value > 2:
            changed[name] = 2
        elif isinstance(value, Operand) and not is_inexact(value) and value.dtype != torch.bool:
            ramp = torch.arange(value.elements).view(value.shape) % 2 + 1
            changed[name] = lay_out(ramp.to(value.dtype), "contiguous")
    return replace(small, inputs=small.inputs | changed) if changed else None


def _may_hold(variant: Case, candidate: Axis, reference_of: ReferenceOf) -> bool:
    try:
        return _output_axes(variant, candidate, reference_of) is not None
    except (Exception, TooLarge):
        # Those integers lie outside the reference's domain.
        return True


def _may_hold_at_real_size(small: Case, axis: Axis, reference_of: ReferenceOf) -> bool:
    """Repeats a few indices along all of the axis, since a window of 128 masks nothing among 7."""
    count = min(axis.size, _SMALL)
    few = cut_inputs(small, [axis], [range(count)])
    each = sum(few.tensors[name].elements for name in axis.inputs) // count
    if (size := min(axis.size, _MOST_STRETCHED // max(each, 1))) <= count:
        return True
    indices = random.Random(0).choices(range(count), k=size)
    try:
        short, long = (
            measured(reference_of(case), _MOST_ELEMENTS, counts_products=False).outputs
            for case in (few, cut_inputs(few, [axis], [indices]))
        )
    except (Exception, TooLarge):
        return True
    return all(
        agree(own.index_select(position, torch.tensor(indices)), other)
        for own, other, position in zip(short, long, axis.outputs)
    )


def _candidates(spec: Spec, case: Case, is_own: bool) -> Iterator[Axis]:
    """Each has axes of one size, at most one in each input. The likeliest come first."""
    shapes = {name: operand.shape for name, operand in case.tensors.items()}
    named = {
        dim: [(n, i) for n in shapes for i in spec.tensors[n].axes_in(dim, shapes[n], size)]
        for dim, size in case.dims.items()
    }
    for size in sorted({n for shape in shapes.values() for n in shape if n > 1}, reverse=True):
        nodes = [
            (n, i) for n, shape in shapes.items() for i, own in enumerate(shape) if own == size
        ]
        groups = [group for dim, group in named.items() if case.dims[dim] == size]
        if not is_own:
            groups += [[node for node in nodes if node[1] == i] for i in {i for _, i in nodes}]
            counts = range(1, len(shapes) + 1)
            subsets = (list(s) for n in counts for s in itertools.combinations(nodes, n))
            groups += itertools.islice(subsets, _MOST_CANDIDATES)
        for group in dict.fromkeys(tuple(sorted(group)) for group in groups):
            if group and len(dict(group)) == len(group):
                dims = [dim for dim, own in named.items() if own and set(own) <= set(group)]
                yield Axis(size, dict(group), tuple(dims))


def _output_axes(small: Case, axis: Axis, reference_of: ReferenceOf) -> tuple[int, ...] | None:
    """None unless some indices, in another order, give the same results as they do among more."""

    def results(indices: Sequence[int]) -> list[Tensor]:
        reference = reference_of(cut_inputs(small, [axis], [indices]))
        return measured(reference, _MOST_ELEMENTS, counts_products=False).outputs

    count, found = min(axis.size, _SMALL), set[tuple[int, ...]]()
    wholes = results(range(count))
    for indices in ([count - 1], [count - 1, 0, count // 2][: count - 1]):
        positions = []
        for whole, part in zip(wholes, results(indices), strict=True):
            changed = [i for i, (a, b) in enumerate(zip(whole.shape, part.shape)) if a != b]
            if whole.dim() != part.dim() or [whole.shape[i] for i in changed] != [count]:
                return None
            if not agree(whole.index_select(changed[0], torch.tensor(indices)), part):
                return None
            positions += changed
        found.add(tuple(positions))
    is_informative = all(widen(whole).isfinite().any() for whole in wholes)
    return found.pop() if len(found) == 1 and is_informative else None


def agree(one: Tensor, other: Tensor, share: float = 0.0) -> bool:
    """Whether two float64 results differ only by rounding, but for this share of them."""
    if one.shape != other.shape or not one.numel():
        return one.shape == other.shape
    one, other = (widen(t) if is_inexact(t) else t.double() for t in (one, other))
    scale = float(one.abs().nan_to_num(0.0, 0.0).mean())
    is_close = torch.isclose(one, other, 2.0**-30, 2.0**-30 * scale, equal_nan=True)
    return int((~is_close).sum()) <= share * one.numel()
