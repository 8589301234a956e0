"""Compares a backward's slope with central differences at many step sizes, in float64.

One step size cannot tell a wrong backward from a staircase or a kink. The way the differences
change as the step shrinks can.
"""

import itertools
import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# The outputs at `x + h v`, weighted by their upstream gradients, as one real vector.
Line = Callable[[float], Tensor]

_STEPS = [2.0**-power for power in range(3, 34, 2)]
_QUICK_STEP = 2.0**-17
_EPS = 2.0**-52
# A step is usable if its error is below this share of the slope.
_USABLE = 0.05
_ERRORS = 6


@dataclass(frozen=True)
class ClaimedSlope:
    """The slope along the line, according to the backward."""

    slope: float
    # The norm of the terms that make up the slope.
    size: float
    # The relative and absolute error that the backward is allowed.
    relative: float
    absolute: float
    # On a staircase, whether it means the slope between the jumps, as autograd's 0 for `floor`
    # does, and not the slope across them.
    is_between_jumps: bool


@dataclass(frozen=True)
class Estimate:
    # One of match, staircase, kink, unclear and wrong.
    verdict: str
    slope: float = math.nan
    error: float = math.nan
    step: float = math.nan


def compare(line: Line, centre: Tensor, claimed: ClaimedSlope) -> Estimate:
    quick = _Difference(line, centre, _QUICK_STEP)
    tolerance = claimed.relative * max(claimed.size, quick.size) + claimed.absolute
    if abs(quick.slope - claimed.slope) <= tolerance and (quick.size or claimed.is_between_jumps):
        return Estimate("match")
    diffs = [_Difference(line, centre, step) for step in _STEPS]
    coarse = [diff.size for diff in diffs[:4] if math.isfinite(diff.size)]
    scale = max(claimed.size, statistics.median(coarse) if coarse else 0.0)
    if not scale and not any(diff.size for diff in diffs):
        return Estimate("match" if claimed.slope == 0 else "unclear")
    _estimate_errors(diffs, _norm(centre) + scale)
    usable = [diff for diff in diffs if diff.error < _USABLE * diff.size]
    if not usable:
        return Estimate("unclear")
    best = min(usable, key=lambda diff: diff.error)
    position = diffs.index(best)
    coarser, finer = diffs[:position], diffs[position + 1 :]
    # Rounding shifts the point at which a backward is evaluated, and curvature makes that an error.
    curvature = 2 * best.bend / best.step if best.bend > _ERRORS * best.error else 0.0
    slack = claimed.relative * (scale + _norm(centre) + curvature) + claimed.absolute

    def matches(diff: _Difference) -> bool:
        return abs(diff.slope - claimed.slope) <= _ERRORS * diff.error + slack

    if finer and _is_kink(best, finer[0], 2.0):
        return Estimate("kink")
    if matches(best):
        return _smooth_or_stepped(best, is_staircase=any(diff.size == 0 for diff in finer))
    for diff in (diff for diff in coarser if diff in usable and matches(diff)):
        between = diffs[diffs.index(diff) + 1 : position]
        if any(other.error > 8 * diff.error for other in between):
            return _smooth_or_stepped(diff, is_staircase=True)
    is_staircase = best.error > 1e-4 * best.size or any(diff.size == 0 for diff in finer)
    as_precise = (diff for diff in finer if diff in usable and diff.error < 8 * best.error)
    # Rounding noise grows as 1 / step. Faster growth is real detail that the best step skipped.
    has_detail = any(r.error * r.step > 256 * best.error * best.step for r in finer[:-1])
    if (is_staircase and claimed.is_between_jumps) or has_detail or any(map(matches, as_precise)):
        return Estimate("unclear")
    # Two kinks close together, as of a narrow clamp, show only at the finer steps. Noise rules
    # there too, so the bend must stay nearly the same.
    if any(_is_kink(*pair, 1.1) for pair in itertools.pairwise(finer)):
        return Estimate("kink")
    return Estimate("wrong", best.slope, _ERRORS * best.error + slack, best.step)


def _is_kink(diff: "_Difference", finer: "_Difference", factor: float) -> bool:
    return diff.bend > _ERRORS * diff.error and 1 / factor < finer.bend / diff.bend < factor


def _smooth_or_stepped(diff: "_Difference", is_staircase: bool) -> Estimate:
    # Do not report the staircase that float64's own rounding makes.
    return Estimate("staircase" if is_staircase and diff.error > 2**24 * diff.floor else "match")


def slope_at(line: Line, step: float) -> float:
    return float((line(step) - line(-step)).sum()) / (2 * step)


class _Difference:
    """A central difference at one step size."""

    def __init__(self, line: Line, centre: Tensor, step: float) -> None:
        above, below = line(step), line(-step)
        self.step = step
        self.differences = (above - below) / (2 * step)
        self.slope, self.size = float(self.differences.sum()), _norm(self.differences)
        # Shrinks with the step where the function is smooth, and stays constant at a kink.
        self.bend = _norm(above + below - 2 * centre) / (2 * step)
        self.floor = self.error = math.inf


def _estimate_errors(diffs: list[_Difference], magnitude: float) -> None:
    gaps = []
    for diff, following in itertools.pairwise(diffs):
        change = diff.differences - following.differences
        # Errors of one sign add up to more than their norm.
        gaps.append(max(_norm(change), abs(float(change.sum().nan_to_num(math.inf)))))
    for index, diff in enumerate(diffs[:-1]):
        diff.floor = _EPS * magnitude / diff.step
        before = gaps[index - 1] / 16 if index else 0.0
        after = gaps[index + 1] / 4 if index + 1 < len(gaps) else 0.0
        diff.error = max(gaps[index], before, after, diff.floor)


def _norm(vector: Tensor) -> float:
    return float(torch.linalg.vector_norm(vector).nan_to_num(math.inf, math.inf))
