"""Gives some cases the dims of the spec's `example`, for which the op was written."""

import contextlib
import math
import random
from collections.abc import Iterable
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._generate.build import elements_of
from opfuzz._generate.dims import USUAL_BUDGET, WORK_PER_ELEMENT
from opfuzz._generate.recipe import Recipe, make_recipe
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# Of so many cases, the first has all of the example's dims, and the third has some of them.
_PERIOD = 4
_KEPT_SHARE = 0.7
# A large example gets fewer cases, but at least one in so many.
_LONGEST_PERIOD = 48
_DENSE = ("contiguous", "aligned offset")


def near_example(spec: Spec, recipe: Recipe, position: int) -> Recipe:
    """`position` is the case's place in the run. Most recipes are returned as they are."""
    assert spec.example is not None
    if position % 2:
        return recipe
    rng, is_whole = random.Random(recipe.data_seed), not position % _PERIOD
    kept = {n: size for n, size in spec.example.items() if is_whole or rng.random() < _KEPT_SHARE}
    dims = dict(spec.dims)
    for name, size in kept.items():
        allowed = dims[name].within
        dims[name] = replace(dims[name], within=(size,) * (allowed is None or size in allowed))
    # A size may be outside its range, or leave another dim no option.
    with contextlib.suppress(Empty):
        made = make_recipe(replace(spec, dims=dims), recipe.dtype, rng.choice)
        looks = [(style, "contiguous") for style, _ in made.looks] if is_whole else made.looks
        made = replace(recipe, sizes=made.sizes, looks=tuple(looks), shape_seed=made.shape_seed)
        sizes = [size for name, size in made.sizes if name in spec.dims]
        period = period_of(elements_of(spec, made), sizes)  # type: ignore[arg-type]
        # Its other dims were drawn without regard to these, so a mix may be far too large.
        is_affordable = is_whole or (kept and period < _LONGEST_PERIOD)
        if is_affordable and position % period < _PERIOD:
            return made
    return recipe


def period_of(elements: int, dims: Iterable[int]) -> int:
    """One case in so many may be of this size."""
    work = max(elements, math.prod(dims) // WORK_PER_ELEMENT)
    return min(_PERIOD * (work // USUAL_BUDGET + 1), _LONGEST_PERIOD)


def has_example_dims(spec: Spec, case: Case) -> bool:
    example = spec.example
    return example is not None and all(case.dims.get(n) == size for n, size in example.items())


def is_example(spec: Spec, case: Case) -> bool:
    """Whether it has the example's dims, and inputs as a new tensor would have them."""
    return has_example_dims(spec, case) and all(own in _DENSE for own in case.layouts.values())
