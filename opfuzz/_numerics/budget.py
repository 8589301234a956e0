"""The rule: how far each element of a result may lie from the float64 truth."""

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from opfuzz._case import widen
from opfuzz._numerics.comparison import Comparison
from opfuzz._numerics.overflow import (
    HugeInputs,
    LostSpread,
    Marks,
    Overflow,
    StoredMatmuls,
    StoredResults,
    Underflow,
)
from opfuzz._numerics.precision import Precision
from opfuzz._numerics.probes import EXACT, Disturbance, Probe, nth_probe
from opfuzz._numerics.rounding import HalfDigits, Rounding
from opfuzz._numerics.softmax import AsSoftmax
from opfuzz._numerics.steps import Profile

Run = Callable[[Disturbance], Sequence[Tensor] | None]

SPREADS = 16
# Kernels scale by small constants in another order than the reference.
_HEADROOM = 16
# Rounding can carry a value this near the maximum past it.
_NEARLY = 0.9
_QUIET_GAINS = (2.0**-20, 2.0**-20, 2.0**-15, 2.0**-10, 2.0**-10, 2.0**-5)
_LOUD_GAIN, _LOUD_PROBES = 32.0, 24
_FIRST_PROBES = 8
_NO_DIGIT_EXCESS = 8


@dataclass
class Prober:
    """Reruns the reference until the comparisons pass, or the probes are spent."""

    comparisons: Sequence[Comparison]
    run: Run
    precision: Precision
    # Given where `run` includes a backward.
    forward: Profile | None = None
    largest_input: float = 0.0
    # The true outputs, where some of the op's are infinite.
    outputs: Callable[[], Sequence[Tensor]] | None = None
    # Whether the op's forward overflowed, and was let off.
    has_overflowed: bool = False
    shakes_inputs: bool = True
    # Inputs, each with the elements of it that must not be shaken.
    steady: Sequence[tuple[Tensor, Tensor]] = ()

    def settle(self) -> bool:
        """Whether the reference was seen to round."""
        if self._is_settled():
            return False
        first = Rounding(nth_probe(0), self.precision, self.forward or Profile())
        self._widen(first, SPREADS, nonfinite_excuses=False)
        if self.forward and not self._is_settled() and (rewritten := self._with_softmax()):
            replace(self, run=rewritten)._go_on(first.profile)
        self._go_on(first.profile)
        return first.profile.roundings > 0

    def settle_on_inputs(self) -> None:
        """For a reference whose steps cannot be seen."""
        unit = max(self.precision.unit, 2.0**-50)
        for comparison in self._pending():
            if not comparison.is_exact:
                comparison.widen_by(comparison.truth * (1 + unit), SPREADS, False)
        for index in range(1, min(2 * _FIRST_PROBES, self.precision.probes + 2)):
            if all(c.is_exact for c in self._pending()):
                return
            probe = Probe(index, gain=unit / self.precision.unit, flush=index % 3 == 1)
            self._widen(Rounding(probe, self.precision, Profile()), SPREADS, False)

    def _with_softmax(self) -> Run | None:
        """If the reference writes a softmax out, a run with the operator in that place."""
        survey = AsSoftmax(follows_masks=True)
        try:
            with survey:
                self.run(EXACT)
        except Exception:
            return None

        def rewritten(disturbance: Disturbance) -> Sequence[Tensor] | None:
            with AsSoftmax(follows_masks=survey.masks_before_summing):
                return self.run(disturbance)

        return rewritten if survey.has_found_one else None

    def _go_on(self, whole: Profile) -> None:
        forward = self.forward or whole
        is_integral = all(c.is_exact for c in self.comparisons if c.is_wrong)
        # The probes of range are many, so they wait if a little more noise is likely to do.
        turn = 1 if self._has_nonfinite() else 2 if self._is_lost() or not whole.roundings else 4
        for index in range(1, self.precision.probes if whole.roundings else 3):
            if self._is_settled():
                return
            if index == turn:
                self._jumps_and_range(whole)
            if index >= turn and self.precision.is_hasty and self._is_lost():
                break
            if index == _FIRST_PROBES:
                if self.precision.half and forward.sums > 1:
                    self._widen(HalfDigits(self.precision.half), 2, nonfinite_excuses=False)
                self._excuse_saturated(forward)
                self._excuse_near_ties(forward)
            if index > _FIRST_PROBES and self._is_lost():
                break
            probe = nth_probe(index)
            probe = replace(probe, inputs=probe.inputs and self.shakes_inputs)
            if whole.roundings and not (is_integral and probe.inputs):
                steps = Rounding(probe, self.precision, forward, self.steady)
                self._widen(steps, SPREADS / probe.gain, nonfinite_excuses=not probe.inputs)
        for comparison in self._pending():
            if comparison.is_exact:
                continue
            if comparison.is_chaotic:
                comparison.excuse(comparison.error <= 2 * comparison.moved)
            # Where rounding leaves no digit, the probes give only the error's order of magnitude.
            has_no_digit = comparison.allowed > comparison.truth.abs()
            comparison.excuse(has_no_digit & (comparison.excess <= _NO_DIGIT_EXCESS))
        if forward.sums > 1:
            self._excuse_lost_spread()

    def _excuse_lost_spread(self) -> None:
        for comparison, probed in self._probed(LostSpread(self.precision.unit)):
            has_no_digit = comparison.allowed > comparison.truth.abs()
            comparison.excuse(has_no_digit & probed.isnan() & comparison.got.isfinite())

    def _jumps_and_range(self, whole: Profile) -> None:
        precision, has_backward = self.precision, self.forward is not None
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
            self._excuse_overflow(
                HugeInputs(limit / _HEADROOM),
                only_nonfinite=whole.products < 2 and not whole.mixtures,
            )
        if whole.products > 1:
            self._widen(Underflow(precision.smallest), 2, nonfinite_excuses=True)
        if precision.half and precision.half.max < 1e5:
            self._excuse_stored_overflow(precision.half.max, whole)

    def _excuse_stored_overflow(self, largest: float, whole: Profile) -> None:
        has_backward = self.forward is not None
        # Whatever a kernel fuses, it stores its results, and it may store those of a matmul.
        if self.outputs and (len(self.comparisons) > 1 or has_backward):
            self._excuse_overflow(StoredResults(largest, self.outputs()))
        if has_backward or self.largest_input > largest / 64:
            stored = Overflow(largest * _NEARLY, whole, not has_backward, margin=False)
            self._excuse_overflow(stored, only_nonfinite=True)
        elif whole.sums:
            self._excuse_overflow(StoredMatmuls(largest * _NEARLY), only_nonfinite=True)

    def _excuse_saturated(self, forward: Profile) -> None:
        """Leaves unjudged what is too sensitive to rounding for the probes to measure.

        Noise on a large constant row swamps a norm's epsilon, and so hides how much the row's
        errors are magnified. Far quieter noise, scaled up, shows it.
        """
        for index, gain in enumerate(_QUIET_GAINS):
            if self.precision.unit * gain < 2.0**-48:
                return
            probe = Probe(index, inputs=False, half=False, gain=gain)
            for comparison, probed in self._probed(Rounding(probe, self.precision, forward)):
                if not comparison.is_exact:
                    moved = (widen(probed) - comparison.truth).abs()
                    comparison.excuse(moved > comparison.allowed * gain)

    def _excuse_near_ties(self, forward: Profile) -> None:
        """Rounding can reorder computed values that nearly tie, and a gradient then jumps.

        Loud noise reorders them all. It shows as a move far beyond what its size explains.
        """
        jumped: dict[Comparison, Tensor] = {}
        for index in range(min(self.precision.probes // 4, _LOUD_PROBES) if forward.kinks else 0):
            probe = Probe(index, inputs=False, gain=_LOUD_GAIN, flush=index == 1)
            for comparison, probed in self._probed(Rounding(probe, self.precision, forward)):
                if not comparison.is_exact:
                    jumps = (widen(probed) - comparison.truth).abs() > 8 * comparison.allowed
                    jumped[comparison] = jumps | jumped.get(comparison, jumps)
                    comparison.excuse(jumps)
        # Of very many that nearly tie, the probes pick some, and the op may pick another.
        for comparison, jumps in jumped.items() if forward.selections else ():
            if 4 * comparison.wrong.sum() <= jumps.sum():
                comparison.excuse(comparison.wrong)

    def _excuse_overflow(self, overflow: Marks, only_nonfinite: bool = False) -> None:
        # A NaN in the forward takes one side of a ReLU, which gives a wrong but finite gradient.
        only_nonfinite &= not (self.has_overflowed and self.forward and self.forward.kinks)
        if only_nonfinite and not self._has_nonfinite():
            return
        for comparison, probed in self._probed(overflow):
            reached = probed != comparison.truth if comparison.is_exact else probed.isnan()
            reached &= ~comparison.truth.isnan() | (self.precision.largest > 1e300)
            if overflow.has_marks and not comparison.is_exact:
                # Where the reference selects a zero, a kernel may multiply by zero.
                reached |= (comparison.truth == 0) & comparison.got.isnan()
            if only_nonfinite:
                reached &= comparison.is_nonfinite
            comparison.overflowed |= comparison.excuse(reached)
        # Also where the marks made the reference raise.
        for comparison in self._pending() if overflow.is_lost else ():
            reached = comparison.is_nonfinite if only_nonfinite else comparison.wrong
            comparison.overflowed |= comparison.excuse(reached)

    def _widen(self, disturbance: Disturbance, factor: float, nonfinite_excuses: bool) -> None:
        for comparison, probed in self._probed(disturbance):
            comparison.widen_by(probed, factor, nonfinite_excuses)
            if nonfinite_excuses and disturbance.is_lost:
                comparison.excuse(comparison.wrong)

    def _probed(self, disturbance: Disturbance) -> Iterator[tuple[Comparison, Tensor]]:
        results: Sequence[Tensor] | None = None
        # Noise can push an input out of the reference's domain. Such a probe says nothing.
        with contextlib.suppress(Exception):
            results = None if self._is_settled() else self.run(disturbance)
        for comparison, probed in zip(self.comparisons, results or ()):
            if comparison.is_wrong and probed.shape == comparison.truth.shape:
                yield comparison, probed

    def _pending(self) -> list[Comparison]:
        return [comparison for comparison in self.comparisons if comparison.is_wrong]

    def _is_settled(self) -> bool:
        return not self._pending()

    def _has_nonfinite(self) -> bool:
        return any((c.wrong & c.is_nonfinite).any() for c in self._pending())

    def _is_lost(self) -> bool:
        return all(comparison.is_hopeless for comparison in self._pending())
