"""Further cases around a shrunk one, on which a hint is tested before it is printed."""

import bisect
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any

from opfuzz._core.case import Case
from opfuzz._generate.build import build_case
from opfuzz._generate.dims import USUAL_BUDGET, WORK_PER_ELEMENT
from opfuzz._generate.recipe import Recipe
from opfuzz._shrink.resize import nearest_sizes
from opfuzz._spec import sizes
from opfuzz._spec.model import Choices, Spec

# Dims and scalars.
Sizes = dict[str, Any]

# A range with up to this many values is tried in full.
_FEW_OPTIONS = 8
# How many times larger than the shrunk case, or than the usual budget, a further case may be.
_GROWTH = 8


def ordinary_case(spec: Spec, like: Case, known: Sizes, seed: int) -> Case | None:
    """As `like`, but with these sizes and ordinary values. None if the spec has no such case."""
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
        launch=like.launch,
        deterministic=like.deterministic,
        between=tuple(filter(None, between)),
    )


def enlarged(spec: Spec, case: Case, factor: int) -> Sizes | None:
    """Larger dims, as a shrunk case is too small to show a pattern, or a layout's gaps."""
    wanted = {name: factor * (size + 3) - 3 for name, size in case.dims.items()}
    known = nearest_sizes(spec, case, wanted)
    return known if known and _work(spec, known) <= _GROWTH * USUAL_BUDGET else None


def variations(spec: Spec, case: Case, base: Sizes, kept: str | None = None) -> Iterator[Sizes]:
    """Varies one dim or scalar at a time, and then sets all dims to their maximum.

    The dim `kept` stays as it is.
    """
    varied = [name for name in base if name != kept and name not in spec.sizing]
    to_try = {name: _values_to_try(spec, base, name) for name in varied}
    changes = [{name: value} for name, values in to_try.items() for value in values]
    dims = [name for name in to_try if name in spec.dims]
    # The maximum is often a power of two, which leaves no partial block, so try one less too.
    changes += [{name: _options(spec, base, name)[-n:][0] for name in dims} for n in (1, 2)]
    seen = [base]
    for change in changes:
        exempt = change.keys() if len(change) == 1 else ()
        known = affordable(spec, case, base | change, exempt)
        if known and known not in seen:
            seen.append(known)
            yield known


def affordable(spec: Spec, case: Case, wanted: Sizes, exempt: Collection[str] = ()) -> Sizes | None:
    """Halves the largest dims until the case is quick to judge. `exempt` ones are not halved."""
    budget = max(USUAL_BUDGET, _GROWTH * case.elements)
    while (known := nearest_sizes(spec, case, wanted)) and _work(spec, known) > budget:
        reducible = [name for name in case.dims if name not in exempt and wanted[name] > 1]
        if not reducible:
            # The search runs cases with one dim at its maximum too, so this is affordable.
            break
        largest = max(reducible, key=wanted.__getitem__)
        wanted = wanted | {largest: wanted[largest] // 2}
    return known


def sizes_text(spec: Spec, known: Sizes, without: str | None = None) -> list[str]:
    """Texts such as `N = 3`, for each dim and scalar that the spec does not fix."""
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


def _values_to_try(spec: Spec, known: Sizes, name: str) -> Sequence[Any]:
    options = _options(spec, known, name)
    if len(options) <= _FEW_OPTIONS or not isinstance(options, range):
        return options
    # The next size up shows whether the failure depends on a product of dims.
    after = bisect.bisect(options, known[name])
    return [*options[after : after + 1], options[0], options[-1]]


def _work(spec: Spec, known: Sizes) -> int:
    elements = sum(map(math.prod, sizes.input_shapes(spec, known).values()))
    return max(elements, math.prod(known[name] for name in spec.dims) // WORK_PER_ELEMENT)
