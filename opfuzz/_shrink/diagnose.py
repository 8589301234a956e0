"""Says what a shrunk failure depends on, as far as further cases show it."""

import bisect
import random
from collections.abc import Iterator
from dataclasses import replace

from opfuzz._generate.build import build_case
from opfuzz._generate.layouts import allowed_layouts
from opfuzz._generate.recipe import make_recipe
from opfuzz._results import PASSES_WHEN
from opfuzz._shrink.resize import resized
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.structure import contiguous, dim_options
from opfuzz._spec.sizes import Empty

_CASES = 24
# Very many faults need two or three elements, so such a bound says nothing about the cause.
_TELLING_SIZE = 3


def diagnose(shrinker: Shrinker) -> Iterator[str]:
    """Sentences that are equal for two failures with the same cause."""
    spec, case = shrinker.spec, shrinker.best
    if case.earlier:
        yield "Passes without the earlier call, so the op keeps state."
        return
    for name in spec.dims:
        options = dim_options(spec, case, name)
        position = bisect.bisect_left(options, case.dims[name])
        limit = options[position - 1] if position else 0
        if limit >= _TELLING_SIZE and _passes_up_to(shrinker, name, limit):
            yield f"{PASSES_WHEN} {name} <= {limit}."
    odd = {key: o.layout for key, o in case.operands.items() if o.layout != "contiguous"}
    if odd and not shrinker.run(contiguous(case)):
        names = dict.fromkeys(k if isinstance(k, str) else "the upstream gradient" for k in odd)
        if set(odd.values()) <= set(allowed_layouts("contiguous")):
            yield f"Passes with {' and '.join(names)} at storage offset 0."
        else:
            hint = "If the op needs that, set 'layout' in the spec."
            yield f"Passes with {' and '.join(names)} contiguous. {hint}"


def _passes_up_to(shrinker: Shrinker, name: str, limit: int) -> bool:
    spec, case = shrinker.spec, shrinker.best
    caps = {other: max(size, 8) for other, size in case.dims.items()} | {name: limit}
    rng = random.Random(name)
    at_limit = resized(spec, case, {name: limit})
    for index in range(_CASES):
        try:
            recipe = make_recipe(spec, case.dtype, rng.randrange, caps)
            if at_limit and index % 2:
                recipe = replace(recipe, sizes=tuple(at_limit.sizes.items()))
            other = build_case(spec, recipe)
            if other.dims[name] <= limit and shrinker.run(other):
                return False
        except Empty:
            continue
    return True
