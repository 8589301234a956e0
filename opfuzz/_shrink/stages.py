"""The two stages of shrinking: first the recipe, and then the tensors themselves."""

import contextlib
import time
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._generate.build import build_case, elements_of
from opfuzz._generate.draw import Chunk
from opfuzz._generate.ordinary import ordinary_twin
from opfuzz._generate.recipe import Recipe
from opfuzz._shrink import large, structure
from opfuzz._shrink.shrinker import OutOfTime, Shrinker
from opfuzz._shrink.values import simplify_values


def _drop_extremes(shrinker: Shrinker) -> None:
    """A NaN or a huge value that the failure does not need would mislead the reader."""
    shrinker.attempt(ordinary_twin(shrinker.spec, shrinker.best))


def _simplify_values(shrinker: Shrinker) -> None:
    (large.simplify_fills if large.is_large(shrinker) else simplify_values)(shrinker)


_PASSES = (
    large.drop_circumstances,
    large.cut_to_slice,
    large.to_fills,
    structure.simplify_launch,
    _drop_extremes,
    structure.drop_other_calls,
    structure.drop_optional,
    structure.drop_segments,
    structure.cut_dims,
    structure.simplify_layouts,
    structure.simplify_scalars,
    _simplify_values,
)
_MAX_ROUNDS = 6
_MAX_RECIPES = 60
# At or below this many elements, the second stage is faster than the first.
_SMALL_CASE = 64


def shrink_recipe(shrinker: Shrinker, chunk: Chunk, index: int, seconds: float) -> None:
    """Hypothesis looks for a simpler recipe that fails too."""
    shrinker.deadline = time.monotonic() + seconds
    attempts = 0

    def fails(recipe: Recipe) -> bool:
        nonlocal attempts
        if shrinker.best.elements <= _SMALL_CASE:
            raise OutOfTime
        # A failing case is slow to judge, so only recipes of at most half the size are tried.
        if 2 * elements_of(shrinker.spec, recipe) > shrinker.best.elements:
            return False
        attempts += 1
        if attempts > _MAX_RECIPES:
            raise OutOfTime
        case = build_case(shrinker.spec, recipe)
        return shrinker.attempt(replace(case, earlier=(), launch=shrinker.best.launch))

    with contextlib.suppress(OutOfTime):
        large.cut_to_slice(shrinker)
        chunk.shrink(index, fails)


def shrink_case(shrinker: Shrinker, deadline: float) -> bool:
    """Edits the case itself, so the values that matter stay. False if time ran out first."""
    shrinker.deadline = deadline
    try:
        for _ in range(_MAX_ROUNDS):
            before = shrinker.best
            for reduce in _PASSES:
                reduce(shrinker)
            is_slow = large.is_large(shrinker) and shrinker.best.dims == before.dims
            if shrinker.best is before or is_slow:
                break
    except OutOfTime:
        return False
    return True


def shrink_within_graph(shrinker: Shrinker, deadline: float, is_static: bool) -> None:
    """For a compiled op: takes only the steps that should need no recompiling."""

    def graph_of(case: Case) -> object:
        scalars = [value for name, value in case.inputs.items() if name not in case.tensors]
        # Even with dynamic shapes, torch specialises on sizes of 0 and 1.
        return scalars, [
            (operand.layout, [size if is_static else min(size, 2) for size in operand.shape])
            for operand in case.tensors.values()
        ]

    admits, graph = shrinker.admits, graph_of(shrinker.best)
    shrinker.admits = lambda case: graph_of(case) == graph
    shrink_case(shrinker, deadline)
    shrinker.admits = admits
