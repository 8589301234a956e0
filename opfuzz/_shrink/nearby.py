"""Further cases around a shrunk one, on which a hint is tried before it is printed."""

import bisect
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from opfuzz._core.case import Case
from opfuzz._generate.build import build_case
from opfuzz._generate.recipe import Recipe
from opfuzz._shrink.resize import settled
from opfuzz._spec import sizes
from opfuzz._spec.model import Choices, Spec

# Dims and scalars.
Sizes = dict[str, Any]

_FEW_OPTIONS = 8
_ELEMENTS, _GROWTH = 2**15, 8
# As in an outer product, work may grow with dims that no one input has together.
_WORK_PER_ELEMENT = 32


def ordinary_case(spec: Spec, like: Case, known: Sizes, seed: int) -> Case | None:
    """With these sizes and fresh values, and otherwise alike. None if the spec has no such case."""
    layouts = [getattr(like.inputs[name], "layout", "contiguous") for name in spec.tensors]
    layouts.append(next((operand.layout for operand in like.upstream.values()), "contiguous"))
    looks = tuple(("ordinary", layout) for layout in layouts)
    recipe = Recipe(like.dtype, tuple(known.items()), looks, seed, seed)
    try:
        case = build_case(spec, recipe, alone=True)
    except sizes.Empty:
        return None
    absent = {name: like.inputs[name] for name in spec.tensors if name not in like.tensors}
    between = (ordinary_case(spec, call, known, seed + 1) for call in like.between)
    return replace(
        case,
        inputs=case.inputs | absent,
        poison=like.poison,
        deterministic=like.deterministic,
        between=tuple(filter(None, between)),
    )


def enlarged(spec: Spec, case: Case, factor: int) -> Sizes | None:
    """A shrunk case is too small to show a pattern, or the gaps of a layout."""
    wanted = {name: factor * (size + 3) - 3 for name, size in case.dims.items()}
    known = settled(spec, case, wanted)
    return known if known and _work(spec, known) <= _GROWTH * _ELEMENTS else None


def variations(spec: Spec, case: Case, base: Sizes, kept: str | None = None) -> Iterator[Sizes]:
    """Each dim and scalar but `kept` in turn takes other values, and then all dims their tops."""
    choices = {name: _choices(spec, base, name) for name in base if name != kept}
    changes = [{name: value} for name, values in choices.items() for value in values]
    dims = [name for name in choices if name in spec.dims]
    # The very top is often a power of two, which hides a tail.
    changes += [{name: _options(spec, base, name)[-n:][0] for name in dims} for n in (1, 2)]
    seen = [base]
    for change in changes:
        known = affordable(spec, case, base | change, change.keys() if len(change) == 1 else ())
        if known and known not in seen:
            seen.append(known)
            yield known


def affordable(spec: Spec, case: Case, wanted: Sizes, spared: Collection[str] = ()) -> Sizes | None:
    """Halves the largest dims until the case is quick to judge. `spared` ones stay as they are."""
    budget = max(_ELEMENTS, _GROWTH * case.elements)
    while (known := settled(spec, case, wanted)) and _work(spec, known) > budget:
        reducible = [name for name in case.dims if name not in spared and wanted[name] > 1]
        if not reducible:
            # Every search has cases with one dim at its top.
            break
        largest = max(reducible, key=wanted.__getitem__)
        wanted = wanted | {largest: wanted[largest] // 2}
    return known


def spelt(spec: Spec, known: Sizes, without: str | None = None) -> list[str]:
    """As `N = 3`, for each dim and scalar that the spec leaves a choice of."""
    parts = [
        f"{name} = {known[name]!r}"
        for name, domain in (spec.dims | spec.scalars).items()
        if name != without and not (isinstance(domain, Choices) and len(domain.options) == 1)
    ]
    return parts + [f"... = {list(sizes.free_sizes(known))}"] * spec.has_free_dims


def _options(spec: Spec, known: Sizes, name: str) -> Sequence[Any]:
    if name in spec.dims:
        return sizes.dim_options(spec.dims[name], known)
    if name not in spec.scalars:
        return sizes.FREE_SIZES[: 2 * known[name] + 1]
    options = sizes.scalar_options(spec.scalars[name], known)
    if isinstance(options, sizes.Interval):
        ends = options.low, options.high
        return [value for value in (*ends, sum(ends) / 2) if math.isfinite(value)]
    return options


def _choices(spec: Spec, known: Sizes, name: str) -> Sequence[Any]:
    options = _options(spec, known, name)
    if len(options) <= _FEW_OPTIONS or not isinstance(options, range):
        return options
    # One step up is enough to show that it is a product of dims which counts.
    after = bisect.bisect(options, known[name])
    return [*options[after : after + 1], options[0], options[-1]]


def _work(spec: Spec, known: Sizes) -> int:
    elements = sum(map(math.prod, sizes.input_shapes(spec, known).values()))
    return max(elements, math.prod(known[name] for name in spec.dims) // _WORK_PER_ELEMENT)
