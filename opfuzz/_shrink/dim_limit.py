"""Tests the hint "Passes when N <= limit", where the limit is just below the shrunk case's N."""

import bisect
import contextlib
import random
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

from opfuzz._core import causes
from opfuzz._core.case import Case
from opfuzz._generate.build import build_case, in_domain, repaired
from opfuzz._generate.recipe import Recipe, make_recipe
from opfuzz._shrink import nearby
from opfuzz._shrink.resize import dim_options, nearest_sizes, resized
from opfuzz._shrink.retest import FAILING, Retest, RetestResult
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# Very many faults need two or three elements, so a smaller limit says nothing about the cause.
_MIN_LIMIT = 3
# How many sizes of the dim are tried: for a slow op, at the most, and at each end of the range.
_MIN_SIZES, _MAX_SIZES, _AT_EACH_END = 24, 128, 8
# How many random recipes are tried. Their other dims may reach this size, or twice the case's.
_RECIPES, _USUAL_SIZE = 12, 64
# An unjudged case is tried with up to this many seeds.
_SEEDS = 3
# One such outcome below the limit rules out the hint.
_REFUTING = frozenset({RetestResult.FAILS_ALIKE, RetestResult.UNJUDGED})
_JUDGED = frozenset(RetestResult) - {RetestResult.UNJUDGED}


def dim_limit(shrinker: Shrinker, retest: Retest, name: str) -> str | None:
    """The strongest sentence about this dim that further cases confirm."""
    spec, case = shrinker.spec, shrinker.best
    options = dim_options(spec, case, name)
    below = options[: bisect.bisect_left(options, case.dims[name])]
    if not below or (limit := below[-1]) < _MIN_LIMIT:
        return None
    if not (base := nearest_sizes(spec, case, {name: limit})):
        return None
    trials = _BelowLimit(shrinker, retest, name, base)
    outcomes = _until(trials.with_same_sizes(below), _REFUTING)
    if outcomes & _REFUTING or outcomes <= FAILING:
        return None
    if RetestResult.FAILS_OTHERWISE in outcomes:
        is_needed = _REFUTING.isdisjoint(trials.with_other_sizes())
        return causes.needs(name, limit) if is_needed else None
    if (_REFUTING | FAILING).isdisjoint(trials.with_other_sizes()):
        return causes.passes_when(name, limit)
    others = nearby.sizes_text(spec, base, without=name)
    return causes.passes_when(name, limit, others) if others else None


class _BelowLimit:
    """Runs cases in which the dim `name` is at most its size in `base`, and yields outcomes."""

    def __init__(self, shrinker: Shrinker, retest: Retest, name: str, base: nearby.Sizes) -> None:
        self._shrinker, self._spec, self._case = shrinker, shrinker.spec, shrinker.best
        self._retest, self._name, self._base, self._limit = retest, name, base, base[name]
        self._rng = random.Random(name)
        self._recipes = list(_recipes(self._spec, self._case, name, self._limit, self._rng))

    def with_same_sizes(self, options: Sequence[int]) -> Iterator[RetestResult]:
        """The other dims and the scalars stay those of the shrunk case."""
        spec, case = self._spec, self._case
        for start in (None, 0):
            cut = resized(spec, case, self._base, start)
            if cut and in_domain(spec, cut := repaired(spec, cut)):
                yield from self._failures_of([cut])
        # These sizes get a third of the time left, or a slow op would end with no hint at all.
        stop_time = (self._shrinker.deadline + 2 * time.monotonic()) / 3
        edges = [n for n in self._shrinker.same_edges(case.dims[self._name]) if n in options]
        for count, size in enumerate(edges + _sizes_to_try(options, self._rng)):
            if count >= _MIN_SIZES and time.monotonic() > stop_time:
                break
            yield from self._ordinary(nearest_sizes(spec, case, self._base | {self._name: size}))
        # `with_other_sizes` runs these recipes too. Running them here shows whether a failure
        # there comes from their sizes, or from their styles and layouts.
        sizes = tuple(self._base.items())
        yield from self._failures_of(_built(spec, [replace(r, sizes=sizes) for r in self._recipes]))

    def with_other_sizes(self) -> Iterator[RetestResult]:
        """The other dims and the scalars vary."""
        spec, case, name = self._spec, self._case, self._name
        if any(larger.dims[name] <= self._limit for larger, _ in self._shrinker.trail):
            yield RetestResult.FAILS_ALIKE
        for known in nearby.variations(spec, case, self._base, kept=name):
            yield from self._ordinary(known)
        for recipe in self._recipes:
            # With the dim at its limit, a fault that depends on a product of dims is likeliest.
            wanted = self._base | dict(recipe.sizes) | {name: self._limit}
            yield from self._ordinary(nearby.affordable(spec, case, wanted))
        yield from self._failures_of(_built(spec, self._recipes))

    def _ordinary(self, known: nearby.Sizes | None) -> Iterator[RetestResult]:
        if not known or known[self._name] > self._limit:
            return
        cases = (nearby.ordinary_case(self._spec, self._case, known, n) for n in range(_SEEDS))
        outcomes = _until(map(self._retest, filter(None, cases)), _JUDGED)
        if outcomes & _JUDGED:
            yield from outcomes & _JUDGED
        elif known[self._name] >= _MIN_LIMIT:
            # Smaller sizes may be unjudged by nature, as the variance of one element is.
            yield from outcomes

    def _failures_of(self, cases: Iterable[Case]) -> Iterator[RetestResult]:
        """For cases with any values. Extreme ones are often unjudged, so only failures count."""
        return (outcome for outcome in map(self._retest, cases) if outcome in FAILING)


def _until(outcomes: Iterable[RetestResult], last: Set[RetestResult]) -> set[RetestResult]:
    """The outcomes up to and including the first that is in `last`."""
    seen = set()
    for outcome in outcomes:
        seen.add(outcome)
        if outcome in last:
            break
    return seen


def _sizes_to_try(options: Sequence[int], rng: random.Random) -> list[int]:
    """The likeliest to fail come first: both ends of the range, and each 2^n and 2^n + 1."""
    edges = (2**power + extra for power in range(options[-1].bit_length()) for extra in (0, 1))
    ends = *options[: -_AT_EACH_END - 1 : -1], *options[:_AT_EACH_END]
    chosen = dict.fromkeys([*ends, *(edge for edge in edges if edge in options)])
    if len(options) <= _MAX_SIZES:
        return list(chosen | dict.fromkeys(rng.sample(options, len(options))))
    while len(chosen) < _MAX_SIZES:
        # Log-uniform, as small cases are quick.
        chosen[options[int(len(options) ** rng.random())]] = None
    return list(chosen)


def _recipes(spec: Spec, case: Case, name: str, limit: int, rng: random.Random) -> Iterator[Recipe]:
    """Random recipes, in which the dim `name` is at most `limit`."""
    caps = {other: max(2 * size, _USUAL_SIZE) for other, size in case.dims.items()} | {name: limit}
    for _ in range(_RECIPES):
        with contextlib.suppress(Empty):
            recipe = make_recipe(spec, case.dtype, rng.choice, caps)
            if dict(recipe.sizes)[name] in range(limit + 1):
                yield recipe


def _built(spec: Spec, recipes: Iterable[Recipe]) -> Iterator[Case]:
    for recipe in recipes:
        with contextlib.suppress(Empty):
            yield build_case(spec, recipe)
