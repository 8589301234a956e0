"""How a further case compares with a failure. One that does not fail alike need not pass."""

from collections.abc import Callable, Collection, Sequence
from enum import Enum, auto

from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding


class RetestResult(Enum):
    PASSES = auto()
    # A run would pass it, but some elements are unjudged, or wrong in a way that is allowed.
    MOSTLY_PASSES = auto()
    UNJUDGED = auto()
    FAILS_ALIKE = auto()
    FAILS_OTHERWISE = auto()


# Judges a further case.
Retest = Callable[[Case], RetestResult]

FAILING = frozenset({RetestResult.FAILS_ALIKE, RetestResult.FAILS_OTHERWISE})


def retest_result(
    findings: Sequence[Finding], coverage: Coverage, failure: Finding, allow: Collection[str] = ()
) -> RetestResult:
    failing = [finding for finding in findings if finding.severity not in allow]
    if any((f.identity, bool(f.known)) == (failure.identity, bool(failure.known)) for f in failing):
        return RetestResult.FAILS_ALIKE
    if failing:
        return RetestResult.FAILS_OTHERWISE
    elements, unjudged = coverage.checks.get(failure.check, (0, 0))
    if coverage.mostly_unjudged or 2 * unjudged > elements or failure.check in coverage.never_run:
        return RetestResult.UNJUDGED
    return RetestResult.MOSTLY_PASSES if findings or coverage.unjudged else RetestResult.PASSES
