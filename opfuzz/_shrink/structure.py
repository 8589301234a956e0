"""Shrinking passes for all but the values: other calls, dims, layouts and scalars."""

import bisect
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from opfuzz._core.case import Case, Operand, UpstreamPlan
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._shrink.resize import dim_options, merged_free_dims, resized
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.values import rounder_numbers
from opfuzz._spec import sizes
from opfuzz._spec.sizes import Interval

# The sizes at which failures most often begin: the smallest, and each 2^n and 2^n + 1.
_LIKELY_SIZES = [0, 1, 2, 3, *(2**power + extra for power in range(2, 27) for extra in (0, 1))]


def drop_other_calls(shrinker: Shrinker) -> None:
    shrinker.attempt(replace(shrinker.best, between=()))
    shrinker.attempt(replace(shrinker.best, deterministic=False))
    block = len(shrinker.best.earlier)
    while block:
        earlier = shrinker.best.earlier
        rests = (earlier[:i] + earlier[i + block :] for i in range(0, len(earlier), block))
        if not shrinker.attempt_any(replace(shrinker.best, earlier=rest) for rest in rests):
            block //= 2


def drop_optional(shrinker: Shrinker) -> None:
    for name in shrinker.best.tensors:
        if shrinker.spec.tensors[name].optional:
            shrinker.attempt(replace(shrinker.best, inputs=shrinker.best.inputs | {name: None}))


def cut_dims(shrinker: Shrinker) -> None:
    for name in sorted(shrinker.best.dims, key=lambda name: -shrinker.best.dims[name]):
        _cut(shrinker, [name])
    # Some failures need two dims to be equal.
    dims = shrinker.best.dims
    for size in set(dims.values()):
        if len(equal := [name for name in dims if dims[name] == size]) > 1:
            _cut(shrinker, equal)
    for index in reversed(range(len(sizes.free_sizes(dims)))):
        shrinker.attempt(merged_free_dims(shrinker.spec, shrinker.best, index))
    shrinker.attempt(merged_free_dims(shrinker.spec, shrinker.best, 0))


def _cut(shrinker: Shrinker, names: Sequence[str]) -> None:
    """Reduces these dims together: to a likely size, then by ever smaller blocks."""
    options = dim_options(shrinker.spec, shrinker.best, names[0])

    def size() -> int:
        return shrinker.best.dims[names[0]]

    def cut_to(limit: int, inner_starts: Sequence[int] = ()) -> bool:
        target = options[max(bisect.bisect(options, limit) - 1, 0)]
        wanted = dict.fromkeys(names, target)
        # Tries to remove the tail, then the head, then a block in between.
        return target < size() and shrinker.attempt_any(
            resized(shrinker.spec, shrinker.best, wanted, start)
            for start in (None, 0, *inner_starts)
        )

    for likely in _LIKELY_SIZES:
        if likely >= size() or cut_to(likely):
            break
    block = 2 ** size().bit_length() // 2
    while block:
        starts = range(block, size() - block, block)
        inner = starts if len(starts) <= 16 else (*starts[:3], *starts[-6:])
        if block > size() or not cut_to(size() - block, inner):
            block //= 2


def simplify_layouts(shrinker: Shrinker) -> None:
    spec = shrinker.spec
    shrinker.attempt(_contiguous(shrinker.best))

    def simplify(key: str | int, operand: Operand, support: str) -> None:
        layouts = allowed_layouts(support)
        simpler = layouts[: layouts.index(operand.layout)] if operand.layout in layouts else []
        # A broadcast layout would change the values.
        shrinker.attempt_any(
            shrinker.best.with_operand(key)(lay_out(operand.values, layout, support))
            for layout in simpler
            if "broadcast" not in layout
        )

    for name, operand in shrinker.best.tensors.items():
        simplify(name, operand, spec.tensors[name].layout)
    for index, operand in shrinker.best.upstream.items():
        simplify(index, operand, spec.layout)


def _contiguous(case: Case) -> Case:
    return replace(
        case,
        inputs=case.inputs | {n: lay_out(o.values, "contiguous") for n, o in case.tensors.items()},
        upstream={i: lay_out(o.values, "contiguous") for i, o in case.upstream.items()},
        upstream_plan=UpstreamPlan("ordinary", "contiguous", case.seed),
    )


def simplify_scalars(shrinker: Shrinker) -> None:
    spec = shrinker.spec

    def set_to_any(name: str, values: Iterable[object]) -> bool:
        return shrinker.attempt_any(resized(spec, shrinker.best, {name: v}) for v in values)

    for name, scalar in spec.scalars.items():
        options = sizes.scalar_options(scalar, shrinker.best.sizes)
        value = shrinker.best.sizes[name]
        if isinstance(options, Interval):
            set_to_any(name, (number for number in rounder_numbers(value) if number in options))
        elif isinstance(options, range):
            centre = min(max(0, options[0]), options[-1])
            while set_to_any(name, _towards(centre, shrinker.best.sizes[name])):
                pass
        else:
            # Compared as text, since NaN does not equal itself, and True equals 1.
            position = list(map(repr, options)).index(repr(value))
            set_to_any(name, options[:position])


def _towards(centre: int, value: int) -> Iterator[int]:
    """`centre`, and then each time half of the way back to `value`."""
    step = value - centre
    while step:
        yield value - step
        step = step // 2 if step > 0 else -(-step // 2)
