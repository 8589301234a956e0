"""The rare conditions that a step can meet, each as an equation in the step's operands."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from torch import Tensor

from opfuzz._aim.graph import arguments, mask_of
from opfuzz._core.formats import FLOAT32, Format
from opfuzz._oracle.tape import Step

Operands = Sequence[Tensor]
# Finite numbers that kernels use in place of infinity.
_STAND_INS = (1e2, 1e3, 1e4, 1e4, 1e4, 5e4, 1e6, 1e9)
# An entry counts as the winner from this lead on.
_LEAST_LEAD = 1.0
# A denominator counts as near 0 below this.
_NEAR_ZERO = 1e-3


@dataclass(frozen=True)
class Goal:
    # 0 where the condition holds.
    residual: Callable[[Operands], Tensor]
    # The residual at which the solver stops, and that up to which the condition counts as reached.
    precision: float
    slack: float


@dataclass(frozen=True)
class Target:
    """What each function below makes its goal from. They give None if the values allow none."""

    step: Step
    operands: Operands
    rng: Random
    # Whether the inputs have few digits, and the goal is to be met with no rounding.
    is_exact: bool
    dtype: Format

    def argument(self, position: int) -> Tensor:
        return _argument(self.step, self.operands, position)

    def place(self, allowed: Tensor) -> int | None:
        """A flat index at which `allowed` is true. Often the last, which lies in a tail."""
        places = allowed.reshape(-1).nonzero()
        if not len(places):
            return None
        return int(places[-1 if self.rng.random() < 0.2 else self.rng.randrange(len(places))])

    def log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def lead(self) -> float:
        """By how much one logit exceeds another. Half of the time, its exponential overflows."""
        overflow = math.log(FLOAT32.max) + 4
        return self.log_uniform(*self.rng.choice([(4, overflow), (overflow, 4 * overflow)]))

    def past_stand_in(self) -> float:
        return self.rng.choice(_STAND_INS) * self.rng.uniform(1.5, 3)


def threshold(
    target: Target, sides: Callable[[Operands], tuple[Any, Any]], edge: float
) -> Goal | None:
    """One element of the two sides of a comparison is equal, or else `edge` apart."""
    gap = edge and target.rng.choice([-edge, 0.0, edge])

    def difference(operands: Operands) -> Tensor:
        left, right = (torch.as_tensor(side, dtype=torch.float64) for side in sides(operands))
        return (left - right - gap).reshape(-1)

    if (place := target.place(difference(target.operands).isfinite())) is None:
        return None
    right = sides(target.operands)[1]
    # A constant such as 0.1 can only be met as closely as the dtype holds it.
    is_held = isinstance(right, Tensor) or float(torch.tensor(float(right)).bfloat16()) == right
    precision = 0.0 if is_held else abs(right) * target.dtype.unit
    return Goal(lambda operands: difference(operands)[place], precision, precision)


def stair(target: Target, offset: float) -> Goal | None:
    """One element lies at a whole number plus `offset`, where rounding jumps."""
    values = target.argument(0).reshape(-1)
    if (place := target.place(values.isfinite())) is None:
        return None
    return _element(target, 0, place, round(float(values[place]) - offset) + offset, 0.0, 0.0)


def tie(target: Target) -> Goal | None:
    """An entry equals the last one that a selection takes, or another that it takes."""
    if not (found := _selected_row(target)):
        return None
    row_of, columns = found
    step, rng, row = target.step, target.rng, row_of(target.operands)
    ranked = columns[row[columns].argsort(descending=True, stable=True)].tolist()
    taken = {"sort": len(ranked), "median": (len(ranked) + 1) // 2}.get(step.name)
    taken = min(taken or step.argument("k") or 1, len(ranked) - 1)
    rank = rng.choice([0, taken - 1, taken - 1, rng.randrange(taken)])
    below = ranked[rank + 1 :]
    # Kernels treat a tie within a block and a tie across blocks in different places.
    rival = rng.choice([below[0], max(below), min(below), rng.choice(below)])
    others, size = columns[columns != rival], abs(float(row[ranked[rank]]))

    def residual(operands: Operands) -> Tensor:
        row = row_of(operands)
        return row[rival] - row[others].topk(rank + 1).values[-1]

    return Goal(residual, size * FLOAT32.unit**2, size * FLOAT32.unit)


def late_maximum(target: Target) -> Goal | None:
    """One of the last entries exceeds all the others, by a little or by a lot."""
    if not (found := _selected_row(target)):
        return None
    row_of, columns = found
    late = int(columns[-1 - target.rng.choice([0, target.rng.randrange(len(columns)) // 8])])
    others, gap = columns[columns != late], target.lead()

    def residual(operands: Operands) -> Tensor:
        row = row_of(operands)
        return row[late] - row[others].max() - gap

    return Goal(residual, gap / 32, gap - _LEAST_LEAD)


def masked_winner(target: Target, position: int) -> Goal | None:
    """A masked entry exceeds the entries that are kept."""
    rows_of, masked = _masked_rows(target, position)
    is_finite = rows_of(target.operands).isfinite()
    if (place := target.place(masked & is_finite)) is None:
        return None
    row, column = divmod(place, masked.shape[1])
    kept = ~masked[row] & is_finite[row]
    gap = target.lead() if target.rng.random() < 0.4 else target.past_stand_in()

    def residual(operands: Operands) -> Tensor:
        own = rows_of(operands)[row]
        return own[column] - (own[kept].max() if kept.any() else 0) - gap

    return Goal(residual, gap / 32, gap - _LEAST_LEAD)


def kept_far_below(target: Target, position: int) -> Goal | None:
    """All that a mask keeps of a row is below a number that may stand in for minus infinity."""
    rows_of, masked = _masked_rows(target, position)
    kept = ~masked & rows_of(target.operands).isfinite()
    if (row := target.place(kept.any(-1) & masked.any(-1))) is None:
        return None
    depth = target.past_stand_in()
    return Goal(
        lambda own: rows_of(own)[row][kept[row]].mean() + depth, depth / 8, depth - min(_STAND_INS)
    )


def row_far_below(target: Target) -> Goal | None:
    """The same for a whole row of a selection, whose running maximum starts somewhere."""
    if not (found := _selected_row(target)):
        return None
    (row_of, columns), depth = found, target.past_stand_in()
    return Goal(lambda own: row_of(own)[columns].mean() + depth, depth / 8, depth - min(_STAND_INS))


def exponent(target: Target, info: Format, scale: float, is_signed: bool) -> Goal | None:
    """An element, or a whole row, is near where its exponential leaves the format."""
    values, rng = target.argument(0), target.rng
    is_finite = values.isfinite()
    if (place := target.place(is_finite)) is None:
        return None
    # A decay, or a logit less its maximum, is never positive.
    is_positive = (is_signed or bool((values > 0).any())) and rng.random() < 0.6
    # A kernel may also take the exponential of the negated value.
    end = info.max if is_positive else rng.choice([info.max, info.tiny, info.subnormal])
    distance = target.log_uniform(0.03, 8)
    limit = (abs(math.log(end)) + rng.choice([-1, 1]) * distance) * scale
    wanted, precision = limit if is_positive else -limit, distance * scale / 4
    if not values.dim() or rng.random() < (0.3 if is_signed else 0.7):
        return _element(target, 0, place, wanted, precision, limit / 8)
    row, width = place // values.shape[-1], values.shape[-1]
    columns = is_finite.reshape(-1, width)[row]

    def residual(operands: Operands) -> Tensor:
        return _argument(target.step, operands, 0).reshape(-1, width)[row][columns].mean() - wanted

    return Goal(residual, precision, limit / 8)


def small_denominator(target: Target, position: int, epsilon: float | None) -> Goal | None:
    """`epsilon` is what the reference adds to it, or clamps it at."""
    values = target.argument(position).reshape(-1)
    if (place := target.place(values.isfinite())) is None:
        return None
    if target.is_exact:
        return _element(target, position, place, 0.0, 0.0, _NEAR_ZERO)
    size = target.log_uniform(1e-14, _NEAR_ZERO / 2)
    if epsilon and target.rng.random() < 0.6:
        size = epsilon * target.log_uniform(0.03, 10)
    wanted = math.copysign(size, float(values[place]))
    return _element(target, position, place, wanted, size / 4, max(size, _NEAR_ZERO))


def cancelling_sum(target: Target, sums_of: Callable[[Operands], Tensor]) -> Goal | None:
    sums = sums_of(target.operands).reshape(-1)
    if (place := target.place(sums.isfinite())) is None:
        return None
    usual = float(sums.nan_to_num(0.0, 0.0, 0.0).abs().mean())
    precision = 0.0 if target.is_exact else usual * FLOAT32.eps
    return Goal(lambda operands: sums_of(operands).reshape(-1)[place], precision, usual / 64)


def _argument(step: Step, operands: Operands, position: int) -> Tensor:
    tensor: Tensor = arguments(step, operands)[position]
    return tensor


def _element(
    target: Target, position: int, place: int, wanted: float, precision: float, slack: float
) -> Goal:
    def residual(operands: Operands) -> Tensor:
        return _argument(target.step, operands, position).reshape(-1)[place] - wanted

    return Goal(residual, precision, slack)


def _selected_row(target: Target) -> tuple[Callable[[Operands], Tensor], Tensor] | None:
    """One row that the step selects from, signed so that the largest wins, and its live columns."""
    step = target.step
    given, rank = step.argument("dim"), target.argument(0).dim()
    dims = [given] if isinstance(given, int) else list(given or range(rank))
    is_smallest = "min" in step.name or step.name in ("kthvalue", "median")
    is_smallest |= False in (step.argument("largest"), step.argument("descending"))

    def rows_of(operands: Operands) -> Tensor:
        moved = _argument(step, operands, 0).movedim(dims, list(range(-len(dims), 0)))
        return moved.reshape(-1, math.prod(moved.shape[-len(dims) :]))

    if not rank:
        return None
    # An entry that a mask has replaced cannot be moved.
    is_live = rows_of(target.operands).abs() < max(_STAND_INS)
    if (row := target.place(is_live.sum(-1) > 1)) is None:
        return None
    sign = -1 if is_smallest else 1
    return lambda operands: sign * rows_of(operands)[row], is_live[row].nonzero()[:, 0]


def _masked_rows(target: Target, position: int) -> tuple[Callable[[Operands], Tensor], Tensor]:
    masked = mask_of(target.step, position, target.operands)
    shape, width = masked.shape, masked.shape[-1] if masked.dim() else 1

    def rows_of(operands: Operands) -> Tensor:
        return _argument(target.step, operands, position).expand(shape).reshape(-1, width)

    return rows_of, masked.reshape(-1, width)
