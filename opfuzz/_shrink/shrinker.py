"""The smallest failing case so far, and the test that every candidate must pass."""

import time
from collections.abc import Callable

from opfuzz._core.case import Case, as_bytes
from opfuzz._core.findings import Finding
from opfuzz._generate.build import in_domain, restored
from opfuzz._spec.model import Spec

# The case as it was run, and its finding, if it fails in the same way.
Test = Callable[[Case], tuple[Case, Finding] | None]

# Shrinking would otherwise end at the very edge of the rounding budget.
_CLEAR_EXCESS = 4.0


class OutOfTime(Exception):
    pass


class Shrinker:
    def __init__(self, spec: Spec, case: Case, finding: Finding, test: Test) -> None:
        self.spec, self.test = spec, test
        self.deadline = float("inf")
        # Candidates that it refuses are left for later.
        self.admits: Callable[[Case], bool] = lambda case: True
        # Every case that was accepted, the smallest last.
        self.trail = [(case, finding)]
        self._tried = {_key(case)}

    @property
    def best(self) -> Case:
        return self.trail[-1][0]

    @property
    def finding(self) -> Finding:
        return self.trail[-1][1]

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def run(self, case: Case) -> tuple[Case, Finding] | None:
        self.check_time()
        return self.test(case)

    def attempt(self, candidate: Case | None) -> bool:
        candidate = candidate and restored(self.spec, candidate)
        if (
            candidate is None
            or not self.admits(candidate)
            or (key := _key(candidate)) in self._tried
        ):
            return False
        self._tried.add(key)
        failed = self.run(candidate) if in_domain(self.spec, candidate) else None
        if failed is None or not self._is_as_bad(failed[1]):
            return False
        self._tried.add(_key(failed[0]))
        if len(self.trail) > 1 and self.best.elements > 2**16:
            self.trail.pop()
        self.trail.append(failed)
        return True

    def _is_as_bad(self, finding: Finding) -> bool:
        if finding.rank != self.finding.rank:
            return finding.rank < self.finding.rank
        return not finding.excess < min(self.finding.excess, _CLEAR_EXCESS)


def _key(case: Case) -> int:
    rest = (*case.upstream.values(), *case.parameters.values())
    upstream = [(o.layout, as_bytes(o.values).numpy().tobytes()) for o in rest]
    others = len(case.earlier), *map(_key, case.earlier + case.between)
    return hash((case.fingerprint(), *upstream, case.upstream_plan, case.deterministic, others))
