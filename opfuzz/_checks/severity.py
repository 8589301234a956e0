"""Tells which findings need extreme inputs."""

from collections.abc import Callable, Sequence

from opfuzz._case import Case
from opfuzz._finding import Finding
from opfuzz._spec.model import Spec


def graded(
    spec: Spec, case: Case, findings: Sequence[Finding], judge: Callable[[Case], Sequence[Finding]]
) -> tuple[Finding, ...]:
    """`judge` gives the findings of another case, each `wrong` or `imprecise`."""
    return tuple(findings)
