"""Recipes to cases, and the test of whether a case lies in its spec's domain."""

import contextlib
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from opfuzz._case import Case, Operand, UpstreamPlan
from opfuzz._generate import styles
from opfuzz._generate.domain import bounds_of
from opfuzz._generate.fill import fill, rows_and_columns
from opfuzz._generate.kinds import is_member
from opfuzz._generate.layouts import allowed_layouts, lay_out
from opfuzz._generate.recipe import Recipe, vary, with_other_scalars
from opfuzz._spec import sizes
from opfuzz._spec.model import Scalar, Spec

# NaN shows up in any sum, and a huge number survives a maximum that skips NaN.
POISONS = (0xFF, 0x7B)
_SMALL_CASE = 2048


def build_case(spec: Spec, recipe: Recipe, alone: bool = False) -> Case:
    rng = np.random.default_rng(recipe.data_seed)
    known = dict(recipe.sizes)
    looks = dict(zip(spec.tensors, recipe.looks))
    shapes = sizes.input_shapes(spec, known)
    # Values near the dtype's maximum often leave a case unjudged, so few large cases get them.
    is_tame = (
        rng.random() * sum(math.prod(s) for s in shapes.values()) > _SMALL_CASE
        and rng.random() < 0.9
    )
    operands: dict[str, Operand] = {}
    for name, tensor in sorted(spec.tensors.items(), key=lambda item: item[1].near is not None):
        style, layout = looks[name]
        bounds = bounds_of(tensor, recipe.dtype, known)
        if tensor.values and (bounds.dtype.is_complex or bounds.dtype == torch.bool):
            raise tensor.place.error(f"'values: {tensor.values}' needs a real dtype.")
        near = operands[tensor.near].values if tensor.near else None
        values = fill(rng, shapes[name], bounds, style, tensor.values, near, is_tame)
        operands[name] = lay_out(values, layout, tensor.layout)
        if tensor.values and not is_member(operands[name].values, tensor.values, bounds):
            # Broadcasting can mask a whole row.
            operands[name] = lay_out(values, "contiguous")
            if not is_member(values, tensor.values, bounds):
                raise tensor.place.error(f"'values: {tensor.values}' cannot be met in this range.")
    inputs: dict[str, Operand | Scalar] = {n: operands.get(n) or known[n] for n in spec.inputs}
    case = Case(
        dtype=recipe.dtype,
        dims={n: v for n, v in known.items() if n not in spec.inputs and isinstance(v, int)},
        inputs=inputs,
        upstream_plan=UpstreamPlan(*recipe.looks[-1], seed=int(rng.integers(2**63))),
        seed=recipe.op_seed,
    )
    if alone or "memory" not in spec.checks:
        return case
    case = replace(case, poison=POISONS[rng.integers(2)], deterministic=rng.random() < 0.2)
    if rng.random() < 0.2:
        other = vary(spec, recipe, "between", new_looks=False)
        case = replace(case, between=(build_case(spec, other, alone=True),))
    elif spec.scalars and rng.random() < 0.15:
        # A plan that is cached by shape may have been made for other flags.
        with contextlib.suppress(sizes.Empty):
            other = with_other_scalars(spec, vary(spec, recipe, "earlier", new_looks=False))
            case = replace(case, earlier=(build_case(spec, other, alone=True),))
    return case


def upstream_for(case: Case, index: int, output: Tensor, support: str) -> Operand:
    """The upstream gradient of one output: the case's own, fitted if need be, or a new one."""
    shape = tuple(output.shape)
    if (stored := case.upstream.get(index)) and stored.values.numel():
        if stored.shape == shape and stored.values.dtype == output.dtype:
            return stored
        return lay_out(fit(stored.values, shape).to(output.dtype), stored.layout, support)
    plan = case.upstream_plan or UpstreamPlan("ordinary", "contiguous", case.seed)
    rng, size = np.random.default_rng([plan.seed, index]), rows_and_columns(shape)
    values = torch.from_numpy(styles.upstream(plan.style, rng, size))
    if output.is_complex():
        values = torch.complex(values, torch.from_numpy(styles.upstream(plan.style, rng, size)))
    return lay_out(values.reshape(shape).to(output.dtype), plan.layout, support)


def fit(values: Tensor, shape: sizes.Shape) -> Tensor:
    """Cuts or repeats values to fill a shape."""
    if values.dim() != len(shape):
        flat = values.reshape(-1)
        return flat[torch.arange(int(np.prod(shape))) % len(flat)].reshape(shape)
    for dim, size in enumerate(shape):
        values = values.index_select(dim, torch.arange(size) % values.shape[dim])
    return values


def in_domain(spec: Spec, case: Case) -> bool:
    known = case.sizes
    try:
        for name, dim in spec.dims.items():
            if name not in known or known[name] not in sizes.dim_options(dim, known):
                return False
        for name, scalar in spec.scalars.items():
            options = sizes.scalar_options(scalar, known)
            is_nan_choice = isinstance(options, list) and repr(known[name]) in map(repr, options)
            if not is_nan_choice and known[name] not in options:
                return False
        for name, operand in case.tensors.items():
            tensor = spec.tensors[name]
            bounds = bounds_of(tensor, case.dtype, known)
            fits = operand.shape == sizes.shape_of(tensor.shape, known)
            if (
                not fits
                or operand.values.dtype != bounds.dtype
                or (tensor.values and not operand.shape)
            ):
                return False
            if operand.layout not in allowed_layouts(tensor.layout, bool(tensor.mutated)):
                return False
            if not is_member(operand.values, tensor.values, bounds):
                return False
    except sizes.Empty:
        return False
    return all(in_domain(spec, other) for other in case.earlier + case.between)
