"""The rounding rule: how far each element of a result may lie from the float64 truth.

Probes raise each element's allowance. The excuses are then tried on the elements that are still
wrong.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._oracle import ranges, scans
from opfuzz._oracle.comparison import Comparison, Excuse, distance
from opfuzz._oracle.conditioning import ill_conditioned
from opfuzz._oracle.emulation import half_emulations
from opfuzz._oracle.jumps import accept_other_outcomes
from opfuzz._oracle.perturbation import settle_on_inputs
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.probe import MARGIN, Probe
from opfuzz._oracle.recorder import Run
from opfuzz._oracle.rounding import Rounding
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.taint import Seeds, Taint
from opfuzz._oracle.tape import Tape

_FIRST_PROBES, _PROBES_IF_FAR_OFF = 4, 12
# How much larger than their sum the parts of a gradient may be.
_CANCELLATION = 16


class RoundingRule:
    """Decides the comparisons of a run's results, which are in the order of `tape.results`."""

    def __init__(
        self, comparisons: Sequence[Comparison | None], tape: Tape | None, run: Run | None = None
    ) -> None:
        self._comparisons, self._run = comparisons, run if not tape or tape.has_gaps else None
        groups: dict[bool, dict[int, Comparison]] = {}
        for index, comparison in enumerate(comparisons):
            if tape and comparison and comparison.is_wrong and _matches(tape, index, comparison):
                groups.setdefault(comparison.is_float32_result, {})[index] = comparison
                comparison.origin = comparison.origin or (tape, index)
        self._groups = [_Group(tape, own, run) for own in groups.values() if tape]

    @torch.no_grad()
    def probe(self, count: int = _FIRST_PROBES) -> None:
        """Runs only the first probes, which are enough for most right results."""
        for group in self._groups:
            group.probe_up_to(count)

    def settle(self) -> None:
        if self._run:
            settle_on_inputs(list(filter(None, self._comparisons)), self._run)
        with torch.no_grad():
            for group in self._groups:
                group.settle()


def _matches(tape: Tape, index: int, comparison: Comparison) -> bool:
    return index < len(tape.results) and tape.results[index].layout[0] == comparison.truth.shape


