"""The rule: how far each element of a result may lie from the float64 truth."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from opfuzz._case import is_inexact, widen
from opfuzz._numerics.precision import Precision
from opfuzz._numerics.probes import Disturbance, Nudge, Probe, nth_probe
from opfuzz._numerics.steps import HugeInputs, Overflow, Profile, Rounding, Underflow, profile_of

Run = Callable[[Disturbance], Sequence[Tensor] | None]

SPREADS = 16
# Kernels scale by small constants in another order than the reference.
_HEADROOM = 16
_QUIET_GAIN = 2.0**-20
# An error this many times its allowance is not worth more than the first probes.
_GROSS, _FIRST_PROBES = 1000, 8


class Comparison:
    """One result against its truth. Probes widen `allowed`, and `wrong` shrinks as they do."""

    def __init__(
        self, got: Tensor, truth: Tensor, precision: Precision, slack: float = 1.0
    ) -> None:
        """`slack` scales the absolute error that the spec declares."""
        self.dtype, self.is_exact = got.dtype, not (is_inexact(got) or is_inexact(truth))
        self.got, self.truth = widen(got), widen(truth)
        self.unjudged = torch.zeros(got.shape, dtype=torch.bool)
        self.overflowed = False
        # The furthest that any probe moved any element.
        self.moved = 0.0
        if self.is_exact:
            self.wrong = got != truth
            self.error = (got.double() - truth.double()).abs().maximum(self.wrong.double())
            self.allowed = self._base = torch.zeros_like(self.error)
            return
        if not is_inexact(got):
            self.dtype, self.got = torch.float32, got.double()
        if not is_inexact(truth):
            self.truth = truth.double()
        relative = 2 * torch.finfo(self.dtype).eps + precision.accuracy.relative
        floor = precision.floor(self.dtype) + precision.accuracy.absolute * slack
        self.allowed = self._base = self.truth.abs().nan_to_num_(0.0, 0.0) * relative + floor
        self.error = (self.got - self.truth).abs()
        if not self.error.isfinite().all():
            self.error = _distance(self.got, self.truth, torch.finfo(self.dtype).max)
        self.wrong = self.error > self.allowed

    @property
    def excess(self) -> Tensor:
        """Each wrong element's error, as a multiple of what it is allowed."""
        return torch.where(self.wrong, self.error / self.allowed, 0.0)

    def widen_by(self, probed: Tensor, factor: float, nonfinite_excuses: bool) -> None:
        moved = _distance(widen(probed), self.truth, math.inf)
        if nonfinite_excuses:
            self.excuse(moved.isinf())
        moved = moved.nan_to_num_(0.0, 0.0)
        self.moved = max(self.moved, float(moved.max()))
        if self.is_exact:
            self.excuse((probed != self.truth) & (self.error <= moved))
        else:
            self.allowed = self.allowed.maximum(self._base + factor * moved)
            self.wrong &= self.error > self.allowed

    def excuse(self, elements: Tensor) -> bool:
        excused = self.wrong & elements
        self.unjudged |= excused
        self.wrong &= ~excused
        return bool(excused.any())

    @property
    def is_chaotic(self) -> bool:
        """Whether rounding alone can change the result beyond recognition."""
        return self.moved > float(self.truth.abs().double().nan_to_num_(0.0, 0.0).max()) / 4

    @property
    def is_hopeless(self) -> bool:
        beyond_reach = self.error > 2 * self.moved if self.is_chaotic else True
        return bool(((self.excess > _GROSS) & beyond_reach).any())


