"""The `topk` check: `(values, indices)` are right under some order of ties."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, ClassVar

from opfuzz._checks.common.base import Check, Stage
from opfuzz._checks.common.evidence import Element
from opfuzz._core.findings import Kind
from opfuzz._spec.keys import code

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim


class TopkCheck(Check):
    name, stage, replaces = "topk", Stage.VALUES, ("reference",)
    keys: ClassVar = {
        "of": code("The tensor that is selected from, along its last dim."),
        "largest": code("Default: true."),
        "sorted": code("Default: true."),
        "gather": code("A tensor whose entries at the same indices are a third output."),
    }
    required = ("of",)

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.topk import run

        run.check(trial)

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._core.preview import at
        from opfuzz._export import literals

        calls, options, evidence = claim.calls, self.options, claim.evidence
        yield claim.copies()
        yield from claim.call(has_backward=False)
        yield from claim.on_cpu(in_float64=True)
        of = options["gather" if isinstance(evidence, Element) and evidence.position else "of"]
        yield f"picked, used = {calls.output(1)}.cpu().long(), {calls.source.of(of)}"
        yield "assert ((picked >= 0) & (picked < used.shape[-1])).all(), picked"
        yield "assert picked.sort().values.diff().all(), picked"
        if not isinstance(evidence, Element):
            return
        inputs, error = claim.case.sizes, literals.rounded_up(evidence.error)
        yield "picked = used.gather(-1, picked)"
        if claim.finding.kind == Kind.VALUES:
            got = at(calls.output(evidence.position), evidence.index)
            yield f"expect({got}, {at('picked', evidence.index)}.item(), {error})"
            return
        largest, ordered = (k not in options or options[k](inputs) for k in ("largest", "sorted"))
        if not ordered:
            yield f"picked = picked.sort(descending={bool(largest)}).values"
        yield f"expect({at('picked', evidence.index)}, {literals.scalar(evidence.right)}, {error})"
