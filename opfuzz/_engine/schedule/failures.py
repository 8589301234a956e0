"""The failures of one spec in one dtype, and the hits to shrink, without duplicates."""

from opfuzz._core.findings import Finding, GradedIdentity, Severity
from opfuzz._core.results import Failure, Result, worst_first
from opfuzz._engine.messages import Hit


class Failures:
    def __init__(self, result: Result) -> None:
        self._result = result
        # The next to be shrunk comes first.
        self.hits: list[Hit] = []
        # The findings that already have a hit or a failure.
        self.seen: set[GradedIdentity] = set()
        # Each failure, with the chunk and position where it was found. None for a saved case.
        self._origins: list[tuple[Failure, tuple[int, int] | None]] = []

    @property
    def has_wrong(self) -> bool:
        return any(severity == Severity.WRONG for _, severity in self.seen)

    @property
    def has_worse_hit(self) -> bool:
        """Whether a hit is more severe than every failure so far."""
        return any(hit.finding.rank < self._result.rank for hit in self.hits)

    def add_hit(self, hit: Hit) -> None:
        if hit.finding.graded_identity not in self.seen:
            self.seen |= hit.finding.covers
            self.hits.append(hit)
            self._sort_hits()

    def add(self, failure: Failure, hit: Hit | None) -> None:
        for finding in failure.findings:
            self.seen |= finding.covers
        self._result.failures = worst_first([*self._result.failures, failure])
        self._origins.append((failure, (hit.number, hit.index) if hit else None))
        self._sort_hits()

    def add_related(self, position: int, finding: Finding) -> None:
        self._result.failures[position].add_related(finding)
        self._sort_hits()

    def earlier_than(self, hit: Hit) -> tuple[tuple[Failure, bool], ...]:
        """The failures so far, each with whether it came from the same case."""
        alike = [failure for failure, origin in self._origins if origin == (hit.number, hit.index)]
        return tuple((f, any(f is other for other in alike)) for f in self._result.failures)

    def absorb(self, finding: Finding) -> bool:
        """Lists the finding under a failure that has it too, or is worse. False if none is."""
        failures = self._result.failures
        if any(finding.graded_identity in own.covers for f in failures for own in f.findings):
            return True
        if worse := next((failure for failure in failures if failure.outranks(finding)), None):
            worse.add_related(finding)
        return worse is not None

    def _sort_hits(self) -> None:
        self.hits = [hit for hit in self.hits if not self.absorb(hit.finding)]
        # Values before gradients: if a fault breaks both, the values show it more simply.
        self.hits.sort(key=lambda hit: (hit.finding.rank, hit.finding.is_about_gradient))
