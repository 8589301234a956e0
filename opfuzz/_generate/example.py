"""Gives some cases the dims of the spec's `example`, for which the op was written."""

import contextlib
import random
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._generate.build import elements_of
from opfuzz._generate.dims import USUAL_BUDGET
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
        if not spec.example or position % period_of(elements_of(spec, made)) < _PERIOD:
            return made if kept or is_whole else recipe
    return recipe


def period_of(elements: int) -> int:
    """One case in so many has the dims of an example of this size."""
    return min(_PERIOD * (elements // USUAL_BUDGET + 1), _LONGEST_PERIOD)


def has_example_dims(spec: Spec, case: Case) -> bool:
    example = spec.example
    return example is not None and all(case.dims.get(n) == size for n, size in example.items())


def is_example(spec: Spec, case: Case) -> bool:
    """Whether it has the example's dims, and inputs as a new tensor would have them."""
    return has_example_dims(spec, case) and all(own in _DENSE for own in case.layouts.values())
