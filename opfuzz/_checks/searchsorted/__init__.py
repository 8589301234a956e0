"""The `searchsorted` check: each index obeys the inequality that defines it, exactly."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from opfuzz._checks.common.base import Check, Stage
from opfuzz._checks.common.evidence import Element
from opfuzz._spec.keys import code

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._core.case import Case
    from opfuzz._export.claim import Claim


class SearchsortedCheck(Check):
    name, stage, replaces = "searchsorted", Stage.VALUES, ("reference",)
    keys: ClassVar = {
        "sequence": code("The sorted tensor."),
        "values": code("What is looked up."),
        "right": code("Whether an index goes after its ties."),
        "sorter": code("Indices that sort the sequence."),
        "out_int32": code("Whether the indices are int32."),
    }
    required = "sequence", "values"

    def prepare(self, case: Case) -> None:
        from opfuzz._checks.searchsorted import run

        run.operands(self.spec, case.sizes | {n: o.values for n, o in case.tensors.items()})

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.searchsorted import run

        run.check(trial)

    def assertion(self, claim: Claim) -> Iterator[str]:
        out, evidence = claim.calls.output(0), claim.evidence
        yield from claim.call(has_backward=False)
        if isinstance(evidence, Element):
            yield claim.expect(out, evidence.index, evidence.right)
        else:
            yield f"assert {out}.dtype in (torch.int32, torch.int64)"
