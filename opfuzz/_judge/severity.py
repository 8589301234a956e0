"""Tells which findings need extreme inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Severity
from opfuzz._execute import device as devices
from opfuzz._generate.ordinary import ordinary_twin
from opfuzz._spec.model import Spec

OF_TWIN = "It happened with ordinary values in place of this case's extreme ones."


def graded(
    spec: Spec, case: Case, findings: Sequence[Finding], judge: Callable[[Case], Sequence[Finding]]
) -> tuple[Finding, ...]:
    """`judge` gives the findings of another case, each `wrong` or `imprecise`."""
    # Confirming a wrong frequency can take millions of draws.
    asked = [finding for finding in findings if not (finding.known or finding.is_statistical)]
    with_upstream = any(finding.may_need_backward for finding in asked)
    try:
        if not asked or not (twin := ordinary_twin(spec, case, with_upstream)):
            return tuple(findings)
        others = judge(twin)
        extreme = [f for f in asked if not any(_bears_out(other, f) for other in others)]
        # Whoever holds the process must hear of these, or the next case would get the blame.
        harms = [replace(f, notes=(*f.notes, OF_TWIN)) for f in others if f.corrupts_process]
        if extreme and not harms and all(not finding.is_timeout for finding in extreme):
            # An op that keeps state, or fails by chance, may pass on any second call.
            again = {finding.place for finding in judge(case)}
            extreme = [finding for finding in extreme if finding.place in again]
    except Exception as error:
        if isinstance(error, OpfuzzError) or devices.is_out_of_memory(error):
            return tuple(findings)
        raise
    own = [replace(f, severity=Severity.EXTREME) if f in extreme else f for f in findings]
    return (*own, *(harm for harm in harms if all(harm.place != f.place for f in findings)))


def _bears_out(ordinary: Finding, finding: Finding) -> bool:
    return ordinary.place == finding.place and ordinary.rank <= finding.rank
