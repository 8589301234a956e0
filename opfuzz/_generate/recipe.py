"""A recipe: the few choices from which a whole case follows."""

import bisect
import contextlib
import functools
import itertools
import math
import random
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from opfuzz._core.formats import Scalar
from opfuzz._core.layouts import allowed_layouts
from opfuzz._generate.domain import bounds_of
from opfuzz._generate.styles import STYLES, UPSTREAM_STYLES
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty, Interval

# Chooses among at most 256 options, of which 0 is the simplest.
Choose = Callable[[int], int]

_FINE = 64
_TOP = 1 - 1 / _FINE**2
_BUDGETS = [2**6] * 8 + [2**10] * 18 + [2**12] * 14 + [2**13] * 8 + [2**15] * 11
_BUDGETS += [2**17] * 4 + [2**20]
_PRIMES = (3, 5, 7, 13, 37, 97, 251, 769, 1021, 3001, 10007, 50021)
# Outputs and work grow with products of dims that no input has, as in an outer product.
_WORK_PER_ELEMENT = 32
_RESIZINGS, _USUAL_BUDGET = 20, 2**15


@dataclass(frozen=True)
class Recipe:
    dtype: str
    # Dims and scalars.
    sizes: tuple[tuple[str, Scalar], ...]
    # A style and a layout for each tensor input, and last for the upstream gradients.
    looks: tuple[tuple[str, str], ...]
    data_seed: int
    op_seed: int
    # Whether a call with other scalars may come before it.
    has_history: bool = True
    # Decides which optional tensors are left out, and which dims broadcast. With 0, none.
    form: int = 0


def make_recipe(
    spec: Spec, dtype: str, choose: Choose, caps: Mapping[str, int] | None = None
) -> Recipe:
    """Raises Empty if the chosen dims leave no room for a later one. `caps` limit dims."""
    known = _choose_sizes(spec, choose, caps or {})
    looks = _choose_looks(spec, choose)
    data_seed, op_seed = (int.from_bytes(bytes(choose(256) for _ in range(4))) for _ in range(2))
    form = choose(256) if any(t.optional or t.broadcast for t in spec.tensors.values()) else 0
    return Recipe(dtype, tuple(known.items()), looks, data_seed, op_seed, form=form)


def most_choices(spec: Spec) -> int:
    """An upper bound on how often `make_recipe` chooses."""
    return 3 * (len(spec.dims) + sizes.MAX_FREE_DIMS) + 2 * len(spec.inputs) + 15


def vary(spec: Spec, recipe: Recipe, salt: str, new_looks: bool) -> Recipe:
    """The same sizes with fresh seeds, and perhaps other values and layouts."""
    rng = random.Random(f"{salt} {recipe.data_seed} {recipe.op_seed}")
    looks = _choose_looks(spec, rng.randrange) if new_looks else recipe.looks
    return replace(recipe, looks=looks, data_seed=rng.getrandbits(63), op_seed=rng.getrandbits(31))


def for_same_graph(spec: Spec, recipe: Recipe, salt: str, is_dynamic: bool) -> Recipe:
    """Other values, and other dims as far as a graph with dynamic shapes takes them."""
    varied = vary(spec, recipe, salt, new_looks=True)
    inputs = [(new[0], old[1]) for new, old in zip(varied.looks[:-1], recipe.looks)]
    varied = replace(varied, looks=(*inputs, varied.looks[-1]), has_history=False)
    rng, old = random.Random(varied.data_seed), dict[str, Any](recipe.sizes)

    def pick_dim(name: str, options: Sequence[int]) -> int:
        # torch specialises on sizes of 0 and 1.
        return int(old[name] if old[name] < 2 else _at_share(options, rng.random()))

    for _ in range(_RESIZINGS if is_dynamic else 0):
        with contextlib.suppress(Empty):
            new = sizes.settle(spec, len(sizes.free_sizes(old)), pick_dim, lambda n, _: old[n])
            if _is_like(spec, new, old):
                for tensor in spec.tensors.values():
                    bounds_of(tensor, recipe.dtype, new)
                return replace(varied, sizes=tuple(new.items()))
    return varied


