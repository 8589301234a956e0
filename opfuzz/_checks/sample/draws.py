"""Makes a random op's draws, and holds every one of them to what is possible."""

import contextlib
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.invariant import run as invariants
from opfuzz._checks.sample.laws.law import Law
from opfuzz._core.case import Case, first_index
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.preview import at, number
from opfuzz._execute import streams
from opfuzz._execute.call import Outcome
from opfuzz._execute.planting import Planter
from opfuzz._execute.repeat import Call, Repeater, on_host
from opfuzz._execute.results import as_tensor, leaves

# Validating one call's draws alone would cost more than making them.
_BATCH_DRAWS, _BATCH_CALLS = 2**16, 256


@dataclass
class Caught(Exception):
    """A call that failed. Without a finding, it raised or broke an invariant."""

    outcome: Outcome
    finding: Finding | None = None
    # Where its random numbers came from.
    origin: str | None = None
    # Failing calls among all calls, where the odds are known.
    rate: float | None = None

    @property
    def kind(self) -> str:
        return self.finding.kind if self.finding else type(self.outcome.error).__name__

    def explained(self, finding: Finding) -> Finding:
        """Says whether the failure has a real seed."""
        if finding.is_statistical or finding.is_about_memory:
            return finding
        case, origin = self.outcome.case, self.origin
        if not origin and case.skip and case.skip.device in case.rng_state:
            statements = streams.statements(case.seed, case.skip)
            origin = f"It has a real seed. Just before the call: {statements}"
        origin = (
            origin or "It has a real seed. The case holds the RNG state from just before the call."
        )
        # A shrinker keeps a real seed rather than a smaller case.
        excess = 1.0 if case.plant else finding.excess
        return replace(finding, notes=(*finding.notes, origin), excess=excess, rate=self.rate)


class Drawer:
    """Its methods raise Caught."""

    def __init__(self, trial: Trial, law: Law, repeater: Repeater) -> None:
        self.trial, self.law, self.repeater = trial, law, repeater
        self._invariants = invariants.Repeated(trial) if trial.spec.invariants else None
        self._of = law.options.get("of")
        self._label = self._of.text if self._of else "out"
        self.first = draws_in(self.law, trial.outcome.result, trial.outcome.outputs)
        if misfit := law.misfit(self.first):
            raise Caught(trial.outcome, Finding("sample", "out", *misfit))
        self.size = 0 if self.first is None else self.first.numel()
        self.calls, self.seconds = 0, 0.0
        if self.first is not None and (found := self._first_impossible(self.first[None])):
            raise Caught(trial.outcome, found[1])

    def once(self, case: Case, planter: Planter | None = None) -> tuple[Call, Tensor | None]:
        """One call from the RNG state of this case. It is not counted."""
        self.repeater.restart(case)
        with self._judging():
            call = self.repeater.call(planter)
            draws = self._accepted(call)
        if draws is not None:
            self._validate(draws[None], [call])
        return call, draws

    def batches(self, calls: int, deadline: float = math.inf) -> Iterator[Tensor]:
        """Further calls, one after another along the first dim. At least one is made."""
        most = min(max(_BATCH_DRAWS // max(self.size, 1), 1), _BATCH_CALLS)
        while calls > 0:
            began = time.monotonic()
            batch, made = self._batch(min(calls, most), deadline)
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
        return calls * self.seconds <= seconds * self.calls

    def _batch(self, most: int, deadline: float) -> tuple[Tensor | None, list[Call]]:
        made: list[Call] = []
        batch: Tensor | None = None
        with self._judging():
            while len(made) < most and not (made and time.monotonic() > deadline):
                made.append(self.repeater.call())
                self.calls += 1
                if (draws := self._accepted(made[-1])) is not None:
                    # Copied at once, as an op may return the same buffer every time.
                    if batch is None:
                        batch = draws.new_empty((most, *draws.shape))
                        slots = batch.unbind()
                    slots[len(made) - 1].copy_(draws)
                made[-1].result = None
        return None if batch is None else batch[: len(made)], made

    def _accepted(self, call: Call) -> Tensor | None:
        """Makes the checks that cannot wait for a batch. Gives the draws, if there are any."""
        if call.error:
            raise Caught(self.repeater.outcome(call))
        result = on_host(call.result) if self._of or self._invariants else call.result
        if self._invariants and not self._invariants.hold_exactly(result):
            outcome = self.repeater.outcome(call)
            if not self._invariants.hold(outcome):
                raise Caught(outcome)
        if not self.size:
            return None
        draws, first = draws_in(self.law, result), self.first
        assert first is not None
        if draws is None or draws.shape != first.shape or draws.dtype != first.dtype:
            if not self.law.chunk:
                # With invariants alone, a result may have any shape.
                return first.to(self.repeater.device)
            message = f"The shape or dtype of {self._label} changes from one call to the next."
            raise Caught(self.trial.outcome, Finding("sample", "out", Kind.SHAPE, message))
        return draws.detach() if draws.requires_grad else draws

    def _validate(self, batch: Tensor, calls: Sequence[Call]) -> None:
        if found := self._first_impossible(batch):
            self.calls -= len(calls) - 1 - found[0]
            raise Caught(Outcome(self.repeater.case_of(calls[found[0]])), found[1])

    def _first_impossible(self, batch: Tensor) -> tuple[int, Finding] | None:
        for kind, bad in self.law.impossible(batch) if self.size else ():
            if bad.any():
                call, *index = first_index(bad := bad.reshape(batch.shape))
                value = number(batch[call][tuple(index)].item(), batch.dtype)
                label = self._label if self._label.isidentifier() else f"({self._label})"
                message = (
                    f"{int(bad[call].sum())} of {self.size} draws impossible. "
                    f"{at(label, index)} = {value}, {self.law.why(kind, index)}."
                )
                return call, Finding("sample", "out", kind, message)
        return None

    @contextlib.contextmanager
    def _judging(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.trial.watch("judge", None)


def draws_in(law: Law, result: Any, outputs: dict[str, Any] | None = None) -> Tensor | None:
    if of := law.options.get("of"):
        result, outputs = of.evaluate(law.inputs | {"out": result}), None
    if type(result) is Tensor and law.holds_draws(result):
        return result
    tensors = map(as_tensor, (outputs or dict(leaves(result))).values())
    return next((t for t in tensors if t is not None and law.holds_draws(t)), None)


def differing_share(first: Tensor, second: Tensor) -> float:
    first, second = first.cpu(), second.cpu()
    return float(((first != second) & ~(first.isnan() & second.isnan())).double().mean())


def with_draws(outcome: Outcome, draws: int) -> Outcome:
    return replace(outcome, case=replace(outcome.case, draws=draws))
