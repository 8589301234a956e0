"""A recipe: the few choices from which a whole case follows."""

import bisect
import contextlib
import functools
import itertools
import math
import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from opfuzz._core.case import Frozen
from opfuzz._core.formats import FLOAT64, Scalar
from opfuzz._core.layouts import allowed_layouts
from opfuzz._generate.alignment import dim_multiples, nearest_multiple
from opfuzz._generate.domain import all_bounds
from opfuzz._generate.styles import STYLES, UPSTREAM_STYLES
from opfuzz._generate.tensor_input import TensorInput
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty, Interval

# Given a number of options, at most 256, returns the index of one. Index 0 is the simplest.
Choose = Callable[[int], int]

# A quantile is made from two choices among this many steps: a coarse one and a fine one.
_STEPS = 64
_TOP_QUANTILE = 1 - 1 / _STEPS**2
# Limits on a case's elements, each repeated according to how often it is drawn.
_BUDGETS = [2**6] * 8 + [2**10] * 18 + [2**12] * 14 + [2**13] * 8 + [2**15] * 11
_BUDGETS += [2**17] * 4 + [2**20]
USUAL_BUDGET = 2**15
# Work can grow with the product of all dims, as in a matmul, though no input is that large.
# That product, divided by this, counts as elements too.
WORK_PER_ELEMENT = 32
_PRIMES = (3, 5, 7, 13, 37, 97, 251, 769, 1021, 3001, 10007, 50021)
_RESIZE_TRIES = 20


@dataclass(frozen=True)
class Recipe:
    dtype: str
    # Dims and scalars, and the tensors that they or a shape depend on.
    sizes: tuple[tuple[str, "Scalar | Frozen"], ...]
    # A (style, layout) pair for each tensor input, and a last one for the upstream gradients.
    looks: tuple[tuple[str, str], ...]
    data_seed: int
    op_seed: int
    # Whether a call with other scalars may come before the case.
    allows_earlier_call: bool = True
    # Decides which optional tensors are left out, and which dims broadcast. With 0, none.
    shape_seed: int = 0
    # Its place in the run, which picks the autotune configs.
    turn: int = 0


def make_recipe(
    spec: Spec, dtype: str, choose: Choose, caps: Mapping[str, int] | None = None
) -> Recipe:
    """`caps` are upper limits on dims. Raises Empty if one choice leaves a later one no option."""
    known = _choose_sizes(spec, dtype, choose, caps or {})
    looks = _choose_looks(spec, choose)
    data_seed, op_seed = (int.from_bytes(bytes(choose(256) for _ in range(4))) for _ in range(2))
    shapes_vary = any(t.optional or t.broadcast for t in spec.tensors.values())
    shape_seed = choose(256) if shapes_vary else 0
    return Recipe(dtype, tuple(known.items()), looks, data_seed, op_seed, shape_seed=shape_seed)


def max_choices(spec: Spec) -> int:
    """An upper bound on how often `make_recipe` chooses."""
    return (
        3 * (len(spec.dims) + sizes.MAX_FREE_DIMS)
        + 2 * len(spec.inputs)
        + 15
        + 3 * bool(spec.sizing)
    )


def support_of(spec: Spec, key: str | int) -> tuple[str, int]:
    """The `layout` and `align` of one of `Case.operands`."""
    if isinstance(key, int):
        return spec.support
    return spec.tensors[key].support if key in spec.tensors else ("contiguous", 1)


def layouts_of(spec: Spec, key: str | int) -> list[str]:
    """The layouts allowed for one of `Case.operands`. A module's parameters get none."""
    if isinstance(key, int):
        return allowed_layouts(spec.layout, "upstream" in spec.checks.get("memory", {}))
    tensor = spec.tensors.get(key)
    return allowed_layouts(tensor.layout, bool(tensor.mutated)) if tensor else []


def vary(spec: Spec, recipe: Recipe, salt: str, new_looks: bool) -> Recipe:
    """The same sizes with new seeds and, if `new_looks`, new styles and layouts."""
    rng = random.Random(f"{salt} {recipe.data_seed} {recipe.op_seed}")
    looks = _choose_looks(spec, rng.randrange) if new_looks else recipe.looks
    return replace(recipe, looks=looks, data_seed=rng.getrandbits(63), op_seed=rng.getrandbits(31))


