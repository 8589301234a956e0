"""Cases that are as long as the spec allows along a few dims, where grids reach their limits."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import replace

from opfuzz._core.case import Case, Launch
from opfuzz._shrink import nearby
from opfuzz._shrink.resize import nearest_sizes
from opfuzz._spec import sizes
from opfuzz._spec.model import Spec

# An axis of a grid is seldom the product of more dims.
_MOST_DIMS = 3
_CASE_ELEMENTS, _ALL_ELEMENTS = 2**23, 2**25


def widest_cases(spec: Spec, like: Case, limit: int) -> Iterator[Case]:
    """The smallest first, and only those whose long dims have a product past `limit`."""
    counts = range(1, _MOST_DIMS + 1)
    groups = [group for count in counts for group in itertools.combinations(like.dims, count)]
    found = [known for group in groups if (known := _widest(spec, like, group, limit))]
    distinct = {tuple(known[name] for name in like.dims): known for known in found}
    spent = 0
    for known in sorted(distinct.values(), key=lambda known: _elements(spec, known)):
        if (spent := spent + _elements(spec, known)) > _ALL_ELEMENTS:
            return
        if case := nearby.ordinary_case(spec, like, known, like.seed):
            yield replace(case, between=(), launch=Launch(is_dry=True))


def _widest(spec: Spec, like: Case, long: tuple[str, ...], limit: int) -> nearby.Sizes | None:
    wanted = dict.fromkeys(like.dims, 1) | dict.fromkeys(long, _CASE_ELEMENTS)
    while True:
        known = nearest_sizes(spec, like, wanted)
        largest = max(long, key=(known or wanted).__getitem__)
        size = min(wanted[largest], (known or wanted)[largest])
        if math.prod(min(wanted[name], (known or wanted)[name]) for name in long) <= limit:
            return None
        if known and _elements(spec, known) <= _CASE_ELEMENTS:
            return known
        wanted[largest] = size // 2


def _elements(spec: Spec, known: nearby.Sizes) -> int:
    return sum(map(math.prod, sizes.input_shapes(spec, known).values()))
