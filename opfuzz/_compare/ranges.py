"""Gives each dim a range: from the least that the reference accepts, up to an affordable size."""

import math
from dataclasses import dataclass

from opfuzz._compare.ties import Block, Point, Ties
from opfuzz._compare.trials import Trials, Tried

# Just past the sizes that kernels use for blocks.
_LADDER = (4, 9, 18, 34, 70, 130, 260, 520, 1030, 2050, 4100)
_PRIMES = (5, 7, 11, 13, 17, 19, 23, 29, 31, 37)
# The most work and calls of operators with one dim at its largest. A reference that needs more at
# its smallest sizes may take `_GROWTH` times that.
_MOST_WORK, _MOST_CALLS, _GROWTH = 2**20, 1500, 3
# So far above 3 is every size tried, before only doubled ones are.
_NEAR = 40


@dataclass(frozen=True)
class Ranges:
    lows: Point
    highs: dict[Block, int]
    # Of an average case.
    work: int


def small_point(trials: Trials, ties: Ties, are_distinct: bool) -> Point:
    """With `are_distinct`, the dims are primes where they can be, so a size tells its dims."""
    point = dict(ties.point)
    for dim in sorted(point, key=point.__getitem__, reverse=True):
        now = point[dim]
        primes = [n for n in _PRIMES if n not in ties.at(point).values()] if are_distinct else []
        near = [n for n in range(3, _NEAR) if n < now]
        far = [now >> shift for shift in range(now.bit_length(), 0, -1) if now >> shift >= _NEAR]
        options = (
            n for n in (*primes[:3], *near, *far) if trials.accepts(ties.at(point | {dim: n}))
        )
        point[dim] = next(options, now)
    return point


def ranges_of(trials: Trials, ties: Ties, small: Point) -> Ranges:
    lows = dict(small)
    # Where not all can be 1 at once, a batch of 1 matters most.
    for dim in sorted(lows, key=lambda dim: not any(slot.is_leading for slot in dim)):
        options = range(1, min(lows[dim], _NEAR))
        lows[dim] = next(
            (n for n in options if trials.accepts(ties.at(lows | {dim: n}))), lows[dim]
        )
    usual: Point = {dim: max(low, 2) for dim, low in lows.items()}
    base = trials.accepts(ties.at(usual)) or trials.accepts(ties.at(usual := small)) or Tried()
    most_calls = max(_MOST_CALLS, _GROWTH * base.calls)
    rungs = {dim: _rungs(trials, ties, usual, dim, base, most_calls) for dim in lows}

    def growth(own: list[tuple[int, Tried]]) -> float:
        return max(own[-1][1].calls / max(base.calls, 1), 1.0)

    # Python loops over several dims multiply, and a case may have all of those large at once.
    while math.prod(map(growth, rungs.values())) * base.calls > _GROWTH * most_calls:
        max(rungs.values(), key=growth).pop()
    works = [tried.work for own in rungs.values() for _, tried in own] or [base.work]
    return Ranges(lows, {dim: own[-1][0] for dim, own in rungs.items()}, sum(works) // len(works))


def _rungs(
    trials: Trials, ties: Ties, usual: Point, dim: Block, base: Tried, most_calls: int
) -> list[tuple[int, Tried]]:
    """Affordable sizes of one dim, ascending, each with its trial."""
    rungs = [(usual[dim], base)]
    for size in (size for size in _LADDER if size > usual[dim]):
        # Another dim may limit it, and must then grow too. Cases that lack that are dropped.
        points = ({**usual, other: max(size, usual[other]), dim: size} for other in (dim, *usual))
        tried = next(filter(None, (trials.accepts(ties.at(point)) for point in points)), None)
        if not tried or tried.calls > most_calls:
            break
        if tried.work > max(_MOST_WORK, _GROWTH * base.work):
            break
        rungs.append((size, tried))
    return rungs
