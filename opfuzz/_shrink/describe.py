"""Says what kind of wrong a failure is, if other cases bear that out."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import torch

from opfuzz._case import Case, torch_dtype
from opfuzz._dtypes import FLOATS
from opfuzz._errors import NoRoom, SpecError, Unsupported
from opfuzz._generate.build import build_case, in_domain
from opfuzz._generate.recipe import Recipe
from opfuzz._results import PASSES_IN
from opfuzz._shrink.resize import settled
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._spec.sizes import input_shapes

_SAMPLES = 3
_MOST_ELEMENTS = 2**18


def describe(shrinker: Shrinker) -> Iterator[str]:
    """A shrunk case is too small to show a pattern, so larger, ordinary ones are tried."""
    spec, case = shrinker.spec, shrinker.best
    larger, largest = (
        settled(spec, case, {name: size * factor + extra for name, size in case.dims.items()})
        for factor, extra in ((2, 3), (3, 6))
    )
    if larger and (seen := _common_patterns(shrinker, larger)):
        general = _common_patterns(shrinker, largest) if largest else []
        sizes = ", ".join(f"{name} = {larger[name]}" for name in spec.dims)
        for pattern in seen:
            if pattern in general:
                yield pattern
            elif sizes:
                yield f"At {sizes}: {pattern[0].lower()}{pattern[1:]}"
    if passing := list(_passing_dtypes(shrinker)):
        yield f"{PASSES_IN} {' and '.join(passing)}."


def _common_patterns(shrinker: Shrinker, sizes: Mapping[str, Any]) -> list[str]:
    spec, case = shrinker.spec, shrinker.best
    if (
        sum(torch.Size(shape).numel() for shape in input_shapes(spec, sizes).values())
        > _MOST_ELEMENTS
    ):
        return []
    upstream = next((operand.layout for operand in case.upstream.values()), "contiguous")
    layouts = [getattr(case.inputs[name], "layout", "contiguous") for name in spec.tensors]
    layouts.append(upstream)
    looks = tuple(("ordinary", layout) for layout in layouts)
    common: list[str] | None = None
    for seed in range(_SAMPLES):
        recipe = Recipe(case.dtype, tuple(sizes.items()), looks, seed, seed)
        failed = shrinker.run(build_case(spec, recipe, alone=True))
        common = [p for p in failed[1].patterns if common is None or p in common] if failed else []
        if not common:
            break
    return common or []


def _passing_dtypes(shrinker: Shrinker) -> Iterator[str]:
    spec, case = shrinker.spec, shrinker.best
    if case.dtype not in FLOATS or case.earlier or case.between:
        return
    for dtype in (dtype for dtype in spec.dtypes if dtype != case.dtype and dtype in FLOATS):
        other = _cast(shrinker, dtype)
        with contextlib.suppress(SpecError, Unsupported, NoRoom):
            if other and in_domain(spec, other) and not shrinker.run(other):
                yield dtype


def _cast(shrinker: Shrinker, dtype: str) -> Case | None:
    """None if the values do not survive, as passing would then show nothing."""
    case = replace(shrinker.best, dtype=dtype)
    if not shrinker.finding.may_need_backward:
        case = replace(case, upstream={})
    for key, operand in case.operands.items():
        tensor = shrinker.spec.tensors.get(str(key))
        if operand.values.is_floating_point() and not (tensor and tensor.dtype):
            values = operand.values.to(torch_dtype(dtype))
            if not torch.allclose(
                values.double(), operand.values.double(), 1e-6, 0, equal_nan=True
            ):
                return None
            case = case.with_operand(key)(replace(operand, values=values))
    return case
