"""Chooses the dims and scalars of a recipe."""

import bisect
import functools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np

from opfuzz._core.case import Frozen
from opfuzz._generate.alignment import dim_multiples, nearest_multiple
from opfuzz._generate.quantiles import at_quantile
from opfuzz._generate.styles import STYLES
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

T = TypeVar("T")


class Choose(Protocol):
    """Picks one of at most 100 options, given as a tuple or a range. The first is the simplest."""

    def __call__(self, options: Sequence[T], /) -> T: ...


# A quantile is one of so many steps. The recipe's seed gives the place within that step.
_STEPS = range(100)
_TOP_QUANTILE = 1 - 2**-12
# Limits on a case's elements, each repeated according to how often it is drawn.
_BUDGETS: tuple[int, ...] = (
    (2**6,) * 8 + (2**10,) * 18 + (2**12,) * 14 + (2**13,) * 8 + (2**15,) * 11
)
_BUDGETS += (2**17,) * 4 + (2**20,)
USUAL_BUDGET = 2**15
# Work can grow with the product of all dims, as in a matmul, though no input is that large.
# That product, divided by this, counts as elements too.
WORK_PER_ELEMENT = 32
_RANKS = (0, 1, 1, 1, 2, 2, 2, 3, 3, 4)
# For an op whose launches show no block sizes. A size of many of these gets a larger block.
_USUAL_BLOCKS, _MOST_USUAL_BLOCKS = (16, 32, 64), 8
MOST_BLOCKS = 16
# How far a size at the edge of a block is from a multiple of it.
EDGES = (0, 1, -1)
# How a dim is tied: not at all, to the dim before it, or to the edge of a block.
_Tie = str | int | None
_TIES: tuple[_Tie, ...] = (*[None] * 11, "same", "same", *EDGES)
_TIES_WITH_BLOCKS: tuple[_Tie, ...] = (*_TIES, *EDGES, *EDGES)


@dataclass(frozen=True)
class _Edge:
    """The sizes that are `offset` past a whole number of blocks."""

    block: int
    offset: int
    is_shown: bool

    def size_at(self, options: Sequence[int], quantile: float) -> int | None:
        """None if the options have no such size near this quantile."""
        near, block = options[int(quantile * len(options))], self.block
        while not self.is_shown and near > _MOST_USUAL_BLOCKS * block:
            block *= 2
        counts = math.ceil(near / block), near // block
        sizes = (count * block + self.offset for count in counts if count)
        return next((size for size in sizes if size in options), None)


