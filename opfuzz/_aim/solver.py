"""Solves for inputs at which a goal's residual is 0, by Newton's method on the tape."""

import contextlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from random import Random

import numpy as np
import torch
from torch import Tensor

from opfuzz._aim.goals import Goal
from opfuzz._generate.domain import Bounds
from opfuzz._oracle.tape import Step, Tape, Undefined, Value

_NEWTON_STEPS, _EXACT_STEPS, _BACKTRACKS = 6, 3, 3
# Inputs stay below this, which is not yet extreme, unless the goal itself lies further out.
_REACH = 3e4


class Inputs:
    """The inputs that can be moved, as one vector. Each keeps to its range and its dtype."""

    def __init__(self, values: Mapping[str, Tensor], bounds: Mapping[str, Bounds]) -> None:
        self._values, self._bounds = values, bounds
        self._sizes = [tensor.numel() for tensor in values.values()]
        self.start = self.joined(list(values.values()))
        low = self._each([bounds[name].low for name in values])
        high = self._each([bounds[name].high for name in values])
        # Masked entries, and the other extra values of `also`, stay.
        self.is_free = (self.start >= low) & (self.start <= high)
        self.low, self.high = low, high

    @staticmethod
    def joined(parts: Sequence[Tensor]) -> Tensor:
        flat = [part.reshape(-1).double() for part in parts]
        return torch.cat(flat) if len(flat) > 1 else flat[0]

    def split(self, point: Tensor) -> dict[str, Tensor]:
        parts = point.split_with_sizes(self._sizes) if len(self._sizes) > 1 else [point]
        return {n: part.view(like.shape) for (n, like), part in zip(self._values.items(), parts)}

    def clamped(self, point: Tensor) -> Tensor:
        return torch.where(self.is_free, point.clamp(self.low, self.high), self.start)

    def rounded(self, point: Tensor) -> Tensor:
        parts = self.split(self.clamped(point)).items()
        return self.joined([part.to(self._bounds[name].dtype) for name, part in parts])

    def snapped(self, point: Tensor, bits: int) -> Tensor:
        """With so few digits that sums and products are exact. Only then can a tie be judged."""
        sizes = self.split(point.nan_to_num(0.0, 0.0, 0.0).abs_()).values()
        usual = (float(size.mean()) or 1.0 for size in sizes)
        grid = self._each([math.ldexp(1, math.frexp(size)[1] - bits) for size in usual])
        on_grid = (point / grid).round() * grid
        on_grid = on_grid + grid * (on_grid < self.low) - grid * (on_grid > self.high)
        return self.rounded(on_grid.where(on_grid.isfinite(), point))

    def _each(self, numbers: Sequence[float]) -> Tensor:
        """A vector with one number for all elements of each input."""
        return torch.from_numpy(np.repeat(np.array(numbers, np.float64), self._sizes))


class Prefix:
    """The operands of one step, as a function of the inputs."""

    def __init__(self, tape: Tape, step: Step, inputs: Inputs, skipped: Step | None) -> None:
        """`skipped` passes its operand on as it is."""
        needed, steps = {value.storage for value in step.operands}, []
        for earlier in reversed(tape.steps[: tape.steps.index(step)]):
            if any(value.storage in needed for value in earlier.results):
                needed.update(value.storage for value in earlier.operands)
                steps.append(earlier)
        sources = [value for value in tape.sources if value.storage in needed]
        self._tape = Tape(sources, steps[::-1], step.operands)
        self._named, self._inputs, self._skipped = tape.named, inputs, skipped

    def __call__(self, point: Tensor) -> list[Tensor]:
        """Raises Undefined."""
        given = {self._named[n].storage: part for n, part in self._inputs.split(point).items()}
        return self._tape.replay_with_autograd(_Exactly(given, self._skipped))


