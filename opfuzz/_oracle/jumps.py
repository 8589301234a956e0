"""Principle 1 at a jump: if rounding can turn a decision, the other outcome is right too."""

from collections.abc import Mapping

import torch
from torch import Tensor

from opfuzz._core.formats import format_of
from opfuzz._oracle.comparison import Comparison, distance
from opfuzz._oracle.emulation import Emulation
from opfuzz._oracle.probe import MARGIN, Probe
from opfuzz._oracle.recorder import Run, record
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.tape import Tape

# Each is tried both ways, so that one of the two leans towards any jump nearby.
_GAINS = (MARGIN, -MARGIN, MARGIN / 4, -MARGIN / 4, MARGIN, -MARGIN)
_PROBES_WITHOUT_A_JUMP, _OWN_PROBES = 12, 4


def accept_other_outcomes(
    rounding: Rounding, comparisons: Mapping[int, Comparison], run: Run | None
) -> None:
    """The comparisons are by position among the tape's results."""
    tape = rounding.tape
    if not (tape.has_kinks and any(step.is_decision or step.samples_grid for step in tape.steps)):
        return
    is_gradient = any(step.is_backward for step in tape.steps)
    outcomes = {i: _Outcomes(c, tape.results[i].data, is_gradient) for i, c in comparisons.items()}
    # Real rounding also makes ties, which noise never does.
    probes: list[Probe] = [Emulation(rounding, stores_half=True)]
    for index in range(max(rounding.precision.probes // 2, len(_GAINS))):
        gain = _GAINS[index % len(_GAINS)]
        probes.append(Probe(rounding, index // 2, gain, is_strict=True, is_free=True))
    for count in range(len(probes)):
        pending = {i: own for i, own in outcomes.items() if comparisons[i].is_wrong}
        has_hope = count <= _PROBES_WITHOUT_A_JUMP or any(o.has_jumped() for o in pending.values())
        if not (pending and has_hope):
            return
        free = probes.pop(0)
        noisy = free.run()
        if not free.decisions:
            continue
        # The same decisions, without the noise that turned them.
        clean = noisy and Probe(rounding, 0, gain=0.0, decisions=free.decisions).run()
        if not clean and run:
            # They have changed a shape, as routing does, so the reference itself must follow them.
            other = _following(run, free)
            noisy = clean = [value.data.detach() for value in other.results] if other else None
        if clean and noisy:
            for position, own in pending.items():
                own.add(clean[position], noisy[position])
            near = {i: comparisons[i] for i, own in pending.items() if own.is_near(clean[i])}
            if near and run:
                _accept_with_own_rounding(rounding, _following(run, free), near)


def _following(run: Run, probe: Probe) -> Tape | None:
    with torch.enable_grad():
        return record(run, {step.number: own for step, own in probe.decisions.items()})


def _accept_with_own_rounding(
    rounding: Rounding, other: Tape | None, comparisons: Mapping[int, Comparison]
) -> None:
    """A jump may move terms into a sum that had none, and so had no rounding to allow for."""
    if not other:
        return
    own = Rounding(other, rounding.precision, rounding.is_wide)
    for results in filter(None, (Probe(own, index).run() for index in range(_OWN_PROBES))):
        for position, comparison in comparisons.items():
            truth = other.results[position].data.detach()
            if truth.shape == comparison.truth.shape:
                room = distance(results[position], truth).nan_to_num(0.0, 0.0) * MARGIN
                comparison.accept_near(truth, room, distance(truth, comparison.truth) > 0)


class _Outcomes:
    """The values that one result took when decisions came out otherwise."""

    def __init__(self, comparison: Comparison, exact: Tensor, is_gradient: bool) -> None:
        self._comparison, self._exact, self._is_gradient = comparison, exact, is_gradient
        self._low = self._high = torch.zeros(exact.shape, dtype=torch.float64)
        self._has_three = torch.zeros_like(comparison.wrong)

    def has_jumped(self) -> bool:
        return bool(((self._low < self._high) & self._comparison.wrong).any())

    def is_near(self, other: Tensor) -> bool:
        """Whether the rounding of a sum that cancels might part a wrong element from `other`."""
        comparison = self._comparison
        if comparison.is_exact or not comparison.is_wrong or other.shape != self._exact.shape:
            return False
        reach = finite_size(other).max() * format_of(comparison.dtype).eps * MARGIN**2
        has_jumped = comparison.wrong & (distance(other, self._exact) > 0)
        return bool((has_jumped & (distance(comparison.got, other) <= reach)).any())

    def add(self, other: Tensor, noisy: Tensor) -> None:
        comparison, low, high = self._comparison, self._low, self._high
        if other.shape != self._exact.shape:
            return
        room = distance(noisy, other).nan_to_num(0.0, 0.0) * 2
        comparison.accept_near(other, room, distance(other, self._exact) > 0)
        if other.is_complex():
            return
        jump = (other.double() - self._exact.double()).nan_to_num(0.0, 0.0, 0.0)
        room = room + comparison.allowed
        is_new = torch.stack([jump, jump - low, jump - high]).abs().amin(0) > room
        self._has_three |= is_new & (low < high)
        self._low, self._high = low, high = low.minimum(jump * is_new), high.maximum(jump * is_new)
        error = comparison.got.real.double() - self._exact.double()
        outside = (error - error.clamp(low, high)).abs()
        if self._is_gradient:
            # Rounding may make a tie, which shares the gradient out.
            comparison.accept((low < high) & (outside <= room))
        # Several decisions meet here, and the probes try only some of their combinations.
        comparison.excuse("near ties", self._has_three & (outside <= high - low + room))