def for_same_graph(spec: Spec, recipe: Recipe, salt: str, graphs: str) -> Recipe:
    """A variation that needs no recompiling: new values, and new dims unless shapes are static."""
    varied = vary(spec, recipe, salt, new_looks=True)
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
            return int(_at_quantile(options, rng.random()))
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


def with_other_scalars(spec: Spec, recipe: Recipe) -> Recipe:
    """Keeps the dims and shapes. Raises Empty if one new scalar leaves a later one no option."""
    rng, old = random.Random(recipe.data_seed), dict[str, Any](recipe.sizes)
    rank = len(sizes.free_sizes(old))
    new = sizes.settle(
        spec,
        rank,
        lambda name, _: old[name],
        lambda _, o: _at_quantile(o, rng.random()),
        lambda name, _: old[name],
    )
    if sizes.input_shapes(spec, new) != sizes.input_shapes(spec, old):
        return recipe
    for name in spec.sizing:
        if not TensorInput.among(spec, recipe.dtype, new, name).holds(old[name].tensor()):
            return recipe
    return replace(recipe, sizes=tuple(new.items()))


def _choose_looks(spec: Spec, choose: Choose) -> tuple[tuple[str, str], ...]:
    def layout(key: str | int) -> str:
        # About half of the choices give the first layout, which is contiguous.
        options = layouts_of(spec, key)
        return options[max(choose(2 * len(options)) - len(options) + 1, 0) % len(options)]

    styles, mode = list(STYLES), choose(8)
    # One unusual input among ordinary ones shows more than if all are unusual at once.
    bias = 0 if len(spec.tensors) == 1 else len(styles) // 2
    looks: list[tuple[str, str]] = []
    for name in spec.tensors:
        style = styles[max(choose(len(styles) + bias) - bias, 0)]
        if mode == 0:
            style = "ordinary"
        elif mode == 7 and looks:
            # All inputs share the style of the first.
            style = looks[0][0]
        looks.append((style, layout(name)))
    return (*looks, (UPSTREAM_STYLES[choose(len(UPSTREAM_STYLES))], layout(0)))


def _choose_sizes(
    spec: Spec, dtype: str, choose: Choose, caps: Mapping[str, int]
) -> dict[str, Any]:
    """Chooses a quantile for each dim and scalar, then caps dims until the case fits a budget."""
    rank = (0, 1, 1, 1, 2, 2, 2, 3, 3, 4)[choose(10)] if spec.has_free_dims else 0
    if any(t.values and t.shape == (None,) for t in spec.tensors.values()):
        # A kind needs a last dim.
        rank = max(rank, 1)
    dims = [*spec.dims, *map(sizes.free_name, range(rank))]
    quantiles = {
        name: (choose(_STEPS) + choose(_STEPS) / _STEPS) / _STEPS for name in (*dims, *spec.scalars)
    }
    same_as_previous = {name for name in dims[1:] if choose(8) == 7}
    budget = _BUDGETS[choose(len(_BUDGETS))]
    # One dim is exempt from the budget, so that every dim can reach the top of its range.
    exempt = dims[choose(len(dims))] if dims else None
    if budget == _BUDGETS[-1]:
        # Without a push upwards, few cases would use the largest budget.
        quantiles |= {name: math.sqrt(math.sqrt(quantiles[name])) for name in dims}
    if exempt in spec.dims and choose(10) == 9:
        quantiles[exempt] = _TOP_QUANTILE
    caps = dict(caps)
    multiples = dim_multiples(spec, dtype, rank)
    at = functools.partial(_sizes_at, spec, rank, quantiles, same_as_previous, caps, multiples)
    known = _within_budget(spec, at, caps, budget, exempt)
    if not spec.sizing:
        return known
    # Tensors are filled only now that their dims are capped.
    seed = [choose(256) for _ in range(3)]

    def pick_tensor(name: str, known: Mapping[str, Any]) -> Frozen:
        rng = np.random.default_rng([*seed, *name.encode()])
        source = TensorInput.among(spec, dtype, known, name)
        shape, style = sizes.shape_of(source.tensor.shape, known), str(rng.choice([*STYLES]))
        return Frozen.of(source.generate(rng, shape, style, "contiguous", True).values)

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
        too_big = sum(elements) > sizes.MAX_ELEMENTS
        reducible = [n for n in least if (n != exempt or too_big) and known[n] > max(least[n], 2)]
        if not too_big and (excess <= 1 or not reducible):
            return known
        reducible = reducible or [name for name in least if known[name] > least[name]]
        if not reducible:
            raise Empty(
                f"{spec.path}: a case is past the limit of {sizes.MAX_ELEMENTS:,} elements."
            )
        largest = max(reducible, key=known.__getitem__)
        caps[largest] = int(known[largest] / min(max(excess, 1.5), 4))


