"""Builds a case from a recipe, and tells whether a spec allows a case."""

import contextlib
import hashlib
import math
import random
import zlib
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from opfuzz._core.case import ORDERS, Case, Launch, Operand, UpstreamPlan
from opfuzz._core.fills import LEAST_ELEMENTS
from opfuzz._core.formats import Scalar
from opfuzz._core.layouts import HUGE, huge_layouts, keeping_values, lay_out
from opfuzz._generate import styles
from opfuzz._generate.alignment import row_multiple
from opfuzz._generate.domain import bounds_of
from opfuzz._generate.kinds import KINDS
from opfuzz._generate.large import upstream_fill
from opfuzz._generate.recipe import Recipe, reseeded, with_other_scalars
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec

# NaN shows up in any sum, and a huge number survives a maximum that skips NaN.
POISONS = (0xFF, 0x7B)
# For masked loads, also a huge negative number, which survives a minimum.
_GARBAGE = (*POISONS, 0xFB)
_SMALL_CASE = 2048
_TRIAL_ONE_IN = 4
# In a partial spec every input may hold NaN, which would spoil most results of most cases.
_NONFINITE_ONE_IN = 4


def build_case(spec: Spec, recipe: Recipe, alone: bool = False) -> Case:
    """Unless `alone`, the memory check adds its poison, and sometimes another call of the op."""
    rng = _generator(recipe.data_seed)
    known = dict[str, Any](recipe.sizes)
    looks = dict(zip(spec.tensors, recipe.looks))
    shapes = shapes_of(spec, recipe)
    # Values near the dtype's maximum often leave a case unjudged, so most large cases are capped.
    elements = sum(map(math.prod, shapes.values()))
    is_capped = rng.random() * elements > _SMALL_CASE and rng.random() < 0.9
    operands: dict[str, Operand] = {}
    for name in _in_order(spec):
        tensor = spec.tensors[name]
        if name in spec.sizing:
            operands[name] = keeping_values(known[name].tensor(), looks[name][1], *tensor.support)
        elif name in shapes:
            bounds = bounds_of(tensor, recipe.dtype, known)
            if spec.partial and recipe.data_seed % _NONFINITE_ONE_IN:
                bounds = replace(bounds, also=tuple(filter(math.isfinite, bounds.also)))
            source = TensorInput(name, tensor, bounds, known, operands)
            operands[name] = source.generate(rng, shapes[name], *looks[name], is_capped)
    for name, values in recipe.aimed.inputs if recipe.aimed else ():
        support = spec.tensors[name].support
        operands[name] = keeping_values(values.tensor(), operands[name].layout, *support)
    inputs: dict[str, Operand | Scalar] = {n: operands.get(n) or known.get(n) for n in spec.inputs}
    case = Case(
        dtype=recipe.dtype,
        dims={n: v for n, v in known.items() if n not in spec.inputs and isinstance(v, int)},
        inputs=inputs,
        upstream_plan=UpstreamPlan(*recipe.looks[-1], seed=int(rng.random() * 2**53)),
        seed=recipe.op_seed,
    )
    if alone:
        return case
    case = replace(case, launch=_launch_of(recipe))
    if "memory" not in spec.checks:
        return case
    case = replace(case, poison=POISONS[rng.random() < 0.5], deterministic=rng.random() < 0.2)
    if rng.random() < 0.2:
        other = reseeded(recipe, "between")
        case = replace(case, between=(build_case(spec, other, alone=True),))
    elif spec.scalars and recipe.allows_earlier_call and rng.random() < 0.15:
        # Catches an op that caches by shape alone, and so reuses work done for other scalars.
        with contextlib.suppress(sizes.Empty):
            other = with_other_scalars(spec, reseeded(recipe, "earlier"))
            case = replace(case, earlier=(build_case(spec, other, alone=True),))
    return case


def _launch_of(recipe: Recipe) -> Launch:
    rest, order = divmod(recipe.data_seed, len(ORDERS))
    # Cases with the same turn share their compiled kernels, and a trial needs one more.
    has_trial = zlib.crc32(b"%d" % recipe.turn) % 101 % _TRIAL_ONE_IN == 0
    return Launch({}, recipe.turn, has_trial, ORDERS[order], _GARBAGE[rest % len(_GARBAGE)])


def with_huge_stride(spec: Spec, recipe: Recipe, seed: int) -> Recipe:
    """On one dim of one tensor, since each such tensor takes gigabytes of a GPU."""
    shapes, rng = shapes_of(spec, recipe), random.Random(seed)
    options = [
        (position, layout)
        for position, (name, tensor) in enumerate(spec.tensors.items())
        for layout in huge_layouts(shapes.get(name, ()), tensor.layout)
    ]
    if "gradient" in spec.checks and spec.layout != "contiguous":
        # An output's shape is not known yet.
        options.append((-1, rng.choice(HUGE[: max([1, *map(len, shapes.values())])])))
    looks = list(recipe.looks)
    for position, layout in rng.sample(options, min(len(options), 1)):
        looks[position] = looks[position][0], layout
    return replace(recipe, looks=tuple(looks))


