"""Tells which findings need extreme inputs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError
from opfuzz._core.findings import Finding, Kind, Severity
from opfuzz._execute import device as devices
from opfuzz._generate.ordinary import ordinary_twin
from opfuzz._spec.model import Spec

OF_TWIN = "It happened with ordinary values in place of this case's extreme ones."


def graded(
    spec: Spec, case: Case, findings: Sequence[Finding], judge: Callable[[Case], Sequence[Finding]]
) -> tuple[Finding, ...]:
    """Marks a finding `extreme` if it goes away when the inputs are made ordinary.

    `judge` gives the findings of another case, each `wrong` or `imprecise`.
    """
    if any(finding.kind == Kind.CAPTURE for finding in findings):
        # After a failed capture, torch's allocator and generator may be of no further use.
        return tuple(findings)
    # Confirming a wrong frequency can take millions of draws.
    gradable = [finding for finding in findings if not (finding.known or finding.is_statistical)]
    with_upstream = any(finding.may_need_backward for finding in gradable)
    try:
        if not gradable or not (twin := ordinary_twin(spec, case, with_upstream)):
            return tuple(findings)
        others = judge(twin)
        extreme = [f for f in gradable if not any(_confirms(other, f) for other in others)]
        # Report what corrupted the process, or the next case would be blamed for it.
        corrupting = [replace(f, notes=(*f.notes, OF_TWIN)) for f in others if f.corrupts_process]
        if extreme and not corrupting and all(not finding.is_timeout for finding in extreme):
            # An op that keeps state, or fails by chance, may pass on any second call.
            again = {finding.place for finding in judge(case)}
            extreme = [finding for finding in extreme if finding.place in again]
    except Exception as error:
        if isinstance(error, OpfuzzError) or devices.is_out_of_memory(error):
            return tuple(findings)
        raise
    regraded = [replace(f, severity=Severity.EXTREME) if f in extreme else f for f in findings]
    added = [new for new in corrupting if all(new.place != f.place for f in findings)]
    return *regraded, *added


def _confirms(ordinary: Finding, finding: Finding) -> bool:
    return not ordinary.known and ordinary.place == finding.place and ordinary.rank <= finding.rank
