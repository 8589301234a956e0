"""Known failures can be frequent, and are not worth all the probes."""

from dataclasses import dataclass

from opfuzz._checks.common.evidence import Compared
from opfuzz._core.case import Case
from opfuzz._core.findings import Finding, GradedIdentity
from opfuzz._judge.known import known_reason
from opfuzz._spec.model import Spec

# Fewer probes, which are enough to compare a shrinker's candidates, and to count a known failure.
QUICK_PROBES = 10

# The reason of each known failure seen so far, with each finding that it covered.
Seen = set[tuple[str | None, GradedIdentity]]


@dataclass(frozen=True)
class Repeats:
    """Tells whether a finding on this case would only repeat a known failure."""

    spec: Spec
    case: Case
    device: str
    seen: Seen

    def has_seen_reason(self, finding: Finding) -> bool:
        reason = known_reason(self.spec, self.case, self.device, finding)
        return any(reason == own for own, _ in self.seen)

    def has_seen(self, finding: Finding, compared: Compared) -> bool:
        """Also that very finding, so that `--fail-on known` gets no new one from a shortcut."""
        reasons = {own for own, identity in self.seen if identity == finding.graded_identity}
        if not reasons:
            return False
        wrong = compared.comparison.wrong
        return known_reason(self.spec, self.case, self.device, finding, wrong, compared) in reasons