def choose_sizes(
    spec: Spec,
    dtype: str,
    choose: Choose,
    seed: int,
    caps: Mapping[str, int],
    blocks: tuple[int, ...],
) -> dict[str, Any]:
    """Chooses a quantile for each dim and scalar, then caps dims until the case fits a budget."""
    rank = choose(_RANKS) if spec.has_free_dims else 0
    if any(t.values and t.shape == (None,) for t in spec.tensors.values()):
        # A kind needs a last dim.
        rank = max(rank, 1)
    dims = (*spec.dims, *map(sizes.free_name, range(rank)))
    within = random.Random(seed).random if seed else float
    quantiles = {name: (choose(_STEPS) + within()) / len(_STEPS) for name in (*dims, *spec.scalars)}
    block = choose(blocks or _USUAL_BLOCKS) if dims else 0
    # Kernels often have a path of their own for shapes that are whole blocks in every dim.
    is_whole = bool(dims) and choose(range(8)) == 7
    ties = {n: 0 if is_whole else choose(_TIES_WITH_BLOCKS if blocks else _TIES) for n in dims}
    same_as_previous = {name for name in dims[1:] if ties[name] == "same"}
    edges = {
        name: _Edge(block, tie, is_shown=bool(blocks))
        for name, tie in ties.items()
        if isinstance(tie, int)
    }
    budget = choose(_BUDGETS)
    if spec.partial:
        # A module's parameters and a reference's loops are work that no input shows.
        budget = min(budget, USUAL_BUDGET)
    # One dim is exempt from the budget, so that every dim can reach the top of its range.
    exempt = choose(dims) if dims else None
    if budget == _BUDGETS[-1]:
        # Without a push upwards, few cases would use the largest budget.
        quantiles |= {name: math.sqrt(math.sqrt(quantiles[name])) for name in dims}
    if exempt in spec.dims and choose(range(10)) == 9:
        quantiles[exempt] = _TOP_QUANTILE
        edges.pop(exempt, None)
    caps = dict(caps)
    multiples = dim_multiples(spec, dtype, rank)
    at = functools.partial(
        _sizes_at, spec, rank, quantiles, same_as_previous, edges, caps, multiples
    )
    known = _within_budget(spec, at, caps, budget, exempt)
    if not spec.sizing:
        return known

    def pick_tensor(name: str, known: Mapping[str, Any]) -> Frozen:
        rng = np.random.default_rng([seed, *name.encode()])
        source = TensorInput.among(spec, dtype, known, name)
        shape, style = sizes.shape_of(source.tensor.shape, known), str(rng.choice([*STYLES]))
        return Frozen.of(source.generate(rng, shape, style, "contiguous", True).values)

    # Tensors are filled only now that their dims are capped.
    return _within_budget(spec, functools.partial(at, pick_tensor), caps, budget, exempt)


def _within_budget(
    spec: Spec,
    sizes_at: Callable[[], tuple[dict[str, Any], dict[str, int]]],
    caps: dict[str, int],
    budget: int,
    exempt: str | None,
) -> dict[str, Any]:
    """Lowers `caps`, which `sizes_at` reads, until the case is small enough."""
    while True:
        known, least = sizes_at()
        elements = [math.prod(shape) for shape in sizes.input_shapes(spec, known).values()]
        work = math.prod(max(known[name], 1) for name in least) // WORK_PER_ELEMENT
        excess = max(*elements, work, 1) / budget
        too_big = sum(elements) > sizes.most_elements(spec)
        reducible = [n for n in least if (n != exempt or too_big) and known[n] > max(least[n], 2)]
        if not too_big and (excess <= 1 or not reducible):
            return known
        reducible = reducible or [name for name in least if known[name] > least[name]]
        if not reducible:
            raise Empty(
                f"{spec.path}: a case is past the limit of {sizes.most_elements(spec):,} elements."
            )
        largest = max(reducible, key=known.__getitem__)
        caps[largest] = int(known[largest] / min(max(excess, 1.5), 4))


def _sizes_at(
    spec: Spec,
    rank: int,
    quantiles: Mapping[str, float],
    same_as_previous: set[str],
    edges: Mapping[str, _Edge],
    caps: Mapping[str, int],
    multiples: Mapping[str, int],
    pick_tensor: Callable[[str, Mapping[str, Any]], Frozen] | None = None,
) -> tuple[dict[str, Any], dict[str, int]]:
    """The dims and scalars, and the smallest option of each dim that has several."""
    least: dict[str, int] = {}
    previous = -1

    def pick_dim(name: str, options: Sequence[int]) -> int:
        nonlocal previous
        multiple, capped = multiples.get(name, 1), options
        if len(options) > 1:
            least[name] = nearest_multiple(options[0], multiple, options)
        if name in caps:
            capped = options[: max(bisect.bisect_right(options, caps[name]), 1)]
        if name not in same_as_previous or previous not in capped:
            previous = at_quantile(capped, quantiles[name])
        if name in edges:
            previous = edges[name].size_at(capped, quantiles[name]) or previous
        previous = nearest_multiple(previous, multiple, options)
        return previous

    known = sizes.settle(
        spec, rank, pick_dim, lambda name, o: at_quantile(o, quantiles[name]), pick_tensor
    )
    return known, least
