"""The failures of one spec in one dtype, and the hits that wait to be shrunk. Each is kept once."""

from opfuzz._core.findings import Finding, GradedIdentity, Severity
from opfuzz._core.results import Failure, Result, worst_first
from opfuzz._engine.messages import Hit


class Failures:
    def __init__(self, result: Result) -> None:
        self._result = result
        # The next to be shrunk comes first.
        self.hits: list[Hit] = []
        self.seen: set[GradedIdentity] = set()
        # Each failure, with the chunk and position where it was found.
        self._origins: list[tuple[Failure, tuple[int, int] | None]] = []

    @property
    def has_wrong(self) -> bool:
        return any(severity == Severity.WRONG for _, severity in self.seen)

    @property
    def has_worse_hit(self) -> bool:
        """Than any of the failures."""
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
        self._result.failures[position].take_in(finding)
        self._sort_hits()

    def before(self, hit: Hit) -> tuple[tuple[Failure, bool], ...]:
        """The failures so far, each with whether it came from the same case."""
        alike = [failure for failure, origin in self._origins if origin == (hit.number, hit.index)]
        return tuple((f, any(f is other for other in alike)) for f in self._result.failures)

    def is_listed(self, finding: Finding) -> bool:
        """Whether a failure shows it too, or is worse. It is then listed there, with no case."""
        failures = self._result.failures
        if any(finding.graded_identity in told.covers for f in failures for told in f.findings):
            return True
        if worse := next((failure for failure in failures if failure.outranks(finding)), None):
            worse.take_in(finding)
        return worse is not None

    def _sort_hits(self) -> None:
        self.hits = [hit for hit in self.hits if not self.is_listed(hit.finding)]
        # Values first: they are the simplest way to show a fault that spoils gradients too.
        self.hits.sort(key=lambda hit: (hit.finding.rank, hit.finding.is_about_gradient))
