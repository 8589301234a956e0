"""Known failures can be frequent, and are not worth all the probes."""

from collections.abc import Callable, Set
from dataclasses import dataclass, field

from opfuzz._judge.verdict import Verdict

# Fewer probes, which are enough to compare a shrinker's candidates, and to count a known failure
# that was already seen.
QUICK_PROBES, _KNOWN_PROBES = 10, 2
_MOST_REPEATS = 2


@dataclass
class KnownShortcut:
    """For the cases of one dtype."""

    # The reasons of the known failures seen so far.
    seen: set[str] = field(default_factory=set)
    # How much more often the fewest probes needed a repeat than they were enough.
    repeats: int = 0

    def verdict(self, with_probes: Callable[[int, Set[str]], Verdict]) -> Verdict | None:
        """None if a failure is left that is not known, and so needs all the probes."""
        has_few = self.seen and self.repeats < _MOST_REPEATS
        verdict = with_probes(_KNOWN_PROBES if has_few else QUICK_PROBES, self.seen)
        if has_few and verdict.findings:
            is_enough = all(finding.known in self.seen for finding in verdict.findings)
            self.repeats += -1 if is_enough else 1
            if not is_enough:
                verdict = with_probes(QUICK_PROBES, self.seen)
        if not all(finding.known for finding in verdict.findings):
            return None
        self.seen |= {finding.known for finding in verdict.findings if finding.known}
        return verdict
