"""Finite differences over a ladder of steps, in float64.

One step cannot tell a wrong backward from a staircase or a kink. How the differences change from
step to step can.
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
class Claim:
    """What a backward says of the slope along the line."""

    slope: float
    # The norm of the terms that make up the slope.
    size: float
    # How precise the backward's own arithmetic is, and any absolute error beside that.
    relative: float
    absolute: float
    # Whether the flat treads of a staircase are the slope that is meant.
    means_treads: bool


@dataclass(frozen=True)
class Reading:
    # One of match, staircase, kink, unclear and wrong.
    verdict: str
    slope: float = math.nan
    error: float = math.nan
    step: float = math.nan


def read(line: Line, centre: Tensor, claim: Claim) -> Reading:
    quick = _Rung(line, centre, _QUICK_STEP)
    tolerance = claim.relative * max(claim.size, quick.size) + claim.absolute
    if abs(quick.slope - claim.slope) <= tolerance and (quick.size or claim.means_treads):
        return Reading("match")
    rungs = [_Rung(line, centre, step) for step in _STEPS]
    coarse = [rung.size for rung in rungs[:4] if math.isfinite(rung.size)]
    scale = max(claim.size, statistics.median(coarse) if coarse else 0.0)
    if not scale and not any(rung.size for rung in rungs):
        return Reading("match" if claim.slope == 0 else "unclear")
    _estimate_errors(rungs, _norm(centre) + scale)
    usable = [rung for rung in rungs if rung.error < _USABLE * rung.size]
    if not usable:
        return Reading("unclear")
    best = min(usable, key=lambda rung: rung.error)
    position = rungs.index(best)
    coarser, finer = rungs[:position], rungs[position + 1 :]
    # Rounding moves the point at which a backward works, and curvature turns that into error.
    curvature = 2 * best.bend / best.step if best.bend > _ERRORS * best.error else 0.0
    slack = claim.relative * (scale + _norm(centre) + curvature) + claim.absolute

    def matches(rung: _Rung) -> bool:
        return abs(rung.slope - claim.slope) <= _ERRORS * rung.error + slack

    # Two kinks close together, as of a narrow clamp, show only at the finer steps.
    if any(_is_kink(*pair) for pair in itertools.pairwise([best, *finer])):
        return Reading("kink")
    if matches(best):
        return _smooth_or_stepped(best, has_treads=any(rung.size == 0 for rung in finer))
    for rung in (rung for rung in coarser if rung in usable and matches(rung)):
        between = rungs[rungs.index(rung) + 1 : position]
        if any(other.error > 8 * rung.error for other in between):
            return _smooth_or_stepped(rung, has_treads=True)
    has_treads = best.error > 1e-4 * best.size or any(rung.size == 0 for rung in finer)
    rivals = (rung for rung in finer if rung in usable and rung.error < 8 * best.error)
    # Noise grows as the step falls. Anything faster is structure that the best step strode over.
    has_detail = any(r.error * r.step > 256 * best.error * best.step for r in finer[:-1])
    if (has_treads and claim.means_treads) or has_detail or any(map(matches, rivals)):
        return Reading("unclear")
    return Reading("wrong", best.slope, _ERRORS * best.error + slack, best.step)


def _is_kink(rung: "_Rung", finer: "_Rung") -> bool:
    return rung.bend > _ERRORS * rung.error and 0.5 < finer.bend / rung.bend < 2


def _smooth_or_stepped(rung: "_Rung", has_treads: bool) -> Reading:
    # float64 itself is a staircase, which is not worth a word.
    return Reading("staircase" if has_treads and rung.error > 2**24 * rung.floor else "match")


def slope_at(line: Line, step: float) -> float:
    return float((line(step) - line(-step)).sum()) / (2 * step)


class _Rung:
    def __init__(self, line: Line, centre: Tensor, step: float) -> None:
        above, below = line(step), line(-step)
        self.step = step
        self.differences = (above - below) / (2 * step)
        self.slope, self.size = float(self.differences.sum()), _norm(self.differences)
        # Falls with the step where the function is smooth, and stays at a kink.
        self.bend = _norm(above + below - 2 * centre) / (2 * step)
        self.floor = self.error = math.inf


def _estimate_errors(rungs: list[_Rung], magnitude: float) -> None:
    gaps = []
    for rung, following in itertools.pairwise(rungs):
        change = rung.differences - following.differences
        # Errors of one sign add up to more than their norm.
        gaps.append(max(_norm(change), abs(float(change.sum().nan_to_num(math.inf)))))
    for index, rung in enumerate(rungs[:-1]):
        rung.floor = _EPS * magnitude / rung.step
        before = gaps[index - 1] / 16 if index else 0.0
        after = gaps[index + 1] / 4 if index + 1 < len(gaps) else 0.0
        rung.error = max(gaps[index], before, after, rung.floor)


def _norm(vector: Tensor) -> float:
    return float(torch.linalg.vector_norm(vector).nan_to_num(math.inf, math.inf))
