"""Varies a recipe in ways that need no new compilation."""

import contextlib
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from opfuzz._generate.dims import USUAL_BUDGET, WORK_PER_ELEMENT
from opfuzz._generate.domain import all_bounds
from opfuzz._generate.quantiles import at_quantile
from opfuzz._generate.recipe import Recipe
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

_RESIZE_TRIES = 20


def for_same_graph(spec: Spec, recipe: Recipe, varied: Recipe, graphs: str) -> Recipe:
    """`varied` in the layouts of `recipe`, and with new dims unless shapes are static."""
    looks = [(style, layout) for (style, _), (_, layout) in zip(varied.looks, recipe.looks)]
    # torch.compile makes an upstream gradient contiguous, so its layout is free.
    looks[-1] = looks[-1] if graphs == "triton" else varied.looks[-1]
    varied = replace(varied, looks=tuple(looks), allows_earlier_call=graphs == "triton")
    rng, old = random.Random(varied.data_seed), dict[str, Any](recipe.sizes)

    def pick_dim(name: str, options: Sequence[int]) -> int:
        size: int = old[name]
        if size < 2:
            # Both compilers specialise on 1.
            return size
        if graphs != "triton":
            return int(at_quantile(options, rng.random()))
        # Triton specialises on multiples of 16, and a block is often the next power of two.
        top = 1 << (size - 1).bit_length()
        other = rng.choice(range(top - (top - size) % 16, top // 2, -16))
        return other if other in options else size

    for _ in range(_RESIZE_TRIES if graphs != "static" and not spec.sizing else 0):
        with contextlib.suppress(Empty):
            new = sizes.settle(spec, len(sizes.free_sizes(old)), pick_dim, lambda n, _: old[n])
            if _fits_same_graph(spec, new, old):
                all_bounds(spec, recipe.dtype, new)
                return replace(varied, sizes=tuple(new.items()))
    return varied


def _fits_same_graph(spec: Spec, new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether these sizes are allowed, not too large, and 0 or 1 just where the old ones are."""
    allowed = [new[name] in sizes.dim_options(dim, new) for name, dim in spec.dims.items()]
    allowed += [new[name] in sizes.scalar_options(s, new) for name, s in spec.scalars.items()]
    ones, work = [], []
    for known in (new, old):
        shapes = sizes.input_shapes(spec, known).values()
        ones.append([[min(size, 2) for size in shape] for shape in shapes])
        dims = math.prod(max(size, 1) for name, size in known.items() if name not in spec.scalars)
        work.append(max(*map(math.prod, shapes), dims // WORK_PER_ELEMENT, 1))
    return all(allowed) and ones[0] == ones[1] and work[0] <= max(work[1], USUAL_BUDGET)
