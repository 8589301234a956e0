"""Shrinking passes for all but the values: other calls, dims, layouts and scalars."""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from opfuzz._core.case import ORDERS, TRIAL, Case, Launch, UpstreamPlan
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate.recipe import support_of
from opfuzz._generate.segments import offsets_of
from opfuzz._shrink.resize import dim_options, merged_free_dims, resized
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.values import rounder_numbers, towards
from opfuzz._spec import sizes
from opfuzz._spec.keys import SEGMENT_KINDS
from opfuzz._spec.model import Spec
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


def drop_segments(shrinker: Shrinker) -> None:
    """Removes whole sequences, each with its tokens in every packed tensor."""
    spec = shrinker.spec
    packings = {n: t for n, t in spec.tensors.items() if t.values in SEGMENT_KINDS}
    counted_by = {name: t.shape[-1].names for name, t in packings.items() if t.shape[-1]}
    for dim in spec.dims:
        names = [name for name, dims in counted_by.items() if dims == {dim}]
        for index in reversed(range(shrinker.best.dims[dim] if names else 0)):
            shrinker.attempt(_without_segment(spec, shrinker.best, names, dim, index))


def _without_segment(
    spec: Spec, case: Case, names: Sequence[str], dim: str, index: int
) -> Case | None:
    cuts = {dim: (1, index)}
    for name in case.tensors.keys() & names:
        tensor, values = spec.tensors[name], case.tensors[name].values
        offsets = (values if tensor.values == "offsets" else offsets_of(values)).flatten().tolist()
        if tensor.total and tensor.total.text in spec.dims and index + 1 < len(offsets):
            cuts[tensor.total.text] = offsets[index + 1] - offsets[index], offsets[index]
    smaller: Case | None = case
    for name, (count, start) in reversed(cuts.items()):
        smaller = smaller and resized(spec, smaller, {name: smaller.dims[name] - count}, start)
    return smaller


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
    any(map(cut_to, shrinker.same_edges(size())))
    block = 2 ** size().bit_length() // 2
    while block:
        starts = range(block, size() - block, block)
        inner = starts if len(starts) <= 16 else (*starts[:3], *starts[-6:])
        if block > size() or not cut_to(size() - block, inner):
            block //= 2


def simplify_launch(shrinker: Shrinker) -> None:
    def attempt(**changes: Any) -> None:
        shrinker.attempt(replace(shrinker.best, launch=replace(shrinker.best.launch, **changes)))

    if shrinker.finding.is_about_grid:
        attempt(is_dry=True)
    if not shrinker.best.launch.configs:
        # A crash leaves no word of whether the op has any Triton kernel.
        shrinker.attempt(replace(shrinker.best, launch=Launch(is_dry=shrinker.best.launch.is_dry)))
    attempt(has_trial=False)
    # The fault may be that of the trial's config by itself.
    configs = shrinker.best.launch.configs
    if tried := {k.removesuffix(TRIAL): text for k, text in configs.items() if k.endswith(TRIAL)}:
        attempt(has_trial=False, configs=configs | tried)
    for order in ORDERS[: ORDERS.index(shrinker.best.launch.order)][::-1]:
        attempt(order=order)


def simplify_layouts(shrinker: Shrinker) -> None:
    spec, case = shrinker.spec, shrinker.best
    keys: list[str | int] = [*case.tensors, *case.upstream]
    plan = UpstreamPlan("ordinary", "contiguous", case.seed)
    shrinker.attempt(replace(laid_out(spec, case, keys, "contiguous"), upstream_plan=plan))
    for key in keys:
        layouts = allowed_layouts(support_of(spec, key)[0])
        own = getattr(shrinker.best.operands.get(key), "layout", "contiguous")
        simpler = layouts[: layouts.index(own) if own in layouts else 1]
        # A broadcast layout would change the values.
        shrinker.attempt_any(
            laid_out(spec, shrinker.best, [key], layout)
            for layout in simpler
            if "broadcast" not in layout
        )


def laid_out(
    spec: Spec, case: Case, keys: Iterable[str | int], layout: str, support: str | None = None
) -> Case:
    """`support` stands in for the spec's own `layout` key."""
    for key in keys:
        own, align = support_of(spec, key)
        given = case.operands[key]
        operand = lay_out(given.fill or given.values, layout, support or own, align)
        case = case.with_operand(key)(operand)
    return case


def simplify_scalars(shrinker: Shrinker) -> None:
    spec = shrinker.spec

    def set_to_any(name: str, values: Iterable[object]) -> bool:
        return shrinker.attempt_any(resized(spec, shrinker.best, {name: v}) for v in values)

    for name, scalar in spec.scalars.items():
        options = sizes.scalar_options(scalar, shrinker.best.sizes_with(spec.sizing))
        value = shrinker.best.sizes[name]
        if isinstance(options, Interval):
            set_to_any(name, (number for number in rounder_numbers(value) if number in options))
        elif isinstance(options, range):
            centre = min(max(0, options[0]), options[-1])
            while set_to_any(name, towards(centre, shrinker.best.sizes[name])):
                pass
        else:
            # Compared as text, since NaN does not equal itself, and True equals 1.
            position = list(map(repr, options)).index(repr(value))
            set_to_any(name, options[:position])