def _is_like(spec: Spec, new: Mapping[str, Any], old: Mapping[str, Any]) -> bool:
    """Whether these sizes are allowed, affordable, and 0 or 1 just where the old ones are."""
    allowed = [new[name] in sizes.dim_options(dim, new) for name, dim in spec.dims.items()]
    allowed += [new[name] in sizes.scalar_options(s, new) for name, s in spec.scalars.items()]
    ones, work = [], []
    for known in (new, old):
        shapes = sizes.input_shapes(spec, known).values()
        ones.append([[min(size, 2) for size in shape] for shape in shapes])
        dims = math.prod(max(size, 1) for name, size in known.items() if name not in spec.scalars)
        work.append(max(*map(math.prod, shapes), dims // _WORK_PER_ELEMENT, 1))
    return all(allowed) and ones[0] == ones[1] and work[0] <= max(work[1], _USUAL_BUDGET)


def with_other_scalars(spec: Spec, recipe: Recipe) -> Recipe:
    """The same dims. Raises Empty if the new scalars leave no room for a later one."""
    rng, old = random.Random(recipe.data_seed), dict[str, Any](recipe.sizes)
    rank = len(sizes.free_sizes(old))
    new = sizes.settle(
        spec, rank, lambda name, _: old[name], lambda _, o: _at_share(o, rng.random())
    )
    if sizes.input_shapes(spec, new) != sizes.input_shapes(spec, old):
        return recipe
    return replace(recipe, sizes=tuple(new.items()))


def _choose_looks(spec: Spec, choose: Choose) -> tuple[tuple[str, str], ...]:
    # One odd input among ordinary ones shows more than all of them odd at once.
    names = list(STYLES)
    mood = choose(8)

    def layout(options: list[str]) -> str:
        return options[max(choose(2 * len(options)) - len(options) + 1, 0) % len(options)]

    looks: list[tuple[str, str]] = []
    for tensor in spec.tensors.values():
        spare = 0 if len(spec.tensors) == 1 else len(names) // 2
        style = names[max(choose(len(names) + spare) - spare, 0)]
        if mood == 0 or (mood == 7 and looks):
            style = looks[0][0] if looks else "ordinary"
        looks.append((style, layout(allowed_layouts(tensor.layout, bool(tensor.mutated)))))
    scratch = "upstream" in spec.checks.get("memory", {})
    style = UPSTREAM_STYLES[choose(len(UPSTREAM_STYLES))]
    return (*looks, (style, layout(allowed_layouts(spec.layout, scratch))))


def _choose_sizes(spec: Spec, choose: Choose, caps: Mapping[str, int]) -> dict[str, Any]:
    rank = (0, 1, 1, 1, 2, 2, 2, 3, 3, 4)[choose(10)] if spec.has_free_dims else 0
    if any(t.values and t.shape == (None,) for t in spec.tensors.values()):
        rank = max(rank, 1)
    dims = [*spec.dims, *map(sizes.free_name, range(rank))]
    shares = {n: (choose(_FINE) + choose(_FINE) / _FINE) / _FINE for n in (*dims, *spec.scalars)}
    copies = {name for name in dims[1:] if choose(8) == 7}
    budget = _BUDGETS[choose(len(_BUDGETS))]
    # One dim is spared by the budget, so that every dim reaches the top of its range.
    spared = dims[choose(len(dims))] if dims else None
    if spared and budget == _BUDGETS[-1]:
        shares |= {name: math.sqrt(math.sqrt(shares[name])) for name in dims}
    if spared in spec.dims and choose(10) == 9:
        shares[spared] = _TOP
    limits = dict(caps)
    while True:
        known, room = _settle(spec, rank, shares, copies, limits)
        elements = [math.prod(shape) for shape in sizes.input_shapes(spec, known).values()]
        work = math.prod(max(known[name], 1) for name in room) // _WORK_PER_ELEMENT
        excess = max(*elements, work, 1) / budget
        too_big = sum(elements) > sizes.MAX_ELEMENTS
        reducible = [n for n in room if (n != spared or too_big) and known[n] > max(room[n], 2)]
        if not too_big and (excess <= 1 or not reducible):
            return known
        reducible = reducible or [name for name in room if known[name] > room[name]]
        if not reducible:
            raise Empty(
                f"{spec.path}: a case is past the limit of {sizes.MAX_ELEMENTS:,} elements."
            )
        largest = max(reducible, key=known.__getitem__)
        limits[largest] = int(known[largest] / min(max(excess, 1.5), 4))


def _settle(
    spec: Spec, rank: int, shares: Mapping[str, float], copies: set[str], limits: Mapping[str, int]
) -> tuple[dict[str, Any], dict[str, int]]:
    """The sizes, and the least that each dim with a choice could have been."""
    room: dict[str, int] = {}
    previous = -1

    def pick_dim(name: str, options: Sequence[int]) -> int:
        nonlocal previous
        if len(options) > 1:
            room[name] = options[0]
        if name in limits:
            options = options[: max(bisect.bisect_right(options, limits[name]), 1)]
        if name not in copies or previous not in options:
            previous = _at_share(options, shares[name])
        return previous

    known = sizes.settle(spec, rank, pick_dim, lambda name, o: _at_share(o, shares[name]))
    return known, room


def _at_share(options: Sequence[Any] | Interval, share: float) -> Any:
    """The option at a quantile. A smaller share gives a simpler option, which helps shrinking."""
    if isinstance(options, Interval):
        return _float_at_share(options, share)
    if not isinstance(options, range):
        return options[int(share * len(options))]
    spans, totals = _spans(options[0], options[-1])
    index = bisect.bisect_right(totals, share * totals[-1]) - 1
    within = (share * totals[-1] - totals[index]) / (totals[index + 1] - totals[index])
    first, last = spans[index]
    return min(first + int(within * (last - first + 1)), last)


@functools.lru_cache(maxsize=4096)
def _spans(low: int, high: int) -> tuple[list[tuple[int, int]], list[float]]:
    """Cuts a range into landmarks and the gaps between them, with running weights."""
    powers = [
        2**p + d for p in range(max(abs(low), abs(high)).bit_length() + 1) for d in (-1, 0, 1)
    ]
    landmarks = {low, high, high - 1, *_PRIMES, *powers, *(-p for p in powers)}
    marks = sorted(mark for mark in landmarks if low <= mark <= high)
    spans, weights = [], []
    for mark, following in itertools.pairwise([*marks, high + 1]):
        spans.append((mark, mark))
        weights.append(1 + len(marks) / 12 if mark in (low, high) else 1.0)
        if following > mark + 1:
            spans.append((mark + 1, following - 1))
            weights.append(1.0 + 2 * (following - mark > 8) + 8 * (following - mark) / (high - low))
    return spans, [0.0, *itertools.accumulate(weights)]


def _float_at_share(interval: Interval, share: float) -> float:
    low, high = max(interval.low, -sys.float_info.max), min(interval.high, sys.float_info.max)
    centre = min(max(0.0, low), high)
    part, within = divmod(share * 10, 1)
    if part < 2:
        return (centre, low, min(max(1.0, low), high), high)[int(share * 20)]
    if part < 6:
        return min(max(low * (1 - within) + high * within, low), high)
    # Log-uniform, so that a range such as 1e-12..1 is not all near its top.
    end = high if high > centre and (part % 2 or low == centre) else low
    if end == centre:
        return centre
    least = abs(centre) or min(abs(end), 1.0) * 1e-6
    size = math.exp(math.log(least) * (1 - within) + math.log(abs(end)) * within)
    return min(max(math.copysign(size, end), low), high)
