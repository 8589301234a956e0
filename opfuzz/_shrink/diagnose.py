"""Says what a shrunk failure depends on, as far as further cases show it."""

import bisect
import random
from collections.abc import Iterator
from dataclasses import replace

from opfuzz._case import Case
from opfuzz._generate.build import build_case
from opfuzz._generate.layouts import allowed_layouts
from opfuzz._generate.recipe import Recipe, make_recipe
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.structure import contiguous, dim_options
from opfuzz._spec.sizes import Empty

_CASES = 24


def diagnose(shrinker: Shrinker) -> Iterator[str]:
    """Sentences that are equal for two failures with the same cause."""
    spec, case = shrinker.spec, shrinker.best
    if case.earlier:
        yield "Passes without the earlier call, so the op keeps state."
        return
    for name in spec.dims:
        options = dim_options(spec, case, name)
        position = bisect.bisect_left(options, case.dims[name])
        if position and _passes_up_to(shrinker, name, options[position - 1]):
            yield f"Passes when {name} <= {options[position - 1]}."
    layouts = {operand.layout for operand in case.operands.values()}
    if layouts - {"contiguous"} and not shrinker.run(contiguous(case)):
        if layouts <= set(allowed_layouts("contiguous")):
            yield "Passes at storage offset 0."
        else:
            yield "Passes when contiguous. If the op needs that, set 'layout' in the spec."
    if all(shrinker.run(_with_ordinary_values(shrinker, seed)) for seed in range(3)):
        yield "Other values of this shape fail too."


def _passes_up_to(shrinker: Shrinker, name: str, limit: int) -> bool:
    spec, case = shrinker.spec, shrinker.best
    caps = {other: max(size, 8) for other, size in case.dims.items()} | {name: limit}
    rng = random.Random(name)
    for _ in range(_CASES):
        try:
            recipe = make_recipe(spec, case.dtype, rng.randrange, caps)
            if dict(recipe.sizes)[name] <= limit and shrinker.run(build_case(spec, recipe)):
                return False
        except Empty:
            continue
    return True


def _with_ordinary_values(shrinker: Shrinker, seed: int) -> Case:
    spec, case = shrinker.spec, shrinker.best
    upstream = next((operand.layout for operand in case.upstream.values()), "contiguous")
    layouts = [*(case.tensors[name].layout for name in spec.tensors), upstream]
    looks = tuple(("ordinary", layout) for layout in layouts)
    recipe = Recipe(case.dtype, tuple(case.sizes.items()), looks, seed, seed)
    return replace(build_case(spec, recipe, alone=True), between=case.between)