class _Group:
    """Results that are judged at the same precision."""

    def __init__(
        self,
        tape: Tape,
        comparisons: dict[int, Comparison],
        run: Run | None,
        precision: Precision | None = None,
    ) -> None:
        first = next(iter(comparisons.values()))
        self.tape, self.comparisons, self.precision = (
            tape,
            comparisons,
            precision or first.precision,
        )
        self.rounding = Rounding(tape, self.precision, first.is_float32_result)
        self._probes, self._run = 0, run
        # For each gradient of a recurrence, the furthest that any probe moved it.
        self._moves: dict[int, Tensor] = {}

    def settle(self) -> None:
        self.probe_up_to(_FIRST_PROBES)
        if any(c.is_wrong or c.has_large_errors for c in self.comparisons.values()):
            self._settle_remaining()

    def _settle_remaining(self) -> None:
        self._while_wrong(self._overflow, self._near_overflow)
        self._set_aside_repeats()
        self.probe_up_to(_PROBES_IF_FAR_OFF)
        self._set_aside_repeats()
        self._while_wrong(self._jumps, self._stored_in_half, self._underflow, self._chunked_scan)
        if not (was_far_off := self._is_far_off()):
            self._further_probes()
        # An allowance that has blown up passes errors as large as the results. Count those as
        # ill-conditioned where that applies, and pass only the rest.
        passed = {c: c.reopen_large_errors() for c in self.comparisons.values()}
        self._while_wrong(self._ill_conditioned)
        for comparison, elements in passed.items():
            comparison.accept(elements)
        # The elements that were far off may now be excused, and the rest have had few probes.
        if was_far_off and not self._is_far_off():
            self._further_probes()

    def _set_aside_repeats(self) -> None:
        """They stay wrong, and get no further probe or excuse."""
        own = self.comparisons.items()
        self.comparisons = {index: c for index, c in own if not c.repeats_known_failure()}

    def _further_probes(self) -> None:
        self.probe_up_to(self.precision.probes)
        self._while_wrong(self._in_float32)

    def probe_up_to(self, count: int) -> None:
        while self._probes < min(count, self.precision.probes) and self.tape.rounds:
            # Noise explains neither a NaN nor a wrong integer.
            if not any(c.has_wrong_number for c in self.comparisons.values()):
                return
            # Errors may cancel to first order, as a mean's does in a variance. So some late probes,
            # which have only float32's noise, make it as large as is allowed.
            is_full_size = self._probes >= _PROBES_IF_FAR_OFF and self._probes % 4 == 3
            gain = MARGIN if is_full_size else 1
            results = Probe(self.rounding, self._probes, gain).run()
            if results is None and not is_full_size:
                # If the replay fails without noise too, that is a bug in opfuzz, and this raises
                # it.
                self.tape.replay(Probe(self.rounding, 0, gain=0.0))
            for comparison, exact, probed in self._paired(results):
                comparison.allow_move(distance(probed, exact), MARGIN / gain)
            if results and not is_full_size and self.tape.gradients_of and scans.is_scan(self.tape):
                self._running_sums(results)
            self._probes += 1

    def _running_sums(self, results: Sequence[Tensor]) -> None:
        for index, (exact, probed) in enumerate(zip(self.tape.results, results)):
            moved = distance(probed, exact.data)
            self._moves[index] = moved.maximum(self._moves.get(index, moved))
        half = self.precision.half
        unit = half.unit / 4 if half else self.precision.work.unit
        errors = scans.running_sum_errors(self.tape, self.rounding.flow, self._moves, unit)
        for index in errors.keys() & self.comparisons.keys():
            self.comparisons[index].allow_move(self._moves[index] + errors[index], MARGIN)

    def _while_wrong(self, *stages: Callable[[], None]) -> None:
        for stage in stages:
            if any(comparison.is_wrong for comparison in self.comparisons.values()):
                stage()

    def _is_far_off(self) -> bool:
        return all(c.is_far_off for c in self.comparisons.values() if c.is_wrong)

    def _paired(
        self, results: Sequence[Tensor] | None
    ) -> Iterator[tuple[Comparison, Tensor, Tensor]]:
        """Each comparison that is still wrong, with the tape's result and the given one.

        The tape's result is not the truth if that came from NumPy.
        """
        for index, comparison in self.comparisons.items() if results else ():
            if results and comparison.is_wrong:
                yield comparison, self.tape.results[index].data, results[index]

    def _excuse(self, excuse: Excuse, seeds: Seeds, is_finite: bool | None = None) -> None:
        """Excuses what depends on the seeds. `is_finite` picks only finite or nonfinite results."""
        reached = Taint(self.tape, seeds).unknown() if seeds else None
        for comparison, _, unknown in self._paired(reached):
            is_selected = is_finite is None or comparison.got.isfinite() == is_finite
            comparison.excuse(excuse, unknown & is_selected)

    def _overflow(self) -> None:
        self._excuse("overflow", ranges.overflows(self.rounding))

    def _near_overflow(self) -> None:
        """A finite wrong number is excused only after a decision or an output that overflowed."""
        if not self.precision.strict:
            self._excuse("near overflow", ranges.near_overflows(self.rounding), is_finite=False)
            matmuls = ranges.stored_matmuls(self.rounding)
            decided = Taint(self.tape, matmuls).decided if matmuls else {}
            self._excuse("near overflow", {**decided, **ranges.stored_outputs(self.rounding)})

    def _underflow(self) -> None:
        applies = self.tape.rounds and not self.precision.strict
        for index in range(ranges.Flushing.WAYS) if applies else ():
            flushed = ranges.Flushing(
                self.rounding, index, gain=0.0, crosses_jumps=True, has_half=False
            )
            for comparison, exact, probed in self._paired(flushed.run()):
                moved = distance(probed, exact)
                comparison.excuse(
                    "underflow", (moved > 0) & (comparison.error <= 2 * moved + comparison.allowed)
                )

    def _chunked_scan(self) -> None:
        """Allows for the products and partial sums that a chunked scan has and a loop has not."""
        half, work = self.precision.half, self.precision.work
        if self.precision.strict or not scans.is_scan(self.tape):
            return
        for comparison in (c for c in self.comparisons.values() if c.is_wrong):
            inputs = scans.largest_of(self.tape, self.tape.named.values(), comparison.truth)
            sizes = torch.broadcast_tensors(*inputs)
            sizes = torch.stack(sizes).clamp(min=1).sort(0, descending=True).values
            terms = max(max(v.layout[0], default=1) for v in self.tape.named.values())
            comparison.excuse("overflow", sizes.prod(0) > math.sqrt(work.max) / terms)
            stored = sizes[:2].prod(0) * terms
            if self.tape.gradients_of:
                # A backward may store each chunk's share of a gradient in half precision.
                for size in scans.largest_of(self.tape, self.tape.results, comparison.truth):
                    stored = stored.maximum(size * _CANCELLATION)
                if half and comparison.is_float32_result and self.tape.reduces:
                    comparison.allow(finite_size(comparison.truth) * half.unit)
            is_near = stored > (half or work).max
            comparison.excuse("near overflow", is_near & ~comparison.got.isfinite())
            flushed = sizes[:3].prod(0) * terms * max(work.tiny, (half or work).subnormal)
            comparison.excuse("underflow", comparison.error <= comparison.allowed + flushed)

    def _stored_in_half(self) -> None:
        """Really rounds to half. Noise cannot model logits with a large offset becoming equal."""
        for kernel, *noisy in half_emulations(self.rounding):
            if not any(comparison.is_wrong for comparison in self.comparisons.values()):
                return
            for comparison, exact, probed in self._paired(stored := kernel.run()):
                if comparison.is_float32_result:
                    comparison.accept_near(probed, 0.0, comparison.wrong)
                else:
                    comparison.allow_move(distance(probed, exact), 2)
            for emulation in noisy:
                self._accept_around(stored, emulation)

    def _accept_around(self, centre: Sequence[Tensor] | None, noisy: Probe) -> None:
        pending = {i: c for i, c in self.comparisons.items() if c.is_wrong}
        if centre and pending and (results := noisy.run()):
            for i, comparison in pending.items():
                moved = distance(results[i], centre[i]).nan_to_num(0.0, 0.0)
                comparison.accept_near(centre[i], moved * MARGIN, centre[i].isfinite())

    def _in_float32(self) -> None:
        """Few of the probes so far had only float32's noise. A case in float32 would get all."""
        if self.precision.half:
            wide = replace(self.precision, half=None)
            _Group(self.tape, self.comparisons, self._run, wide).probe_up_to(wide.probes)

    def _jumps(self) -> None:
        accept_other_outcomes(self.rounding, self.comparisons, self._run)

    def _ill_conditioned(self) -> None:
        """A NaN is excused only if the reference's own formula loses all its digits."""
        for is_finite in (True, False) if self.tape.rounds else ():
            if any(
                (c.got.isfinite()[c.wrong] == is_finite).any() for c in self.comparisons.values()
            ):
                self._excuse(
                    "ill-conditioned", ill_conditioned(self.rounding, not is_finite), is_finite
                )
