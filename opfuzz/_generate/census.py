"""Counts the sizes, layouts and styles of values that a search has judged."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

from opfuzz._core.coverage import CONDITIONS, Census
from opfuzz._generate.dims import EDGES
from opfuzz._generate.recipe import Recipe, distinct_layouts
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
        possible = [*distinct_layouts(tensor, known), *["None"] * tensor.optional]
        count("layouts", name, layouts.get(name, "None"), possible)
        if name in layouts and not tensor.sorts:
            count("values", f"{name} ({tensor.values})" if tensor.values else name, style, STYLES)


def count_conditions(
    census: Census, spec: Spec, recipe: Recipe, blocks: Iterable[int], is_judged: bool
) -> None:
    """The conditions that the search aims at. Those that this case does not meet get a 0."""
    conditions = dict(recipe.aimed.conditions) if recipe.aimed else {}
    known = dict[str, Any](recipe.sizes)
    dims = [size for name, size in known.items() if name not in spec.inputs]
    for block, edge in itertools.product(blocks, EDGES):
        label = f"{block}n{edge:+}" if edge else f"{block}n"
        conditions["size", label] = any(size > 1 and size % block == edge % block for size in dims)
    for (kind, label), is_met in conditions.items():
        census.setdefault((CONDITIONS, kind), Counter())[label] += is_met and is_judged


def _bucket(size: int) -> str:
    """The sizes from one power of two to the next, such as `33..64`."""
    top = 1 << max(size - 1, 0).bit_length()
    return str(size) if size <= 2 else f"{top // 2 + 1}..{top}"


@functools.lru_cache(maxsize=1024)
def _buckets(low: int, high: int) -> list[str]:
    powers = (2**power for power in range(high.bit_length()))
    return [_bucket(size) for size in (low, *powers, high) if low <= size <= high]
