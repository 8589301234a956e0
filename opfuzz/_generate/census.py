"""Counts the sizes, layouts and styles of values that a search has judged."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from opfuzz._core.coverage import Census
from opfuzz._core.layouts import allowed_layouts, lay_out
from opfuzz._generate.recipe import Recipe
from opfuzz._generate.styles import STYLES
from opfuzz._spec import sizes
from opfuzz._spec.model import Choices, Spec


def count_case(
    census: Census, spec: Spec, recipe: Recipe, layouts: Mapping[str, str], is_judged: bool
) -> None:
    """Also enters all that the spec allows, with a count of 0, so that gaps in coverage show."""

    def count(aspect: str, name: str, label: str, possible: Iterable[str] = ()) -> None:
        counts = census.setdefault((aspect, name), Counter())
        for other in possible:
            counts.setdefault(other, 0)
        counts[label] += is_judged

    known = dict[str, Any](recipe.sizes)
    for name, dim in spec.dims.items():
        options = sizes.dim_options(dim, known)
        if isinstance(options, range):
            count("sizes", name, _bucket(known[name]), _buckets(options[0], options[-1]))
        elif len(options) > 1:
            count("sizes", name, str(known[name]), map(str, options))
        else:
            count("sizes", name, _bucket(known[name]))
    for size in sizes.free_sizes(known):
        count("sizes", "...", _bucket(size))
    for name, scalar in spec.scalars.items():
        if isinstance(scalar, Choices) and len(scalar.options) > 1:
            choices = sizes.scalar_options(scalar, known)
            assert not isinstance(choices, sizes.Interval)
            # Choices that depend on dims differ from case to case, so they are not counted.
            if not any(getattr(option, "names", ()) for option in scalar.options):
                count("values", name, repr(known[name]), map(repr, choices))
    for (name, tensor), (style, _) in zip(spec.tensors.items(), recipe.looks):
        rank = len(sizes.shape_of(tensor.shape, known))
        possible = _layouts(tensor.layout, bool(tensor.mutated), rank) + ["None"] * tensor.optional
        count("layouts", name, layouts.get(name, "None"), possible)
        if name in layouts and not tensor.sorts:
            count("values", f"{name} ({tensor.values})" if tensor.values else name, style, STYLES)


@functools.cache
def _layouts(support: str, is_written: bool, rank: int) -> list[str]:
    """The allowed layouts, without those that are the same as contiguous at this rank."""
    like = torch.empty([2] * rank)
    return [
        n for n in allowed_layouts(support, is_written) if lay_out(like, n, support).layout == n
    ]


def _bucket(size: int) -> str:
    """The sizes from one power of two to the next, such as `33..64`."""
    top = 1 << max(size - 1, 0).bit_length()
    return str(size) if size <= 2 else f"{top // 2 + 1}..{top}"


@functools.lru_cache(maxsize=1024)
def _buckets(low: int, high: int) -> list[str]:
    powers = (2**power for power in range(high.bit_length()))
    return [_bucket(size) for size in (low, *powers, high) if low <= size <= high]
