"""The smallest failing case so far, and the test that every candidate must pass."""

import time
from collections.abc import Callable, Iterable

from opfuzz._core.case import Case, as_bytes
from opfuzz._core.findings import Finding
from opfuzz._generate.build import in_domain, repaired
from opfuzz._generate.dims import EDGES
from opfuzz._spec.model import Spec

# Runs a case. If it fails in the same way, returns the case as it was run, and the finding.
Test = Callable[[Case], tuple[Case, Finding] | None]

# An error may shrink to this multiple of its tolerance, and no further. Otherwise every shrunk
# case would fail only just.
_MIN_EXCESS = 4.0
_LEAST_BLOCK = 16
# To save memory, larger cases are not kept in the trail, except the first.
_MAX_TRAIL_ELEMENTS = 2**16


class OutOfTime(Exception):
    pass


class Shrinker:
    def __init__(
        self, spec: Spec, case: Case, finding: Finding, test: Test, blocks: tuple[int, ...] = ()
    ) -> None:
        """`blocks` are the block sizes that the op's launches show."""
        self.spec, self.test, self.blocks = spec, test, blocks
        self.deadline = float("inf")
        # A candidate that this refuses is not run, and may be tried again later.
        self.admits: Callable[[Case], bool] = lambda case: True
        # The cases that were accepted, the smallest last.
        self.trail = [(case, finding)]
        self._tried = {_key(case)}

    @property
    def best(self) -> Case:
        return self.trail[-1][0]

    @property
    def finding(self) -> Finding:
        return self.trail[-1][1]

    def same_edges(self, size: int) -> list[int]:
        """If the size is at the edge of a block, the smallest sizes that are at the same edge."""
        found = set()
        for edge in EDGES:
            whole = size - edge
            # The largest power of two that divides it may be a block too.
            for block in (*self.blocks, max(whole & -whole, _LEAST_BLOCK)):
                found |= {n * block + edge for n in range(1, 5) if not whole % block}
        return sorted(other for other in found if other < size)

    def check_time(self) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def run(self, case: Case) -> tuple[Case, Finding] | None:
        self.check_time()
        return self.test(case)

    def attempt(self, candidate: Case | None) -> bool:
        """Makes the candidate the best case, if it is new, allowed, and fails as badly."""
        if candidate is None:
            return False
        candidate = repaired(self.spec, candidate)
        if not self.admits(candidate) or (key := _key(candidate)) in self._tried:
            return False
        self._tried.add(key)
        failed = self.run(candidate) if in_domain(self.spec, candidate) else None
        for operand in candidate.operands.values():
            operand.release()
        if failed is None or not self._is_as_bad(failed[1]):
            return False
        self._tried.add(_key(failed[0]))
        if len(self.trail) > 1 and self.best.elements > _MAX_TRAIL_ELEMENTS:
            self.trail.pop()
        self.trail.append(failed)
        return True

    def attempt_any(self, candidates: Iterable[Case | None]) -> bool:
        """Stops at the first candidate that is accepted."""
        return any(map(self.attempt, candidates))

    def _is_as_bad(self, finding: Finding) -> bool:
        if finding.rank != self.finding.rank:
            return finding.rank < self.finding.rank
        return not finding.excess < min(self.finding.excess, _MIN_EXCESS)


def _key(case: Case) -> int:
    """The fingerprint covers only the inputs. This adds the rest of what shrinking changes."""
    operands = (*case.upstream.values(), *case.parameters.values())
    contents = [
        (o.layout, o.fill.key if o.fill else as_bytes(o.values).numpy().tobytes()) for o in operands
    ]
    calls = len(case.earlier), *map(_key, case.earlier + case.between)
    modes = case.upstream_plan, case.deterministic, repr(case.launch)
    return hash((case.fingerprint(), *contents, *modes, calls))
