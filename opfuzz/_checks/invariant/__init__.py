"""The spec's `invariants`: expressions over the inputs and the result that must be true."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check
from opfuzz._checks.common.evidence import Closeness

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class InvariantCheck(Check):
    name, keys = "invariant", None

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return bool(spec.invariants)

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.invariant import run

        run.check(trial)

    def assertion(self, claim: Claim) -> Iterator[str]:
        invariant = next(
            invariant
            for invariant in self.spec.invariants
            if invariant.text == claim.finding.subject
        )
        yield from before_predicate(claim)
        yield f"assert torch.as_tensor({claim.calls.source.of(invariant)}).all(), out"


def before_predicate(claim: Claim) -> Iterator[str]:
    """Calls the op, and binds the names that an invariant or a spec's own check may use."""
    from opfuzz._export import literals

    yield claim.copies()
    yield from claim.call(has_backward=False)
    yield "out = on_cpu(out)"
    yield from claim.on_cpu()
    if isinstance(claim.evidence, Closeness):
        errors = map(literals.rounded_up, (claim.evidence.absolute, claim.evidence.relative))
        yield f"ABSOLUTE, RELATIVE = {', '.join(errors)}"
