"""What the judge says of one case."""

from dataclasses import dataclass, field
from typing import Literal

from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.findings import Finding

# "full" always uses the whole rounding rule. "search" gives the same verdict, but may pass a case
# by the fast path. "quick" also has fewer probes, so it may fail a case that the others pass.
Pace = Literal["full", "search", "quick"]


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]
    coverage: Coverage
    # With the upstream gradients and the RNG state that were used.
    case: Case
    is_out_of_memory: bool = False
    trial: Trial | None = field(default=None, repr=False)
    # If a saved failure now passes but that does not prove a fix, the reason.
    why_unproven: str | None = None
    # Whether the op ran to its end with no program run, and no grid was too large.
    has_valid_grids: bool = False
