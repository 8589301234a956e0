"""Picks and orders cases so that they cover pairs of features, such as a tail with a stride.

Only unusual features count. So the cases that have many of them come first.
"""

import heapq
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from opfuzz._generate.recipe import Recipe
from opfuzz._spec.model import Choices, Spec

# A size has a tail for each of these blocks that it exceeds and is no multiple of.
_BLOCKS = (2, 8, 32, 128, 512, 2048, 8192)


class Pairs:
    """The pairs that are covered so far. A set of features is a bit mask."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._bits: dict[Hashable, int] = defaultdict(lambda: 1 << len(self._bits))
        # By feature, those that it has met.
        self._met: dict[int, int] = defaultdict(int)

    def features(self, recipe: Recipe) -> list[int]:
        return [self._bits[feature] for feature in _features(self._spec, recipe)]

    def gain(self, features: Sequence[int]) -> int:
        mask = sum(features)
        return sum((mask & ~self._met[feature]).bit_count() for feature in features)

    def cover(self, features: Sequence[int]) -> None:
        mask = sum(features)
        for feature in features:
            self._met[feature] |= mask


def best_fills(spec: Spec, groups: Sequence[Sequence[Recipe]], count: int) -> list[tuple[int, int]]:
    """The groups in order of the pairs that they add, each with its `count` best recipes.

    A recipe is given as the position of its group, and its own position there.
    """
    pairs = Pairs(spec)
    features = [[pairs.features(recipe) for recipe in group] for group in groups]
    # A gain only falls, so one that was worked out earlier is an upper bound.
    queue = sorted((-max(map(pairs.gain, own)), group) for group, own in enumerate(features))
    picked = []
    while queue:
        group = heapq.heappop(queue)[1]
        own = features[group]
        entry = -max(map(pairs.gain, own)), group
        if queue and entry > queue[0]:
            heapq.heappush(queue, entry)
            continue
        left = list(range(len(own)))
        for _ in range(count):
            fill = max(left, key=lambda fill: pairs.gain(own[fill]))
            left.remove(fill)
            pairs.cover(own[fill])
            picked.append((group, fill))
    return picked


def _features(spec: Spec, recipe: Recipe) -> Iterator[Hashable]:
    for name, value in recipe.sizes:
        if isinstance(spec.scalars.get(name), Choices):
            yield name, repr(value)
        elif name not in spec.inputs and isinstance(value, int):
            yield from ((name, block) for block in _BLOCKS if value > block and value % block)
            if value <= 1 or not value % 16:
                yield name, "least" if value <= 1 else "whole blocks"
    if recipe.aim:
        yield "aimed"
    for position, (style, layout) in enumerate(recipe.looks):
        if style != "ordinary":
            yield position, style
        if layout != "contiguous":
            yield from ((position, layout), (position, "not contiguous"))
