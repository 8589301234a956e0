"""Maps a quantile to a size or a scalar. A smaller quantile gives a simpler one."""

import bisect
import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

from opfuzz._core.formats import FLOAT64
from opfuzz._spec.sizes import Interval

_PRIMES = (3, 5, 7, 13, 37, 97, 251, 769, 1021, 3001, 10007, 50021)


def at_quantile(options: Sequence[Any] | Interval, quantile: float) -> Any:
    if isinstance(options, Interval):
        return _float_at_quantile(options, quantile)
    if not isinstance(options, range):
        return options[int(quantile * len(options))]
    spans, totals = _spans(options[0], options[-1])
    index = bisect.bisect_right(totals, quantile * totals[-1]) - 1
    within = (quantile * totals[-1] - totals[index]) / (totals[index + 1] - totals[index])
    first, last = spans[index]
    return min(first + int(within * (last - first + 1)), last)


@functools.lru_cache(maxsize=4096)
def _spans(low: int, high: int) -> tuple[list[tuple[int, int]], list[float]]:
    """Splits a range into spans, and returns those with their cumulative weights.

    Each size at which kernels tend to break is a span of its own, so that it is drawn often:
    the ends of the range, primes, and powers of two with their neighbours.
    """
    powers = [
        2**p + d for p in range(max(abs(low), abs(high)).bit_length() + 1) for d in (-1, 0, 1)
    ]
    special = {low, high, high - 1, *_PRIMES, *powers, *(-p for p in powers)}
    marks = sorted(mark for mark in special if low <= mark <= high)
    spans, weights = [], []
    for mark, following in itertools.pairwise([*marks, high + 1]):
        spans.append((mark, mark))
        weights.append(1 + len(marks) / 12 if mark in (low, high) else 1.0)
        if following > mark + 1:
            spans.append((mark + 1, following - 1))
            weights.append(1.0 + 2 * (following - mark > 8) + 8 * (following - mark) / (high - low))
    return spans, [0.0, *itertools.accumulate(weights)]


def _float_at_quantile(interval: Interval, quantile: float) -> float:
    """The first fifth gives 0, 1 and the ends. Two fifths are uniform, and two log-uniform."""
    low, high = max(interval.low, FLOAT64.min), min(interval.high, FLOAT64.max)
    centre = min(max(0.0, low), high)
    tenth, within = divmod(quantile * 10, 1)
    if tenth < 2:
        return (centre, low, min(max(1.0, low), high), high)[int(quantile * 20)]
    if tenth < 6:
        return min(max(low * (1 - within) + high * within, low), high)
    # Log-uniform, so that a range such as 1e-12..1 is not all near its top.
    end = high if high > centre and (tenth % 2 or low == centre) else low
    if end == centre:
        return centre
    least = abs(centre) or min(abs(end), 1.0) * 1e-6
    size = math.exp(math.log(least) * (1 - within) + math.log(abs(end)) * within)
    return min(max(math.copysign(size, end), low), high)
