"""Principle 1 at a jump: if rounding can flip a decision, the other outcome is right too."""

from collections.abc import Mapping

import torch
from torch import Tensor

from opfuzz._core.case import is_float8
from opfuzz._oracle.comparison import Comparison, distance
from opfuzz._oracle.emulation import Emulation
from opfuzz._oracle.precision import own_rounding
from opfuzz._oracle.probe import MARGIN, Probe
from opfuzz._oracle.recorder import Run, record
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.tape import Tape

# Each noise is tried with both signs, so that one of the two moves towards any nearby jump.
_GAINS = (MARGIN, -MARGIN, MARGIN / 4, -MARGIN / 4, MARGIN, -MARGIN)
_PROBES_WITHOUT_A_JUMP, _PROBES_PER_OUTCOME = 12, 4


def accept_other_outcomes(
    rounding: Rounding, comparisons: Mapping[int, Comparison], run: Run | None
) -> None:
    """The comparisons are by position among the tape's results."""
    tape = rounding.tape
    if not (tape.has_kinks and any(step.is_decision or step.samples_grid for step in tape.steps)):
        return
    is_gradient = any(step.is_backward for step in tape.steps)
    outcomes = {i: _Outcomes(c, tape.results[i].data, is_gradient) for i, c in comparisons.items()}
    # Real rounding can also create ties, which noise never does. A gradient may take either side.
    sides = (None, 1, -1) if is_gradient else (None, 0)
    probes: list[Probe] = [Emulation(rounding, stores_half=True, threshold_side=s) for s in sides]
    for index in range(max(rounding.precision.probes // 2, len(_GAINS))):
        gain = _GAINS[index % len(_GAINS)]
        probes.append(Probe(rounding, index // 2, gain, same_formula=True, crosses_jumps=True))
    for count in range(len(probes)):
        pending = {i: own for i, own in outcomes.items() if comparisons[i].is_wrong}
        is_promising = count < len(sides) + _PROBES_WITHOUT_A_JUMP or any(
            o.has_jumped() for o in pending.values()
        )
        if not (pending and is_promising):
            return
        probe = probes.pop(0)
        noisy = probe.run()
        if not probe.decisions:
            continue
        # Replay the flipped decisions without the noise that flipped them.
        clean = noisy and Probe(rounding, 0, gain=0.0, decisions=probe.decisions).run()
        if not clean and run:
            # The decisions changed a shape, as expert routing does. The tape cannot replay that, so
            # rerun the reference with them.
            other = _record_with_decisions(run, probe)
            noisy = clean = [value.data.detach() for value in other.results] if other else None
        if clean and noisy:
            for position, own in pending.items():
                own.add(clean[position], noisy[position])
            near = {i: comparisons[i] for i, own in pending.items() if own.is_near(clean[i])}
            if near and run:
                _accept_with_own_rounding(rounding, _record_with_decisions(run, probe), near)


def _record_with_decisions(run: Run, probe: Probe) -> Tape | None:
    with torch.enable_grad():
        return record(run, {step.number: own for step, own in probe.decisions.items()})


def _accept_with_own_rounding(
    rounding: Rounding, other: Tape | None, comparisons: Mapping[int, Comparison]
) -> None:
    """Probes the other outcome's tape, where a sum may have terms that it had not before."""
    if not other:
        return
    own = Rounding(other, rounding.precision, rounding.is_float32_result)
    for results in filter(None, (Probe(own, index).run() for index in range(_PROBES_PER_OUTCOME))):
        for position, comparison in comparisons.items():
            truth = other.results[position].data.detach()
            if truth.shape == comparison.truth.shape:
                tolerance = distance(results[position], truth).nan_to_num(0.0, 0.0) * MARGIN
                comparison.accept_near(truth, tolerance, distance(truth, comparison.truth) > 0)


class _Outcomes:
    """The values that one result took when decisions were flipped."""

    def __init__(self, comparison: Comparison, exact: Tensor, is_gradient: bool) -> None:
        self._comparison, self._exact, self._is_gradient = comparison, exact, is_gradient
        self._low = self._high = torch.zeros(exact.shape, dtype=torch.float64)
        self._has_several_jumps = torch.zeros_like(comparison.wrong)

    def has_jumped(self) -> bool:
        return bool(((self._low < self._high) & self._comparison.wrong).any())

    def is_near(self, other: Tensor) -> bool:
        """Whether a wrong element is so near `other` that a cancelling sum may explain it."""
        comparison = self._comparison
        if comparison.is_exact or not comparison.is_wrong or other.shape != self._exact.shape:
            return False
        reach = finite_size(other).max() * own_rounding(comparison.dtype).eps * MARGIN**2
        has_jumped = comparison.wrong & (distance(other, self._exact) > 0)
        return bool((has_jumped & (distance(comparison.got, other) <= reach)).any())

    def add(self, other: Tensor, noisy: Tensor) -> None:
        comparison, low, high = self._comparison, self._low, self._high
        if other.shape != self._exact.shape:
            return
        tolerance = distance(noisy, other).nan_to_num(0.0, 0.0) * 2
        comparison.accept_near(other, tolerance, distance(other, self._exact) > 0)
        if other.is_complex():
            return
        jump = (other.double() - self._exact.double()).nan_to_num(0.0, 0.0, 0.0)
        tolerance = tolerance + comparison.allowed
        is_new = torch.stack([jump, jump - low, jump - high]).abs().amin(0) > tolerance
        self._has_several_jumps |= is_new & (low < high)
        self._low, self._high = low, high = low.minimum(jump * is_new), high.maximum(jump * is_new)
        error = comparison.got.real.double() - self._exact.double()
        outside = (error - error.clamp(low, high)).abs()
        if self._is_gradient or is_float8(comparison.dtype):
            # Rounding may create a tie, which splits the gradient between the outcomes. And where
            # a cast can reach a code, it can reach those on the way to it.
            comparison.accept((low < high) & (outside <= tolerance))
        # Several decisions affect these elements, and the probes try only some combinations.
        comparison.excuse(
            "near ties", self._has_several_jumps & (outside <= high - low + tolerance)
        )
