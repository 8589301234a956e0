"""An op that updates a cache in place leaves the other slots exactly as they were."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check
from opfuzz._core.findings import Finding, Kind

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class OtherSlotsCheck(Check):
    """The reference check allows any element some rounding. An untouched slot gets none."""

    name, keys = "other slots", None

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return bool(spec.written) and "memory" in spec.checks

    def run(self, trial: Trial) -> None:
        from opfuzz._core.case import first_index
        from opfuzz._core.preview import at, number
        from opfuzz._oracle.taint import copied_from

        for position, label in enumerate(trial.outcome.outputs):
            comparison, name = trial.compared.get(label), trial.outcome.in_place.get(label)
            if not (comparison and name) or comparison.is_exact:
                continue
            before = trial.reference.inputs[name]
            if before.shape != comparison.truth.shape:
                continue
            # A copy may flush a subnormal value.
            changed = (comparison.truth == before) & (comparison.got != before)
            changed &= before.abs() >= trial.precision.work.tiny
            if not (changed.any() and (tape := trial.reference.tape)):
                continue
            if (changed := changed & copied_from(tape, name)[position]).any():
                index = first_index(changed)
                old, new = (
                    number(t[index].item(), comparison.dtype) for t in (before, comparison.got)
                )
                message = (
                    f"The op changed {int(changed.sum())} of the elements that the reference "
                    f"leaves alone. {at(name, index)} was {old}, and is {new}."
                )
                finding = Finding("memory", name, Kind.OTHER_SLOTS, message)
                trial.report(finding, changed, index, self.name)

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._core.preview import at

        element = at(claim.calls.name(claim.finding.subject), claim.evidence)
        yield f"kept = {element}.item()"
        yield from claim.call(has_backward=False)
        yield f"expect({element}, kept)"
