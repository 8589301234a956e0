"""Makes the other calls that an invariance compares a case with."""

import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from opfuzz._core.case import Case
from opfuzz._core.layouts import keeping_values
from opfuzz._generate.build import in_domain
from opfuzz._generate.segments import offsets_of
from opfuzz._spec import sizes
from opfuzz._spec.model import Choices, Invariance, Spec

# By dim: for each index along it in the other call, that index in the whole case.
Picks = Mapping[str, Tensor]


@dataclass(frozen=True)
class Part:
    case: Case
    picks: Picks
    # Such as "with row 2 alone".
    words: str
    # The call that gives this one its state.
    before: "Part | None" = field(default=None, repr=False)


def parts_of(spec: Spec, case: Case, invariance: Invariance) -> list[Part]:
    """Only calls that the spec allows."""
    make = {"rows": _rows, "pieces": _pieces, "packed": _packed, "pages": _pages}[invariance.kind]
    parts = make(spec, case, invariance, random.Random(case.seed))
    return [p for p in parts if all(in_domain(spec, own.case) for own in (p, p.before) if own)]


def _some(count: int, rng: random.Random) -> list[int]:
    """The last and one other, as the last follows all the rest and the first precedes them."""
    return [count - 1, rng.randrange(count - 1)] if count > 1 else []


def _rows(spec: Spec, case: Case, own: Invariance, rng: random.Random) -> Iterator[Part]:
    for row in _some(case.dims[own.dim], rng):
        picks = {own.dim: torch.tensor([row])}
        yield Part(_picked(spec, case, picks), picks, f"with row {row} alone")


def _pieces(spec: Spec, case: Case, own: Invariance, rng: random.Random) -> Iterator[Part]:
    length = case.dims[own.dim]
    for cut in _some(length - 1, rng) or [0] * (length == 2):
        words = f"with the sequence cut before step {cut + 1}"
        head, tail = ({own.dim: steps} for steps in torch.arange(length).tensor_split([cut + 1]))
        first = Part(_picked(spec, case, head), head, words)
        yield Part(_picked(spec, case, tail), tail, words, before=first)


def _packed(spec: Spec, case: Case, own: Invariance, rng: random.Random) -> Iterator[Part]:
    for index in _some(case.dims[own.dim], rng):
        picks, alone = {own.dim: torch.tensor([index])}, {}
        for name in case.tensors.keys() & own.tensors:
            tensor, values = spec.tensors[name], case.tensors[name].values
            assert tensor.total
            ends = (values if tensor.values == "offsets" else offsets_of(values))[index : index + 2]
            picks[tensor.total.text] = torch.arange(int(ends[0]), int(ends[1]))
            alone[name] = ends - ends[0] if tensor.values == "offsets" else ends.diff()
        if alone:
            yield Part(_picked(spec, case, picks, alone), picks, f"with sequence {index} alone")


def _pages(spec: Spec, case: Case, own: Invariance, rng: random.Random) -> Iterator[Part]:
    count, known = case.dims[own.dim], case.sizes_with(spec.sizing)
    tables = {name: case.tensors[name].values for name in case.tensors.keys() & own.tensors}
    spans = filter(None, (spec.tensors[name].range for name in tables))
    # A page below the range, such as a reserved page 0, keeps its number.
    first = max([0, *(int(sizes.bounds(span, known)[0]) for span in spans)])
    order = torch.tensor([*range(first), *rng.sample(range(first, count), max(count - first, 0))])
    if len(order) != count or torch.equal(order, torch.arange(count)):
        return
    for name, table in tables.items():
        renumbered = order.argsort()[table.long().clamp(0, count - 1)].to(table.dtype)
        tables[name] = renumbered.where((table >= 0) & (table < count), table)
    picks = {own.dim: order}
    yield Part(_picked(spec, case, picks, tables), picks, "with the pages renumbered")


def _picked(spec: Spec, case: Case, picks: Picks, given: Mapping[str, Tensor] = {}) -> Case:
    inputs = dict(case.inputs)
    for name, operand in case.tensors.items():
        tensor, values = spec.tensors[name], operand.values
        for dim, indices in picks.items():
            for axis in tensor.axes(dim):
                # A tensor that is broadcast may lack the axis, or have size 1 there.
                axis -= len(tensor.shape) * (axis >= 0 and None not in tensor.shape)
                if -axis <= values.dim() and values.shape[axis] == case.dims[dim]:
                    values = values.index_select(axis, indices)
        inputs[name] = keeping_values(given.get(name, values), operand.layout, *tensor.support)
    dims = case.dims | {dim: len(indices) for dim, indices in picks.items()}
    part = replace(case, dims=dims, inputs=inputs, upstream={}, earlier=(), between=())
    for name, scalar in spec.scalars.items():
        # A scalar such as `lens.max()` follows the inputs that it is computed from.
        if isinstance(scalar, Choices) and len(scalar.options) == 1:
            options = sizes.scalar_options(scalar, part.sizes_with(spec.sizing))
            assert not isinstance(options, sizes.Interval)
            part = replace(part, inputs=part.inputs | {name: options[0]})
    return part
