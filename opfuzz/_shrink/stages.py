"""The two stages of shrinking, which share a time limit."""

import contextlib
import math
import time
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._generate.build import build_case, shapes_of
from opfuzz._generate.draw import Chunk
from opfuzz._generate.ordinary import ordinary_twin
from opfuzz._generate.recipe import Recipe
from opfuzz._shrink import structure
from opfuzz._shrink.shrinker import OutOfTime, Shrinker
from opfuzz._shrink.values import simplify_values


def _drop_extremes(shrinker: Shrinker) -> None:
    """A case that holds values which it does not need would mislead its reader."""
    shrinker.attempt(ordinary_twin(shrinker.spec, shrinker.best))


_PASSES = (
    _drop_extremes,
    structure.drop_history,
    structure.drop_optional,
    structure.cut_dims,
    structure.simplify_layouts,
    structure.simplify_scalars,
    simplify_values,
)
_ROUNDS = 6
_RECIPES = 60
# From so few elements, the second stage is the quicker one.
_SMALL = 64


def shrink_recipe(shrinker: Shrinker, chunk: Chunk, index: int, seconds: float) -> None:
    """Hypothesis looks for a simpler recipe that fails too."""
    shrinker.deadline = time.monotonic() + seconds
    attempts = iter(range(_RECIPES))

    def fails(recipe: Recipe) -> bool:
        if shrinker.best.elements <= _SMALL:
            raise OutOfTime
        shapes = shapes_of(shrinker.spec, recipe).values()
        # A case that fails is slow to judge, so small steps are left to the second stage.
        if 2 * sum(map(math.prod, shapes)) > shrinker.best.elements:
            return False
        if next(attempts, None) is None:
            raise OutOfTime
        return shrinker.attempt(replace(build_case(shrinker.spec, recipe), earlier=()))

    with contextlib.suppress(OutOfTime):
        chunk.shrink(index, fails)


def shrink_case(shrinker: Shrinker, deadline: float) -> bool:
    """Reduces the concrete case, which keeps its values. False if time ran out first."""
    shrinker.deadline = deadline
    try:
        for _ in range(_ROUNDS):
            before = shrinker.best
            for reduce in _PASSES:
                reduce(shrinker)
            if shrinker.best is before:
                break
    except OutOfTime:
        return False
    return True


def shrink_within_graph(shrinker: Shrinker, deadline: float, is_static: bool) -> None:
    """Takes first the steps that should need no compiling."""

    def graph_of(case: Case) -> object:
        scalars = [value for name, value in case.inputs.items() if name not in case.tensors]
        return scalars, [
            (operand.layout, [size if is_static else min(size, 2) for size in operand.shape])
            for operand in case.tensors.values()
        ]

    admits, graph = shrinker.admits, graph_of(shrinker.best)
    shrinker.admits = lambda case: graph_of(case) == graph
    shrink_case(shrinker, deadline)
    shrinker.admits = admits