def _in_order(spec: Spec) -> list[str]:
    """Tensors that are near another or sort it come last, with those that are made from them."""
    last: list[str] = []
    for name, tensor in spec.tensors.items():
        custom = tensor.custom_values
        last += [name] * bool(tensor.near or tensor.sorts or (custom and custom.names & {*last}))
    return [name for name in spec.tensors if name not in last] + last


class _Seed(np.random.bit_generator.ISeedSequence):
    """Seeds a generator three times as fast as NumPy's SeedSequence."""

    def __init__(self, *numbers: int) -> None:
        self._text = repr(numbers).encode()

    def generate_state(self, n_words: int, dtype: Any = np.uint32) -> Any:
        size = n_words * np.dtype(dtype).itemsize
        return np.frombuffer(hashlib.shake_128(self._text).digest(size), dtype)


def _generator(*numbers: int) -> np.random.Generator:
    return np.random.Generator(np.random.PCG64(_Seed(*numbers)))  # type: ignore[arg-type]


def shapes_of(spec: Spec, recipe: Recipe) -> dict[str, sizes.Shape]:
    """The input shapes, after broadcasting, and without the optional tensors that are left out."""
    shapes = sizes.input_shapes(spec, dict(recipe.sizes))
    if not recipe.shape_seed:
        return shapes
    rng = random.Random(recipe.shape_seed)
    for name, tensor in spec.tensors.items():
        if tensor.broadcast and rng.random() < 0.5:
            # A kind's structure lies along the last dim, and aligned rows need its size too.
            has_rows = row_multiple(tensor, recipe.dtype) > 1
            free = len(shapes[name]) - bool(tensor.values or tensor.custom_values or has_rows)
            shape = [
                1 if i < free and rng.random() < 0.5 else n for i, n in enumerate(shapes[name])
            ]
            dropped = rng.choice([0, rng.randint(0, max(free, 0))])
            shapes[name] = tuple(shape[dropped:])
        if tensor.optional and rng.random() < 0.3:
            del shapes[name]
    return shapes


def elements_of(spec: Spec, recipe: Recipe) -> int:
    return sum(map(math.prod, shapes_of(spec, recipe).values()))


def repaired(spec: Spec, case: Case) -> Case:
    """After an edit: makes probabilities add up again, CDFs end at 1, sorters sort, and so on."""
    for name in sorted(case.tensors, key=lambda name: bool(spec.tensors[name].sorts)):
        tensor, operand = spec.tensors[name], case.tensors[name]
        if (KINDS[tensor.values].repair or tensor.sorts or tensor.custom_values) and operand.shape:
            case = case.with_operand(name)(TensorInput.of(spec, case, name).repair(operand))
    if not (case.earlier or case.between):
        return case
    earlier, between = (
        tuple(repaired(spec, call) for call in calls) for calls in (case.earlier, case.between)
    )
    return replace(case, earlier=earlier, between=between)


def upstream_for(case: Case, index: int, output: Tensor, support: str, align: int = 1) -> Operand:
    """The upstream gradient of one output: the stored one, fitted to its shape, or a new one."""
    shape = tuple(output.shape)
    if (stored := case.upstream.get(index)) and stored.elements:
        if stored.shape == shape and stored.dtype == output.dtype:
            return stored
        return lay_out(fit(stored.values, shape).to(output.dtype), stored.layout, support, align)
    plan = case.upstream_plan or UpstreamPlan("ordinary", "contiguous", case.seed)
    rng, size = _generator(plan.seed, index), styles.rows_and_columns(shape)
    is_large = size[0] * size[1] >= LEAST_ELEMENTS
    if is_large and (fill := upstream_fill(rng, shape, output.dtype, plan.style)):
        return lay_out(fill, plan.layout, support, align)
    values = torch.from_numpy(styles.upstream(plan.style, rng, size))
    if output.is_complex():
        values = torch.complex(values, torch.from_numpy(styles.upstream(plan.style, rng, size)))
    return lay_out(values.reshape(shape).to(output.dtype), plan.layout, support, align)


def fit(values: Tensor, shape: sizes.Shape) -> Tensor:
    """Cuts or repeats values to fill a shape."""
    if values.dim() != len(shape):
        flat = values.reshape(-1)
        return flat[torch.arange(math.prod(shape)) % len(flat)].reshape(shape)
    for dim, size in enumerate(shape):
        values = values.index_select(dim, torch.arange(size) % values.shape[dim])
    return values


def in_domain(spec: Spec, case: Case) -> bool:
    """Whether the spec allows the case's dims, scalars, shapes, layouts and values."""
    known = case.sizes_with(spec.sizing)
    try:
        for name, dim in spec.dims.items():
            if name not in known or known[name] not in sizes.dim_options(dim, known):
                return False
        for name, scalar in spec.scalars.items():
            options = sizes.scalar_options(scalar, known)
            # NaN does not equal itself, so choices are also compared as text.
            is_listed = isinstance(options, list) and repr(known[name]) in map(repr, options)
            if not is_listed and known[name] not in options:
                return False
        for name, tensor in spec.tensors.items():
            if name not in case.tensors:
                if not tensor.optional:
                    return False
            elif not TensorInput.of(spec, case, name).allows(case.tensors[name]):
                return False
    except sizes.Empty:
        return False
    return all(in_domain(spec, other) for other in case.earlier + case.between)
