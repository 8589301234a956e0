"""A probe runs the reference's steps again, and adds to each the error that it may have."""

import functools
import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from opfuzz._oracle import aten
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.tape import Step, Undefined, Value

# The allowance is this many times what a probe moves.
MARGIN = 16
_TABLE_SIZE = 2**17 - 1
_NONZERO_PROBES = 2
# Which elements share one random error. Equal values, as in a constant row, round alike.
_PATTERNS = ("each", "each", "all", "columns", "each", "rows", "each", "all", "columns")

Decisions = dict[Step, Sequence[Tensor]]


@dataclass
class Probe:
    """One noisy replay. Its random numbers depend only on `index`, so verdicts repeat."""

    rounding: Rounding
    index: int
    gain: float = 1.0
    # Whether it models only the reference's own formula, and so leaves inputs and exact steps
    # alone.
    same_formula: bool = False
    has_half: bool = True
    # Whether noise may flip comparisons and other decisions. It records them in `decisions`.
    crosses_jumps: bool = False
    # The decisions that differ from the reference's.
    decisions: Decisions = field(default_factory=dict)
    # Replacements for inputs, by storage.
    given: Mapping[int, Tensor] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._rng = random.Random(self.index)
        self._uses: Counter[int] = Counter()
        # Every fourth probe has no half-precision noise. Those are numbered among themselves, so
        # that a kernel in half precision gets all the room that one in float32 would.
        is_float32 = self.index % 4 == 3 and not self.crosses_jumps
        is_apart = is_float32 and self.has_half and self.rounding.precision.half
        self._turn = self.index // 4 if is_apart else self.index
        precision = self.rounding.precision
        # Where it changes nothing, all probes then share the errors that `Rounding` has cached.
        self.has_half &= not is_float32 and bool(precision.half or precision.accumulator)
        self._pattern = _PATTERNS[self._turn % len(_PATTERNS)]
        # A large error can hide a small one's effect, so some probes skip half of the errors.
        self._skips = self.index > 4 and self.index % 5 == 0 and not self.crosses_jumps

    def run(self) -> list[Tensor] | None:
        try:
            return self.rounding.tape.replay(self)
        except Undefined:
            return None

    def source(self, value: Value) -> Tensor:
        tensor = self.given.get(value.storage, value.data).clone()
        return self._add_noise(tensor, self.rounding.of_source(value, self.same_formula))

    def step(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        if self.gain and step.name in aten.SELECTIONS and not step.writes:
            # The maximum that a kernel saves may come from other logits than those it recomputes.
            operands = [self._operand(step, *pair) for pair in zip(step.operands, operands)]
        if step.is_decision or step.is_random:
            return self._decide(step, operands)
        # Arithmetic that the reference does in a narrow dtype is part of the op, and gets no noise.
        if not step.rounds or step.results[0].data.itemsize < 8:
            exact = step.call(operands)
            if self.crosses_jumps and exact and exact[0].shape == step.results[0].layout[0]:
                self._add_noise(exact[0], self.rounding.of_literals(step))
            return exact
        if self.gain and not step.writes:
            operands = [self._operand(step, *pair) for pair in zip(step.operands, operands)]
        if step.samples_grid:
            # The cell that a coordinate falls in is a decision inside the operator.
            if self.crosses_jumps:
                self.decisions[step] = operands[-1:]
            grid = step.operands[-1]
            is_computed = self.rounding.flow.origins[grid].is_computed
            operands[-1:] = self.decisions.get(step, operands[-1:] if is_computed else [grid.data])
        results = self.compute(step, operands)
        for index, (value, result) in enumerate(zip(step.results, results)):
            if value.is_float and self.gain and result.shape == value.layout[0]:
                self._add_noise(
                    result, self.rounding.of_result(step, index, self.has_half, self.same_formula)
                )
        return results

    def compute(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        """The results of a step that rounds, before noise is added."""
        return step.call(operands)

    def threshold(self, exact: float, rounded: float) -> float:
        return rounded if self._rng.random() < 0.5 else exact

    def noise(self, like: Tensor) -> Tensor:
        """Uniform in (-1, 1). It comes from a table, so torch's own RNG is left alone."""
        real = self._uniform(like.shape)
        return torch.complex(real, self._uniform(like.shape)) if like.is_complex() else real

    def _operand(self, step: Step, value: Value, operand: Tensor) -> Tensor:
        """Principle 3: a kernel may recompute a value for each use, with a different error.

        Errors that cancel in the reference, as in a softmax, then do not cancel. A backward
        recomputes from values stored in half precision. A forward keeps them in float32 registers,
        so it gets no separate half-precision errors.
        """
        if not value.is_float:
            return operand
        flow, is_half = self.rounding.flow, self.has_half and self.rounding.precision.half
        # A running sum is carried, and not recomputed. Its error would grow with every term.
        origin = flow.origins[value]
        is_carried = origin.is_state or (origin.is_accumulated and flow.roles[step].is_accumulated)
        is_reused = flow.reads[value.storage] > 1 and not is_carried
        if is_reused and not self.crosses_jumps and (step.is_backward or not is_half):
            self._uses[value.storage] += 1
            is_odd = (self._uses[value.storage] + self._turn) % 2
            # Random shares dilute an error that passes several reuses, as a logit's does.
            is_all_or_nothing = self._turn % 8 < _NONZERO_PROBES
            share = 1.5 * is_odd if is_all_or_nothing else self._rng.uniform(0, 1.6)
            if step.name in aten.SELECTIONS:
                # All or nothing, `x - x.amax()` then keeps one whole error of `x`, and no more.
                share = 0.5 + share / 3
            own = value.data.lerp(operand, share)
            is_finite = self.rounding.largest(value) < math.inf
            operand = own if is_finite else own.where(own.isfinite(), operand)
        if step.is_pointwise:
            return operand
        size = self.rounding.of_operand(step, value, self.has_half and not self.same_formula)
        operand = operand if size is None else self._add_noise(operand.clone(), size)
        # LAPACK prints complaints about an infinity.
        return (
            operand.where(operand.isfinite(), value.data) if step.name in aten.SOLVERS else operand
        )

    def _decide(self, step: Step, operands: list[Tensor]) -> Sequence[Tensor]:
        """Keeps each decision fixed, unless `crosses_jumps`, so that results move smoothly."""
        exact = [value.data for value in step.results]
        if self.crosses_jumps and step.is_decision:
            results = step.call(operands, [self._constant(step, arg) for arg in step.args])
            if any(a.shape != b.shape or (a != b).any() for a, b in zip(results, exact)):
                self.decisions[step] = [result.clone() for result in results]
            return results
        decided = [tensor.clone() for tensor in self.decisions.get(step, exact)]
        if step.writes:
            return [operands[0].copy_(decided[0]), *decided[1:]]
        if step.name in aten.SELECTIONS:
            return [step.call(operands)[0], *decided[1:]]
        if step.name in ("fmod", "remainder") and isinstance(step.args[0], Value):
            # Between its jumps, it passes its operand's noise on.
            is_computed = self.rounding.flow.origins[step.args[0]].is_computed
            return [
                decided[0] + (operands[0] - step.args[0].data).nan_to_num(0, 0, 0) * is_computed
            ]
        if step.name == "_to_copy" and exact[0].is_floating_point() and exact[0].itemsize == 2:
            # A cast to half precision keeps noise that outweighs its rounding, as in a sum of 0.
            noise = (operands[0] - step.args[0].data).nan_to_num(0, 0, 0) * bool(self.gain)
            return [(decided[0] + noise).to(exact[0].dtype).where(noise != 0, decided[0])]
        return decided

    def _constant(self, step: Step, arg: object) -> object:
        """A threshold such as 0.1 is rounded too."""
        if not isinstance(arg, float) or abs(arg) > self.rounding.work.max:
            return arg
        half = self.rounding.precision.half if self.has_half else None
        own = (half or self.rounding.work).round(torch.tensor(arg, dtype=torch.float64)).item()
        return self.threshold(arg, own)

    def _add_noise(self, tensor: Tensor, size: Tensor | None) -> Tensor:
        if size is None or not self.gain or (self._skips and self._rng.random() < 0.5):
            return tensor
        return tensor.addcmul_(size, self.noise(tensor), value=self.gain)

    def _uniform(self, shape: torch.Size) -> Tensor:
        strides, count = _strides(shape, self._pattern)
        avoids_zero = self._turn < _NONZERO_PROBES or self.crosses_jumps
        table = (
            _tiled(avoids_zero, (count // _TABLE_SIZE).bit_length())
            if count > _TABLE_SIZE
            else noise_table(avoids_zero)
        )
        return table.as_strided(shape, strides, int(self._rng.random() * _TABLE_SIZE))


@functools.lru_cache(maxsize=2)
def _tiled(avoids_zero: bool, doublings: int) -> Tensor:
    return noise_table(avoids_zero).repeat(2 ** (doublings - 1) + 1)


@functools.lru_cache(maxsize=1024)
def _strides(shape: torch.Size, pattern: str) -> tuple[list[int], int]:
    """Strides into the noise table, and the entries they cover. Shared errors have stride 0."""
    strides, count = [], 1
    for position, size in enumerate(reversed(shape)):
        varies = pattern in ("each", "rows" if position else "columns")
        strides.append(count * varies)
        count *= size if varies else 1
    return strides[::-1], count


@functools.cache
def noise_table(avoids_zero: bool) -> Tensor:
    """With `avoids_zero`, sizes lie in 0.3 to 0.8, so that few probes move every element."""
    values = np.random.default_rng(0).uniform(-1, 1, 2 * _TABLE_SIZE)
    return torch.from_numpy(values / 2 + np.copysign(0.3, values) if avoids_zero else values)