@dataclass
class _Exactly:
    given: Mapping[int, Tensor]
    skipped: Step | None

    def source(self, value: Value) -> Tensor:
        return self.given.get(value.storage, value.data).clone()

    def step(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        if step is self.skipped:
            return [operands[0].clone()]
        if step.is_random and not step.writes:
            return [value.data.clone() for value in step.results]
        return step.call(operands)


@dataclass
class Solver:
    prefix: Prefix
    inputs: Inputs
    goal: Goal
    rng: Random
    # Whether the last residual that it saw was small enough.
    has_met: bool = field(default=False, init=False)
    _reach: float = field(default=_REACH, init=False)
    # The last point that was linearised, with its residual and slope.
    _last: tuple[Tensor, float, Tensor] | None = field(default=None, init=False)

    def solve(self, start: Tensor) -> Tensor:
        """Moves all inputs that matter, each as little as will do."""
        return self.inputs.rounded(self._newton(start, self.inputs.is_free))

    def solve_exactly(self, start: Tensor, bits: int) -> Tensor:
        """From a snapped start. If nothing is exact, gives a point that is near."""
        inputs, point = self.inputs, start
        for _ in range(_EXACT_STEPS):
            residual, slope = self._linearised(point)
            if self._is_met(residual):
                return point
            if not slope.any():
                return start
            moved = self._with_one_moved(point, residual, slope)
            if moved is None:
                moved = inputs.snapped(self._newton(point, inputs.is_free, steps=2), bits)
            point = moved
        residual, slope = self._linearised(point)
        if self._is_met(residual) or not slope.any():
            return point
        # A norm or a variance is exact if all its terms are 0, or all but one.
        places = slope.nonzero()[:, 0]
        one = torch.arange(len(point)) == places[self.rng.randrange(len(places))]
        zeroed = inputs.rounded(point.masked_fill(slope != 0, 0.0))
        if self._is_met(self._residual(zeroed)):
            return zeroed
        sparse = inputs.rounded(self._newton(point.where(one, zeroed), one))
        return sparse if self._is_met(self._residual(sparse)) else self.solve(point)

    def _with_one_moved(self, point: Tensor, residual: float, slope: Tensor) -> Tensor | None:
        """Moves one element whose new value the dtype holds, if the residual is linear in it."""
        wanted = point - residual / slope
        held = self.inputs.rounded(wanted.nan_to_num(0.0, 0.0, 0.0))
        # A constant factor, such as a softmax scale, leaves an error of float64's own.
        allowed = self.goal.precision + abs(residual) * 1e-13
        fits = (slope != 0) & (((held - wanted) * slope).abs() <= allowed) & (held.abs() < _REACH)
        if not fits.any():
            return None
        # A small move disturbs the rest of the case least.
        distances = (held - point).abs().masked_fill(~fits, math.inf)
        places = (distances <= 2 * distances.min()).nonzero()[:, 0]
        place = places[self.rng.randrange(len(places))]
        return point.index_copy(0, place[None], held[place][None])

    def _newton(self, point: Tensor, is_free: Tensor, steps: int = _NEWTON_STEPS) -> Tensor:
        inputs = self.inputs
        for _ in range(steps):
            residual, slope = self._linearised(point)
            self._reach = max(self._reach, 2 * abs(residual))
            is_blocked = torch.where(
                slope * residual > 0, point <= inputs.low, point >= inputs.high
            )
            slope = slope * (is_free & ~is_blocked)
            if self._is_met(residual) or not 0 < (norm := float(slope.square().sum())) < math.inf:
                break
            moved, left = self._along(point, slope * (-residual / norm), residual)
            if not abs(left) < abs(residual):
                break
            point = moved
            if self._is_met(left):
                break
        return point

    def _along(self, point: Tensor, step: Tensor, residual: float) -> tuple[Tensor, float]:
        """The best point found on the line of a Newton step, and its residual."""
        reach = point.abs().nan_to_num(0.0, 0.0).clamp(min=self._reach)

        def at(length: float) -> tuple[Tensor, float]:
            moved = self.inputs.clamped((point + length * step).clamp(-reach, reach))
            return moved, self._residual(moved)

        tried, length = [at(1.0)], 1.0
        if math.isfinite(curve := tried[0][1] / residual) and not self._is_met(tried[0][1]):
            # Exact for a product of two inputs, and for a sum of squares.
            length = 2 / (1 + math.sqrt(1 - 4 * curve)) if curve < 0.25 else 1 / (2 * curve)
            tried.append(at(length))
            if curve > 0.3 and self.goal.precision:
                # An exponential falls by a factor of e in each step, so take all of them at once.
                tried.append(at(math.log(abs(residual) / self.goal.precision)))
        for _ in range(_BACKTRACKS):
            if any(abs(left) < abs(residual) for _, left in tried):
                break
            tried.append(at(length := length / 8))
        return min(tried, key=lambda pair: abs(pair[1]))

    def _is_met(self, residual: float) -> bool:
        self.has_met = abs(residual) <= self.goal.precision
        return self.has_met

    @torch.no_grad()
    def _residual(self, point: Tensor) -> float:
        """Infinite where the reference is not defined."""
        try:
            residual = float(self.goal.residual(self.prefix(point)))
        except Undefined:
            return math.inf
        return residual if residual == residual else math.inf

    def _linearised(self, point: Tensor) -> tuple[float, Tensor]:
        """The residual and its gradient, which is 0 where there is none or the goal is met."""
        if not (self._last and self._last[0] is point):
            self._last = point, *self._differentiated(point)
        return self._last[1:]

    @torch.enable_grad()
    def _differentiated(self, point: Tensor) -> tuple[float, Tensor]:
        leaf, slope = point.detach().requires_grad_(), torch.zeros_like(point)
        try:
            residual = self.goal.residual(self.prefix(leaf))
        except Undefined:
            return math.inf, slope
        value = float(residual.detach())
        if residual.requires_grad and self.goal.precision < abs(value) < math.inf:
            # An operator may have no derivative, or have written to a value that one needs.
            with contextlib.suppress(RuntimeError):
                slope = torch.autograd.grad(residual, leaf)[0].nan_to_num(0.0, 0.0, 0.0)
        return value, slope * self.inputs.is_free
