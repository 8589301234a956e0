"""The `memory` check: the op touches only its own memory, and writes all that it returns."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.findings import Finding, Kind
from opfuzz._spec.keys import word

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Reported, Trial
    from opfuzz._execute.outcome import Outcome
    from opfuzz._export.claim import Claim


_ROUNDS = 4


class MemoryCheck(Check):
    name, stage, is_default = "memory", Stage.MEMORY, True
    keys: ClassVar = {
        "upstream": word("The backward may destroy the upstream gradient.", ["scratch"]),
        "masked_loads": word("A Triton kernel may rely on 0 where `other` is missing.", ["zero"]),
        "stray_loads": word("A Triton kernel may load from outside a tensor.", ["ignore"]),
    }

    def run(self, trial: Trial) -> None:
        trial.count("memory", 0)
        spec = self.spec
        for name, (inside, outside) in trial.outcome.changed_elements.items():
            is_input = name in spec.tensors
            may_change = spec.tensors[name].mutated if is_input else "upstream" in self.options
            subject = f"the {name}" if name.startswith("upstream gradient") else name
            if not may_change:
                trial.judged.add(("memory", name))
            if outside:
                message = f"The op wrote to {_elements(outside)} outside {subject}."
                trial.report(Finding("memory", name, Kind.OUT_OF_BOUNDS, message))
            elif inside and not may_change:
                remedy = "give it 'mutated: output' or 'mutated: scratch'"
                remedy = remedy if is_input else "say 'memory: {upstream: scratch}' under checks"
                message = (
                    f"The op changed {_elements(inside)} of {subject}. If that is meant, {remedy}."
                )
                trial.report(Finding("memory", name, Kind.CHANGED, message))
        for label in trial.outcome.overwritten:
            message = f"{label} changed when the op was called again with other inputs."
            trial.report(Finding("memory", label, Kind.OVERWRITTEN, message))

    def explain(self, trial: Trial) -> None:
        """A wrong result that changes with the poison byte was read from invalid memory."""
        from opfuzz._generate.build import POISONS

        suspects = [e for e in trial.reported if e.finding.is_mismatch and not trial.outcome.error]
        other_poison = POISONS[trial.case.poison == POISONS[0]]
        # The backward of a large case takes much memory, and tells nothing about an output.
        is_forward = not any(entry.finding.is_about_gradient for entry in suspects)
        call = self.runner.forward if is_forward and trial.coverage.large else self.runner.run
        # An op that varies from run to run may change with the poison by chance, but not always.
        for poison in [other_poison, trial.case.poison] * _ROUNDS:
            if not suspects:
                return
            other = call(replace(trial.case, poison=poison))
            is_new = poison == other_poison
            suspects = [e for e in suspects if differs(e, trial.outcome, other) == is_new]
        note = "It depends on memory that was never written, or that lies outside an input."
        for entry in suspects:
            subject = entry.finding.subject + ".grad" * entry.finding.is_about_gradient
            entry.finding = replace(
                entry.finding, check=self.name, subject=subject, kind=Kind.POISON, notes=(note,)
            )

    def assertion(self, claim: Claim) -> Iterator[str]:
        calls, subject = claim.calls, claim.finding.subject
        prefix = "upstream gradient of "
        if claim.finding.kind == Kind.OVERWRITTEN:
            yield from calls.forward(claim.case)
            yield f"kept = bits({claim.reach(subject)})"
            for other in claim.case.between:
                yield from calls.other(other, has_backward=False)
            yield f"assert bits({claim.reach(subject)}) == kept, 'a later call changed the result'"
        elif subject.startswith(prefix):
            index = list(claim.case.upstream).index(
                claim.labels.index(subject.removeprefix(prefix))
            )
            *start, last = claim.call()
            yield from start
            yield from _unchanged(claim, f"upstream[{index}]", [last])
        elif subject in claim.case.tensors:
            yield from _unchanged(claim, calls.name(subject), list(claim.call()))
        else:
            yield from claim.call()
            yield "for storage, size in tails:"
            yield "    if storage.nbytes() == size + 4096:"
            yield "        assert set(storage[size:].tolist()) == {POISON}, 'a store past the end'"


def _unchanged(claim: Claim, tensor: str, calling: list[str]) -> Iterator[str]:
    is_inside = claim.finding.kind == Kind.CHANGED
    yield f"before, kept = {tensor}.memory.clone(), {tensor}.detach().clone()"
    yield from calling
    if is_inside:
        yield f"assert bits({tensor}) == bits(kept), 'the op changed it'"
        return
    if (own := claim.calls.spec.tensors.get(claim.finding.subject)) and own.mutated:
        yield f"{tensor}.detach().copy_(kept)"
    yield f"assert torch.equal({tensor}.memory, before), 'the op wrote outside it'"


def differs(entry: Reported, first: Outcome, second: Outcome) -> bool:
    from opfuzz._core.case import same_bits

    finding, wrong = entry.finding, entry.wrong
    label = finding.subject + ".grad" * finding.is_about_gradient
    one, other = first.tensors.get(label), second.tensors.get(label)
    if one is None or other is None or wrong is None or not one.shape == other.shape == wrong.shape:
        return False
    return not same_bits(one[wrong], other[wrong])


def _elements(count: int) -> str:
    return f"{count} element{'s' * (count != 1)}"
