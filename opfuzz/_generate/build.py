"""Recipes to cases, and the test of whether a case lies in its spec's domain."""

import contextlib
import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from opfuzz._case import Case, Operand, UpstreamPlan
from opfuzz._generate import styles
from opfuzz._generate.domain import Bounds, bounds_of
from opfuzz._generate.fill import fill, rows_and_columns
from opfuzz._generate.kinds import KINDS, as_rows, is_member, is_sorter, sorter_of
from opfuzz._generate.layouts import allowed_layouts, lay_out
from opfuzz._generate.recipe import Recipe, vary, with_other_scalars
from opfuzz._spec import sizes
from opfuzz._spec.model import Scalar, Spec, TensorSpec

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
    for name, tensor in sorted(spec.tensors.items(), key=lambda t: bool(t[1].near or t[1].sorts)):
        style, layout = looks[name]
        bounds = bounds_of(tensor, recipe.dtype, known)
        _check_dtype(tensor, bounds.dtype)
        if tensor.sorts:
            source = operands[tensor.sorts].values
            if source.shape != shapes[name] or not source.dim():
                raise tensor.place.error(
                    f"this needs the shape of {tensor.sorts}, with a last dim."
                )
            values = sorter_of(rng, source).to(bounds.dtype)
        else:
            near = operands[tensor.near].values if tensor.near else None
            values = fill(rng, shapes[name], bounds, style, tensor.values, near, is_tame)
        operands[name] = lay_out(values, layout, tensor.layout)
        if (tensor.values or tensor.sorts) and not _fits(tensor, bounds, operands[name], operands):
            # Broadcasting can mask a whole row.
            operands[name] = lay_out(values, "contiguous")
            if not _fits(tensor, bounds, operands[name], operands):
                key = f"values: {tensor.values}" if tensor.values else f"sorts: {tensor.sorts}"
                raise tensor.place.error(f"'{key}' cannot be met in this range and dtype.")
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
    elif spec.scalars and recipe.has_history and rng.random() < 0.15:
        # A plan that is cached by shape may have been made for other flags.
        with contextlib.suppress(sizes.Empty):
            other = with_other_scalars(spec, vary(spec, recipe, "earlier", new_looks=False))
            case = replace(case, earlier=(build_case(spec, other, alone=True),))
    return case


def _check_dtype(tensor: TensorSpec, dtype: torch.dtype) -> None:
    if KINDS[tensor.values].needs_floats and not dtype.is_floating_point:
        raise tensor.place.error(f"'values: {tensor.values}' needs a floating dtype.")
    if tensor.values and (dtype.is_complex or (dtype == torch.bool and tensor.values != "mask")):
        raise tensor.place.error(f"'values: {tensor.values}' needs a real dtype.")


def _fits(tensor: TensorSpec, bounds: Bounds, own: Operand, others: Mapping[str, Operand]) -> bool:
    if tensor.sorts:
        return is_sorter(own.values, others[tensor.sorts].values)
    return is_member(own.values, tensor.values, bounds)


def restored(spec: Spec, case: Case) -> Case:
    """An edited case, with probabilities that add up, CDFs that end at 1 and sorters that sort."""
    for name, tensor in sorted(spec.tensors.items(), key=lambda t: bool(t[1].sorts)):
        operand, restore = case.tensors[name], KINDS[tensor.values].restore
        if not (restore or tensor.sorts) or not operand.shape:
            continue
        if _fits(tensor, bounds_of(tensor, case.dtype, case.sizes), operand, case.tensors):
            continue
        if restore:
            values = restore(as_rows(operand.values)).view(operand.shape)
        else:
            values = case.tensors[str(tensor.sorts)].values.argsort(dim=-1, stable=True)
        operand = lay_out(values.to(operand.values.dtype), operand.layout, tensor.layout)
        case = case.with_operand(name)(operand)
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
            if not _fits(tensor, bounds, operand, case.tensors):
                return False
    except sizes.Empty:
        return False
    return all(in_domain(spec, other) for other in case.earlier + case.between)
