"""Finds out whether a failure needs a dim to be past some size, and for which other sizes."""

import bisect
import contextlib
import random
import time
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import replace

from opfuzz._core import causes
from opfuzz._core.case import Case
from opfuzz._generate.build import build_case, in_domain, restored
from opfuzz._generate.recipe import Recipe, make_recipe
from opfuzz._shrink import nearby
from opfuzz._shrink.outcome import FAILING, Outcome, Try
from opfuzz._shrink.resize import resized, settled
from opfuzz._shrink.shrinker import Shrinker
from opfuzz._shrink.structure import dim_options
from opfuzz._spec.model import Spec
from opfuzz._spec.sizes import Empty

# Very many faults need two or three elements, so such a bound says nothing about the cause.
_TELLING_SIZE = 3
_LEAST_SIZES, _MOST_SIZES, _AT_EACH_END = 24, 128, 8
_RECIPES, _USUAL_SIZE = 12, 64
_SEEDS = 3
_AGAINST = frozenset({Outcome.FAILS_ALIKE, Outcome.UNJUDGED})
_JUDGED = frozenset(Outcome) - {Outcome.UNJUDGED}


def bound(shrinker: Shrinker, attempt: Try, name: str) -> str | None:
    """The strongest sentence that further cases bear out."""
    spec, case = shrinker.spec, shrinker.best
    options = dim_options(spec, case, name)
    below = options[: bisect.bisect_left(options, case.dims[name])]
    if not below or (limit := below[-1]) < _TELLING_SIZE:
        return None
    if not (base := settled(spec, case, {name: limit})):
        return None
    trials = _Below(shrinker, attempt, name, base)
    here = _until(trials.with_these_sizes(below), _AGAINST)
    if here & _AGAINST or here <= FAILING:
        return None
    if Outcome.FAILS_OTHERWISE in here:
        is_needed = _AGAINST.isdisjoint(trials.with_other_sizes())
        return causes.needs(name, limit) if is_needed else None
    if (_AGAINST | FAILING).isdisjoint(trials.with_other_sizes()):
        return causes.passes_when(name, limit)
    others = nearby.spelt(spec, base, without=name)
    return causes.passes_when(name, limit, others) if others else None


class _Below:
    """The outcomes of cases in which one dim is no larger than in `base`."""

    def __init__(self, shrinker: Shrinker, attempt: Try, name: str, base: nearby.Sizes) -> None:
        self._spec, self._case, self._trail = shrinker.spec, shrinker.best, shrinker.trail
        self._attempt, self._name, self._base, self._limit = attempt, name, base, base[name]
        self._rng, self._deadline = random.Random(name), shrinker.deadline
        self._recipes = list(_recipes(self._spec, self._case, name, self._limit, self._rng))

    def with_these_sizes(self, options: Sequence[int]) -> Iterator[Outcome]:
        spec, case = self._spec, self._case
        for start in (None, 0):
            cut = resized(spec, case, self._base, start)
            if cut and in_domain(spec, cut := restored(spec, cut)):
                yield from self._unusual([cut])
        # A slow op must leave time for the other cases, or it would get no hint at all.
        enough = (self._deadline + 2 * time.monotonic()) / 3
        for count, size in enumerate(_spread(options, self._rng)):
            if count >= _LEAST_SIZES and time.monotonic() > enough:
                break
            yield from self._ordinary(settled(spec, case, self._base | {self._name: size}))
        # The looks that other sizes get too, so that those alone can tell the two apart.
        sizes = tuple(self._base.items())
        yield from self._unusual(_built(spec, [replace(r, sizes=sizes) for r in self._recipes]))

    def with_other_sizes(self) -> Iterator[Outcome]:
        spec, case, name = self._spec, self._case, self._name
        if any(larger.dims[name] <= self._limit for larger, _ in self._trail):
            yield Outcome.FAILS_ALIKE
        for known in nearby.variations(spec, case, self._base, kept=name):
            yield from self._ordinary(known)
        for recipe in self._recipes:
            # At the limit, a product of dims is largest.
            wanted = self._base | dict(recipe.sizes) | {name: self._limit}
            yield from self._ordinary(nearby.affordable(spec, case, wanted))
        yield from self._unusual(_built(spec, self._recipes))

    def _ordinary(self, known: nearby.Sizes | None) -> Iterator[Outcome]:
        if not known or known[self._name] > self._limit:
            return
        cases = (nearby.ordinary_case(self._spec, self._case, known, n) for n in range(_SEEDS))
        outcomes = _until(map(self._attempt, filter(None, cases)), _JUDGED)
        if outcomes & _JUDGED:
            yield from outcomes & _JUDGED
        elif known[self._name] >= _TELLING_SIZE:
            # Below that size there may be nothing to judge, as with a variance.
            yield from outcomes

    def _unusual(self, cases: Iterable[Case]) -> Iterator[Outcome]:
        """Extreme values are often unjudged, so these can only speak against a bound."""
        return (outcome for outcome in map(self._attempt, cases) if outcome in FAILING)


def _until(outcomes: Iterable[Outcome], last: Set[Outcome]) -> set[Outcome]:
    seen = set()
    for outcome in outcomes:
        seen.add(outcome)
        if outcome in last:
            break
    return seen


def _spread(options: Sequence[int], rng: random.Random) -> list[int]:
    """The likeliest to fail come first: every remainder at both ends, and the edges of blocks."""
    edges = (2**power + extra for power in range(options[-1].bit_length()) for extra in (0, 1))
    ends = *options[: -_AT_EACH_END - 1 : -1], *options[:_AT_EACH_END]
    chosen = dict.fromkeys([*ends, *(edge for edge in edges if edge in options)])
    if len(options) <= _MOST_SIZES:
        return list(chosen | dict.fromkeys(rng.sample(options, len(options))))
    while len(chosen) < _MOST_SIZES:
        # Log-uniform, as small cases are quick.
        chosen[options[int(len(options) ** rng.random())]] = None
    return list(chosen)


def _recipes(spec: Spec, case: Case, name: str, limit: int, rng: random.Random) -> Iterator[Recipe]:
    """With any values, layouts and scalars."""
    caps = {other: max(2 * size, _USUAL_SIZE) for other, size in case.dims.items()} | {name: limit}
    for _ in range(_RECIPES):
        with contextlib.suppress(Empty):
            recipe = make_recipe(spec, case.dtype, rng.randrange, caps)
            if dict(recipe.sizes)[name] in range(limit + 1):
                yield recipe


def _built(spec: Spec, recipes: Iterable[Recipe]) -> Iterator[Case]:
    for recipe in recipes:
        with contextlib.suppress(Empty):
            yield build_case(spec, recipe)
