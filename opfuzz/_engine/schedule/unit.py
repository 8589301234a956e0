"""A unit is one spec in one dtype.

It replays its saved cases, then searches new ones chunk by chunk, and shrinks one hit at a time.
"""

from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from opfuzz._config.settings import Settings
from opfuzz._core.findings import Finding
from opfuzz._core.results import Failure, Replayed, Result
from opfuzz._engine.messages import (
    AFFORDABLE_HANG,
    Hit,
    Job,
    Problem,
    Replay,
    Reply,
    SameCause,
    Search,
    Searched,
    Shrink,
)
from opfuzz._engine.schedule.budget import Budget
from opfuzz._engine.schedule.failures import Failures
from opfuzz._engine.schedule.status import status_of
from opfuzz._spec.model import Spec


@dataclass(frozen=True)
class Task(Generic[Reply]):
    job: Job[Reply]
    # Takes the reply, or None if the job gave none. Returns the reply's failure, if that is new.
    take: Callable[[Reply | None], Failure | None]
    # Its share of --time.
    seconds: float | None = None


class Unit:
    def __init__(
        self,
        result: Result,
        settings: Settings,
        saved: Iterable[Replay],
        spec: Spec,
        part: tuple[int, int],
    ) -> None:
        self.result, self.settings, self.spec, self._part = result, settings, spec, part
        self.failures, self._budget = Failures(result), Budget(settings, spec)
        # How much of --time it has used, or has been promised.
        self.seconds = 0.0
        self.errors: list[str] = []
        # Why it stopped early. Once this is set, no further case is tested.
        self.stop_reason: Problem | None = None
        self.is_out_of_time = False
        self._saved = deque(saved)
        # The replays that are running, the chunks handed out, and the chunks added to the result.
        self._replaying = self._issued = self._merged = 0
        self._is_shrinking = self._is_cut_short = False
        # By number, the finished chunks that wait for an earlier one before they are merged.
        self._chunks: dict[int, Searched] = {}

    @property
    def running(self) -> int:
        """How many of its jobs are with workers."""
        return self._testing + self._is_shrinking

    @property
    def can_shrink(self) -> bool:
        """A hit less severe than `wrong` waits until the search ends: a worse one may follow."""
        if not self.failures.hits or self._is_shrinking:
            return False
        return self.failures.hits[0].finding.is_wrong or not self._is_searching

    @property
    def has_failed(self) -> bool:
        """Whether it has met a failure, and can meet no worse one."""
        return self.failures.has_wrong or (bool(self.failures.seen) and not self._is_searching)

    @property
    def can_test(self) -> bool:
        """Whether it has a saved case or a chunk to hand out now."""
        if self.stop_reason:
            return False
        if self._saved:
            return True
        if self._replaying:
            return False
        return self._budget.left > 0 if self.settings.time is None else not self.is_out_of_time

    @property
    def is_done(self) -> bool:
        return not (self.running or self.failures.hits or self.can_test)

    @property
    def share_done(self) -> float:
        return (
            1.0 if self.result.status else self._budget.share_done(self.result.coverage.draw_counts)
        )

    def expect(self, environment: Mapping[str, str]) -> None:
        """Notes which of the spec's known failures apply to this device and torch."""
        here = self._dtype, environment["device"], environment["torch"]
        reasons = (entry.reason for entry in self.spec.known if entry.is_expected(*here))
        self.result.expected = tuple(dict.fromkeys(reasons))

    def next_shrink(self, environment: dict[str, str], has_time: bool) -> Task[Any]:
        hit, self._is_shrinking = self.failures.hits.pop(0), True
        earlier = self.failures.earlier_than(hit)
        job = Shrink(
            self.result.target, self.settings, self._dtype, hit, environment, earlier, has_time
        )
        return Task(job, lambda reply: self._take_shrunk(hit, reply))

    def next_test(self, seconds: float | None) -> Task[Any]:
        if self._saved:
            self._replaying += 1
            return Task(self._saved.popleft(), self._take_replayed)
        number, count, seen = self._issued, self._budget.take_chunk(), frozenset(self.failures.seen)
        self._issued += 1
        job = Search(
            self.result.target, self.settings, self._dtype, number, count, seen, seconds, self._part
        )
        return Task(job, lambda reply: self._take_chunk(number, reply), seconds)

    def stop(self, status: str, reason: str) -> None:
        """Stops the search, unless it is complete. A failure still overrides `status`."""
        if not self.stop_reason and self._is_searching:
            self.stop_reason = Problem(reason, status)

    def drop_hits(self, reason: str) -> None:
        self.failures.hits.clear()
        self.stop_reason = Problem(reason, "inconclusive")

    def take_problem(self, problem: Problem) -> None:
        """It replaces any earlier reason to stop, except an error."""
        if not (self.stop_reason and self.stop_reason.status == "error"):
            self.stop_reason = problem

    def finish(self) -> None:
        self.result.status, self.result.reason = status_of(
            self.result, self.stop_reason, self._budget
        )
        self._budget.forget_fingerprints()

    @property
    def _dtype(self) -> str:
        assert self.result.dtype
        return self.result.dtype

    @property
    def _testing(self) -> int:
        return self._replaying + self._issued - self._merged - len(self._chunks)

    @property
    def _is_searching(self) -> bool:
        return self.can_test or self._testing > 0

    def _take_chunk(self, number: int, reply: Searched | None) -> None:
        """Merges chunks in order, so that the result does not depend on which ends first."""
        self._chunks[number] = reply or Searched()
        while searched := self._chunks.pop(self._merged, None):
            self._merged += 1
            self._merge(searched)
        is_spent = self._merged == self._issued and self._budget.left <= 0
        has_found = self.failures.has_wrong or self._is_cut_short
        if is_spent and not has_found and self.settings.time is None:
            self._budget.left = self._budget.further_cases(self.result.coverage.draw_counts)

    def _merge(self, searched: Searched) -> None:
        for fingerprint, is_own in searched.fingerprints:
            if self._budget.count_if_new(fingerprint):
                self.result.cases += is_own
                if fingerprint in searched.allowed:
                    self._allow(searched.allowed[fingerprint])
        self.result.coverage.add(searched.coverage)
        self.result.known += searched.known
        self._is_cut_short |= searched.is_cut_short
        for hit in searched.hits:
            self.failures.add_hit(hit)
            self._stop_if_hanging(hit.finding)
        if searched.error:
            self.take_problem(Problem(searched.error))

    def _take_shrunk(self, hit: Hit, reply: Failure | SameCause | None) -> Failure | None:
        self._is_shrinking = False
        if isinstance(reply, SameCause):
            self.failures.add_related(reply.position, reply.finding)
            return None
        remark = "Not shrunk or saved, as the worker failed."
        return self._add(reply or Failure(hit.finding, {}, {}, {}, remarks=(remark,)), hit)

    def _take_replayed(self, replayed: Replayed | None) -> Failure | None:
        self._replaying -= 1
        if not replayed:
            return None
        if replayed.status == "error":
            self.errors.append(f"{replayed.case}: {replayed.reason}")
        elif replayed.status == "skipped":
            self.result.coverage.notes.add(f"{replayed.case} was not tried: {replayed.reason}")
        else:
            self.result.saved_cases += 1
        if replayed.allowed:
            self._allow(replayed.allowed)
        elif replayed.status == "known" and replayed.reason:
            self.result.known[replayed.reason] += 1
        if replayed.failure and not self.failures.absorb(replayed.failure.finding):
            return self._add(replayed.failure, None)
        return None

    def _add(self, failure: Failure, hit: Hit | None) -> Failure:
        self.failures.add(failure, hit)
        for finding in failure.findings:
            self._stop_if_hanging(finding)
        return failure

    def _allow(self, finding: Finding) -> None:
        if not self.result.allowed[finding.severity]:
            example = f"allowed as {finding.severity}, for example ({finding.check})"
            self.result.coverage.notes.add(f"{example}: {finding.message}")
        self.result.allowed[finding.severity] += 1
        self._stop_if_hanging(finding)

    def _stop_if_hanging(self, finding: Finding) -> None:
        if finding.is_timeout and self.settings.judging.timeout > AFFORDABLE_HANG:
            self.stop_reason = self.stop_reason or Problem("the op hangs.", "inconclusive")
