"""Calls a random op many times, and checks that every draw is possible."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.invariant import run as invariants
from opfuzz._checks.sample.distributions.base import Distribution
from opfuzz._core.case import Case, first_index
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import at, number
from opfuzz._execute import seeds
from opfuzz._execute.outcome import Outcome
from opfuzz._execute.planting import PlantingMode
from opfuzz._execute.repeat import Call, Repeater
from opfuzz._execute.results import on_host

# Draws are validated in batches, since one call's would cost more to validate than to make.
_BATCH_DRAWS, _BATCH_CALLS = 2**16, 256


@dataclass
class FailedCall(Exception):
    """Without a finding, the call raised or broke an invariant, which other checks report."""

    outcome: Outcome
    finding: Finding | None = None
    # Set if the call failed on a planted value for which no real seed was found.
    planted_note: str | None = None
    # The fraction of calls that fail, if known.
    rate: float | None = None

    @property
    def kind(self) -> str:
        return self.finding.kind if self.finding else type(self.outcome.error).__name__

    def explained(self, finding: Finding) -> Finding:
        """The finding with a note on whether it has a real seed."""
        if finding.is_statistical or finding.is_about_memory:
            return finding
        case = self.outcome.case
        if self.planted_note:
            note = self.planted_note
        elif case.skip and case.skip.device in case.rng_state:
            statements = seeds.statements(case.seed, case.skip)
            note = f"It has a real seed. Just before the call: {statements}"
        else:
            note = "It has a real seed. The case holds the RNG state from just before the call."
        # The low excess makes the shrinker prefer a real seed to a smaller case with a plant.
        excess = 1.0 if case.plant else finding.excess
        return replace(finding, notes=(*finding.notes, note), excess=excess, rate=self.rate)


class DrawLoop:
    """Makes and validates the calls on one case. Every method may raise FailedCall."""

    def __init__(self, trial: Trial, distribution: Distribution, repeater: Repeater) -> None:
        self.trial, self.distribution, self.repeater = trial, distribution, repeater
        self._invariants = invariants.Repeated(trial) if trial.spec.invariants else None
        self._of = distribution.options.get("of")
        self._label = self._of.text if self._of else "out"
        # The draws of the trial's own call.
        self.first = distribution.draws_in(trial.outcome.result, trial.outcome.outputs)
        if form_error := distribution.form_error(self.first):
            raise FailedCall(trial.outcome, Finding("sample", "out", *form_error))
        # The number of draws in one call.
        self.size = 0 if self.first is None else self.first.numel()
        self.calls, self.seconds = 0, 0.0
        if self.first is not None and (found := self._first_impossible(self.first[None])):
            raise FailedCall(trial.outcome, found[1])

    def once(self, case: Case, mode: PlantingMode | None = None) -> tuple[Call, Tensor | None]:
        """One call from the RNG state of this case. It is not counted in `calls`."""
        self.repeater.restart(case)
        try:
            call = self.repeater.call(mode)
            draws = self._check_call(call)
        finally:
            self.trial.watch("judge", None)
        if draws is not None:
            self._validate(draws[None], [call])
        return call, draws

    def batches(self, calls: int, deadline: float = math.inf) -> Iterator[Tensor]:
        """The draws of further calls, stacked along the first dim. At least one call is made."""
        max_calls = min(max(_BATCH_DRAWS // max(self.size, 1), 1), _BATCH_CALLS)
        while calls > 0:
            began = time.monotonic()
            batch, made = self._batch(min(calls, max_calls), deadline)
            calls -= len(made)
            try:
                if batch is not None:
                    self._validate(batch, made)
            finally:
                self.seconds += time.monotonic() - began
            if batch is not None:
                yield batch
            if time.monotonic() > deadline:
                return

    def can_afford(self, calls: float, seconds: float) -> bool:
        """Whether this many calls would fit in this time, at the speed so far."""
        return calls * self.seconds <= seconds * self.calls

    def _batch(self, max_calls: int, deadline: float) -> tuple[Tensor | None, list[Call]]:
        made: list[Call] = []
        batch: Tensor | None = None
        try:
            while len(made) < max_calls and not (made and time.monotonic() > deadline):
                made.append(self.repeater.call())
                self.calls += 1
                if (draws := self._check_call(made[-1])) is not None:
                    # Copied at once, as an op may return the same buffer every time.
                    if batch is None:
                        batch = draws.new_empty((max_calls, *draws.shape))
                        slots = batch.unbind()
                    slots[len(made) - 1].copy_(draws)
                made[-1].result = None
        finally:
            self.trial.watch("judge", None)
        return None if batch is None else batch[: len(made)], made

    def _check_call(self, call: Call) -> Tensor | None:
        """Runs the checks that cannot wait for a batch, and returns the call's draws, if any."""
        if call.error:
            raise FailedCall(self.repeater.outcome(call))
        result = on_host(call.result) if self._of or self._invariants else call.result
        if self._invariants and not self._invariants.hold_exactly(result):
            outcome = self.repeater.outcome(call)
            if not self._invariants.hold(outcome):
                raise FailedCall(outcome)
        if not self.size:
            return None
        draws, first = self.distribution.draws_in(result), self.first
        assert first is not None
        if draws is None or draws.shape != first.shape or draws.dtype != first.dtype:
            if not self.distribution.chunk_size:
                # With invariants alone, a result may have any shape.
                return first.to(self.repeater.device)
            message = f"The shape or dtype of {self._label} changes from one call to the next."
            raise FailedCall(self.trial.outcome, Finding("sample", "out", Kind.SHAPE, message))
        return draws.detach() if draws.requires_grad else draws

    def _validate(self, batch: Tensor, calls: Sequence[Call]) -> None:
        if found := self._first_impossible(batch):
            index, finding = found
            # The calls after the one that failed do not count.
            self.calls -= len(calls) - 1 - index
            raise FailedCall(Outcome(self.repeater.case_of(calls[index])), finding)

    def _first_impossible(self, batch: Tensor) -> tuple[int, Finding] | None:
        for kind, bad in self.distribution.impossible(batch) if self.size else ():
            if bad.any():
                bad = bad.reshape(batch.shape)
                call, *index = first_index(bad)
                value = number(batch[call][tuple(index)].item(), batch.dtype)
                label = self._label if self._label.isidentifier() else f"({self._label})"
                message = (
                    f"{int(bad[call].sum())} of {self.size} draws impossible. "
                    f"{at(label, index)} = {value}, {self.distribution.why(kind, index)}."
                )
                return call, Finding("sample", "out", kind, message)
        return None


def fraction_different(first: Tensor, second: Tensor) -> float:
    first, second = first.cpu(), second.cpu()
    return float(((first != second) & ~(first.isnan() & second.isnan())).double().mean())


def with_draws(outcome: Outcome, draws: int) -> Outcome:
    """Records in the case how many draws a replay must make."""
    return replace(outcome, case=replace(outcome.case, draws=draws))