def _sizes_at(
    spec: Spec,
    rank: int,
    quantiles: Mapping[str, float],
    same_as_previous: set[str],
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
            previous = _at_quantile(capped, quantiles[name])
        previous = nearest_multiple(previous, multiple, options)
        return previous

    known = sizes.settle(
        spec, rank, pick_dim, lambda name, o: _at_quantile(o, quantiles[name]), pick_tensor
    )
    return known, least


def _at_quantile(options: Sequence[Any] | Interval, quantile: float) -> Any:
    """A smaller quantile gives a simpler option, so that shrinking a choice shrinks the case."""
    if isinstance(options, Interval):
        return _float_at_quantile(options, quantile)
    if not isinstance(options, range):
        return options[int(quantile * len(options))]
    spans, totals = _spans(options[0], options[-1])
    index = bisect.bisect_right(totals, quantile * totals[-1]) - 1
    within = (quantile * totals[-1] - totals[index]) / (totals[index + 1] - totals[index])
    first, last = spans[index]
    return min(first + int(within * (last - first + 1)), last)


@functools.lru_cache(maxsize=4096)
def _spans(low: int, high: int) -> tuple[list[tuple[int, int]], list[float]]:
    """Splits a range into spans, and returns those with their cumulative weights.

    Each size at which kernels tend to break is a span of its own, so that it is drawn often:
    the ends of the range, primes, and powers of two with their neighbours.
    """
    powers = [
        2**p + d for p in range(max(abs(low), abs(high)).bit_length() + 1) for d in (-1, 0, 1)
    ]
    special = {low, high, high - 1, *_PRIMES, *powers, *(-p for p in powers)}
    marks = sorted(mark for mark in special if low <= mark <= high)
    spans, weights = [], []
    for mark, following in itertools.pairwise([*marks, high + 1]):
        spans.append((mark, mark))
        weights.append(1 + len(marks) / 12 if mark in (low, high) else 1.0)
        if following > mark + 1:
            spans.append((mark + 1, following - 1))
            weights.append(1.0 + 2 * (following - mark > 8) + 8 * (following - mark) / (high - low))
    return spans, [0.0, *itertools.accumulate(weights)]


def _float_at_quantile(interval: Interval, quantile: float) -> float:
    """The first fifth gives 0, 1 and the ends. Two fifths are uniform, and two log-uniform."""
    low, high = max(interval.low, FLOAT64.min), min(interval.high, FLOAT64.max)
    centre = min(max(0.0, low), high)
    tenth, within = divmod(quantile * 10, 1)
    if tenth < 2:
        return (centre, low, min(max(1.0, low), high), high)[int(quantile * 20)]
    if tenth < 6:
        return min(max(low * (1 - within) + high * within, low), high)
    # Log-uniform, so that a range such as 1e-12..1 is not all near its top.
    end = high if high > centre and (tenth % 2 or low == centre) else low
    if end == centre:
        return centre
    least = abs(centre) or min(abs(end), 1.0) * 1e-6
    size = math.exp(math.log(least) * (1 - within) + math.log(abs(end)) * within)
    return min(max(math.copysign(size, end), low), high)