@dataclass
class Prober:
    """Reruns the reference until the comparisons pass, or the probes are spent."""

    comparisons: Sequence[Comparison]
    run: Run
    precision: Precision
    # Given where `run` includes a backward.
    forward: Profile | None = None
    largest_input: float = 0.0

    def settle(self) -> None:
        if self._is_settled():
            return
        first = Rounding(nth_probe(0), self.precision, self.forward or Profile())
        self._widen(first, SPREADS, nonfinite_excuses=False)
        whole, forward = first.profile, self.forward or first.profile
        is_integral = all(c.is_exact for c in self.comparisons if c.wrong.any())
        for index in range(1, self.precision.probes if whole.roundings else 3):
            if self._is_settled():
                return
            if index == 2:
                self._kinks_and_range(whole)
            if index == _FIRST_PROBES:
                self._excuse_saturated(forward)
            if index > _FIRST_PROBES and self._is_lost():
                break
            probe = nth_probe(index)
            if whole.roundings and not (is_integral and probe.inputs):
                steps = Rounding(probe, self.precision, forward)
                self._widen(steps, SPREADS / probe.gain, nonfinite_excuses=not probe.inputs)
        for comparison in self._pending():
            if comparison.is_chaotic and not comparison.is_exact:
                comparison.excuse(comparison.error <= 2 * comparison.moved)

    def settle_on_inputs(self) -> None:
        """For a reference whose steps cannot be seen."""
        unit = max(self.precision.unit, 2.0**-50)
        for comparison in self._pending():
            if not comparison.is_exact:
                comparison.widen_by(comparison.truth * (1 + unit), SPREADS, False)
        for index in range(1, 2 * _FIRST_PROBES):
            if all(c.is_exact for c in self._pending()):
                return
            probe = Probe(index, gain=unit / self.precision.unit, flush=index % 3 == 1)
            self._widen(Rounding(probe, self.precision, Profile()), SPREADS, False)

    def _kinks_and_range(self, whole: Profile) -> None:
        precision, has_backward = self.precision, self.forward is not None
        if has_backward:
            for nudge in (Nudge(1, True), Nudge(-1, True), Nudge(1, False), Nudge(-1, False)):
                self._widen(nudge, 1, nonfinite_excuses=True)
        if not whole.roundings:
            return
        # The steps of a fused operator can disagree with it where it is undefined.
        self._widen(Rounding(Probe(0, inputs=False, gain=0.0), precision, whole), 2, True)
        for lean in (1, -1) if whole.jumps else ():
            leaning = Probe(0, inputs=False, gain=8.0, lean=lean)
            self._widen(Rounding(leaning, precision, self.forward or whole), 2, True)
        if precision.strict:
            return
        self._excuse_overflow(Overflow(precision.largest, whole, not has_backward, margin=True))
        limit = math.sqrt(precision.largest) if whole.products > 1 else precision.largest
        if self.largest_input > limit / _HEADROOM:
            self._excuse_overflow(HugeInputs(limit / _HEADROOM), only_nonfinite=whole.products < 2)
        if whole.products > 1:
            self._widen(Underflow(precision.smallest), 2, nonfinite_excuses=True)
        half = precision.half
        if half and half.max < 1e5 and (has_backward or self.largest_input > half.max / 64):
            stored = Overflow(half.max, whole, not has_backward, margin=False)
            self._excuse_overflow(stored, only_nonfinite=True)

    def _excuse_saturated(self, forward: Profile) -> None:
        """Leaves unjudged what is too sensitive to rounding for the probes to measure.

        Noise on a large constant row swamps a norm's epsilon, and so hides how much the row's
        errors are magnified. Far quieter noise, scaled up, shows it.
        """
        if self.precision.unit * _QUIET_GAIN < 2.0**-48:
            return
        for index in range(2):
            probe = Probe(index, inputs=False, half=False, gain=_QUIET_GAIN)
            for comparison, probed in self._probed(Rounding(probe, self.precision, forward)):
                if not comparison.is_exact:
                    moved = (widen(probed) - comparison.truth).abs()
                    comparison.excuse(moved > comparison.allowed * _QUIET_GAIN)

    def _excuse_overflow(self, overflow: Disturbance, only_nonfinite: bool = False) -> None:
        for comparison, probed in self._probed(overflow):
            reached = probed != comparison.truth if comparison.is_exact else probed.isnan()
            reached &= ~comparison.truth.isnan() | (self.precision.largest > 1e300)
            if only_nonfinite:
                reached &= ~comparison.got.isfinite()
            comparison.overflowed |= comparison.excuse(reached)

    def _widen(self, disturbance: Disturbance, factor: float, nonfinite_excuses: bool) -> None:
        for comparison, probed in self._probed(disturbance):
            comparison.widen_by(probed, factor, nonfinite_excuses)

    def _probed(self, disturbance: Disturbance) -> Iterator[tuple[Comparison, Tensor]]:
        results: Sequence[Tensor] | None = None
        # Noise can push an input out of the reference's domain. Such a probe says nothing.
        with contextlib.suppress(Exception):
            results = None if self._is_settled() else self.run(disturbance)
        for comparison, probed in zip(self.comparisons, results or ()):
            if comparison.wrong.any() and probed.shape == comparison.truth.shape:
                yield comparison, probed

    def _pending(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.wrong.any()]

    def _is_settled(self) -> bool:
        return not self._pending()

    def _is_lost(self) -> bool:
        return all(comparison.is_hopeless for comparison in self._pending())


def forward_profile(run: Run) -> Profile:
    with contextlib.suppress(Exception):
        return profile_of(run)
    return Profile()


def _distance(got: Tensor, truth: Tensor, largest: float) -> Tensor:
    """An infinity stands for any value past `largest`. NaN is infinitely far from all but NaN."""
    if got.is_complex() or truth.is_complex():
        overflowed = ~got.isfinite() & (~truth.isfinite() | (truth.abs() > largest))
        return (got - truth).abs().nan_to_num(math.inf, math.inf).masked_fill(overflowed, 0.0)
    got, truth = got.double(), truth.double()
    distance = (got - truth).abs()
    short_of_infinity = (largest - truth * got.sign()).clamp(min=0)
    distance = torch.where(got.isinf(), short_of_infinity, distance)
    same = (got == truth) | (got.isnan() & truth.isnan())
    return distance.nan_to_num(math.inf, math.inf).masked_fill(same, 0.0)
