"""The work on one spec in one dtype: its saved cases, then its search, and its hits in turn."""

import math
from collections import deque
from collections.abc import Iterable, Mapping

from opfuzz._engine.jobs import (
    AFFORDABLE_HANG,
    CHUNK,
    Folded,
    Hit,
    Job,
    Problem,
    Replay,
    Search,
    Searched,
    Shrink,
)
from opfuzz._finding import Finding, Sighting, trials_to_rule_out
from opfuzz._results import NOT_IN_SHARD, Failure, Replayed, Result, worst_first
from opfuzz._settings import Settings
from opfuzz._spec.model import Spec

# Further chunks make up for cases that were drawn twice, unless the domain has run out.
_TOP_UPS = 8
# Repeats are told only of so many first cases, which keeps memory flat in a long run.
_REMEMBERED = 20_000
# Enough to meet, 99 times in 100, a fault that needs one float32 draw at its extreme.
_MASKED = trials_to_rule_out(2.0**-25)
# How many times the usual cases may go into that, and into a rate that the spec asks for.
_MASKED_EFFORT, _RATE_EFFORT = 3, 20


class Unit:
    def __init__(
        self,
        result: Result,
        settings: Settings,
        saved: Iterable[Replay],
        spec: Spec,
        part: tuple[int, int],
    ) -> None:
        sample, self._known = spec.checks.get("sample"), spec.known
        self.result, self.settings, self._part = result, settings, part
        self._rate: float | None = sample.get("rate") if sample else None
        self._draws = settings.draws if sample else None
        self.slow_imports = spec.slow_imports
        self.seconds = 0.0
        self.errors: list[str] = []
        self.running: list[Job] = []
        self.hits: deque[Hit] = deque()
        # Set when no further case is to be tried.
        self.ending: Problem | None = None
        self.is_out_of_time = False
        self._saved = deque(saved)
        self._unplanned = CHUNK if self._draws else settings.cases
        self._planned = self._issued = self._merged = self._top_ups = 0
        self._answers: dict[int, Searched] = {}
        self._fingerprints: set[bytes] = set()
        # With those of other shards.
        self._distinct = 0
        self._seen: set[Sighting] = set()
        self._is_cut_short = False
        # Each failure, with the chunk and position where it was found.
        self._origins: list[tuple[Failure, tuple[int, int] | None]] = []

    @property
    def can_shrink(self) -> bool:
        """A mild hit waits for the end of the search, as a worse one may take its place."""
        if not self.hits or any(isinstance(job, Shrink) for job in self.running):
            return False
        return self.hits[0].finding.severity == "wrong" or not self._is_searching

    @property
    def has_failed(self) -> bool:
        """Whether it has met a failure, and can meet no worse one."""
        return self._has_met_wrong or (bool(self._seen) and not self._is_searching)

    @property
    def has_worse_hit(self) -> bool:
        """Than any of its failures."""
        return any(hit.finding.rank < self.result.rank for hit in self.hits)

    @property
    def can_try(self) -> bool:
        if self.ending or self._saved:
            return not self.ending
        if any(isinstance(job, Replay) for job in self.running):
            return False
        return self._unplanned > 0 if self.settings.time is None else not self.is_out_of_time

    @property
    def is_done(self) -> bool:
        return not (self.running or self.hits or self.can_try)

    @property
    def share_done(self) -> float:
        result = self.result
        if self._draws and not result.status:
            return min(result.coverage.volume.draws / self._draws, 1.0)
        return 1.0 if result.status else min(self._distinct / self.settings.cases, 1.0)

    def expect(self, environment: Mapping[str, str]) -> None:
        here = self._dtype, environment["device"], environment["torch"]
        reasons = (entry.reason for entry in self._known if entry.is_expected(*here))
        self.result.expected = tuple(dict.fromkeys(reasons))

    def next_shrink(self, environment: dict[str, str], has_time: bool) -> Shrink:
        hit, result = self.hits.popleft(), self.result
        alike = [failure for failure, origin in self._origins if origin == (hit.number, hit.index)]
        earlier = tuple((f, any(f is other for other in alike)) for f in result.failures)
        job = Shrink(result.target, self._dtype, self.settings, hit, environment, earlier, has_time)
        self.running.append(job)
        return job

    def next_try(self, seconds: float | None) -> Job:
        job: Job
        if self._saved:
            job = self._saved.popleft()
        else:
            count = CHUNK if seconds is not None else min(self._unplanned, CHUNK)
            seen = frozenset(self._seen)
            job = Search(
                self.result.target,
                self._dtype,
                self.settings,
                self._issued,
                count,
                seen,
                seconds,
                self._part,
            )
            self._issued += 1
            self._planned, self._unplanned = self._planned + count, self._unplanned - count
        self.running.append(job)
        return job

    def end(self, status: str, reason: str) -> None:
        """`status` holds unless a failure is found. Work that was complete is left as it is."""
        if not self.ending and self._is_searching:
            self.ending = Problem(reason, status)

    def drop_hits(self, reason: str) -> None:
        self.hits.clear()
        self.ending = Problem(reason, "inconclusive")

    def take(self, job: Job, answer: object) -> Failure | None:
        """Gives the new failure, if the answer holds one."""
        self.running = [other for other in self.running if other is not job]
        if isinstance(answer, Problem) and not (self.ending and self.ending.status == "error"):
            self.ending = answer
        if isinstance(job, Search):
            self._answers[job.number] = answer if isinstance(answer, Searched) else Searched()
            self._merge()
        elif isinstance(answer, Replayed):
            return self._take_replayed(answer)
        elif isinstance(answer, Folded):
            self.result.failures[answer.position].take_in(answer.finding)
            self._sort_hits()
        elif isinstance(job, Shrink):
            if not isinstance(answer, Failure):
                remark = "Not shrunk or saved, as the worker failed."
                answer = Failure(job.hit.finding, {}, {}, {}, remarks=(remark,))
            return self._add(answer, (job.hit.number, job.hit.index))
        return None

    def settle(self) -> None:
        result, coverage = self.result, self.result.coverage
        if self.ending and self.ending.status == "error":
            result.reason = self.ending.message
        if result.failures:
            result.status = "failed"
        elif self.ending:
            is_partial = self.ending.status == "skipped" and result.cases
            result.status = "inconclusive" if is_partial else self.ending.status
            result.reason = self.ending.message
        elif not result.cases and self._distinct:
            result.status, result.reason = "skipped", NOT_IN_SHARD
        elif not result.cases:
            result.status, result.reason = "inconclusive", "--time ran out before its first case."
        elif result.known:
            result.status = "known"
        elif not coverage.checks:
            result.status, result.reason = "inconclusive", "no check applied to any case."
        elif coverage.mostly_unjudged:
            result.status, result.reason = "inconclusive", "most elements were left unjudged."
        elif coverage.why_vacuous:
            result.status, result.reason = "inconclusive", coverage.why_vacuous
        elif self._rate and coverage.volume.draws < (needed := trials_to_rule_out(self._rate)):
            result.status = "inconclusive"
            result.reason = f"its rate of {self._rate:g} takes --draws {needed}."
        else:
            result.status = "passed"
        self._fingerprints.clear()

    @property
    def _dtype(self) -> str:
        assert self.result.dtype
        return self.result.dtype

    @property
    def _is_searching(self) -> bool:
        return self.can_try or any(not isinstance(job, Shrink) for job in self.running)

    @property
    def _has_met_wrong(self) -> bool:
        return any(severity == "wrong" for _, severity in self._seen)

    def _merge(self) -> None:
        """In the order of the chunks, so that the outcome does not depend on the workers."""
        result = self.result
        while searched := self._answers.pop(self._merged, None):
            self._merged += 1
            for fingerprint, is_own in searched.fingerprints:
                if fingerprint not in self._fingerprints:
                    result.cases += is_own
                    self._distinct += 1
                    if fingerprint in searched.allowed:
                        self._allow(searched.allowed[fingerprint])
                    if self._distinct <= _REMEMBERED:
                        self._fingerprints.add(fingerprint)
            result.coverage.add(searched.coverage)
            result.known += searched.known
            self._is_cut_short |= searched.is_cut_short
            for hit in searched.hits:
                if hit.finding.sighting not in self._seen:
                    self._see(hit.finding)
                    self.hits.append(hit)
            if searched.error and not (self.ending and self.ending.status == "error"):
                self.ending = Problem(searched.error)
        self._sort_hits()
        is_idle = self._merged == self._issued and self._unplanned <= 0
        if (
            is_idle
            and not (self._has_met_wrong or self._is_cut_short)
            and self.settings.time is None
        ):
            self._unplanned = self._further_cases()

    def _further_cases(self) -> int:
        settings, volume = self.settings, self.result.coverage.volume
        if self._draws:
            return self._cases_for(self._draws, volume.draws, 5 * self._planned)
        if settings.seeks_volume:
            needed = trials_to_rule_out(self._rate) if self._rate else 0
            most = _RATE_EFFORT * max(settings.cases, Settings.cases * settings.is_shared)
            is_in_reach = needed * self._planned <= most * volume.draws
            for_rate = self._cases_for(needed, volume.draws, most) if is_in_reach else 0
            effort = 1 if settings.is_shared else _MASKED_EFFORT
            for_masks = self._cases_for(_MASKED, volume.masked, effort * settings.cases)
            if for_rate or for_masks:
                return max(for_rate, for_masks)
        self._top_ups += 1
        return settings.cases - self._distinct if self._top_ups <= _TOP_UPS else 0

    def _cases_for(self, wanted: int, reached: int, most: int) -> int:
        """The further cases that should reach a volume, with at most so many in all."""
        if not 0 < reached < wanted:
            return 0
        return max(
            min(math.ceil(self._planned * wanted / reached / CHUNK) * CHUNK, most) - self._planned,
            0,
        )

    def _take_replayed(self, replayed: Replayed) -> Failure | None:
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
        if replayed.failure and not self._is_told(replayed.failure.finding):
            return self._add(replayed.failure, None)
        return None

    def _add(self, failure: Failure, origin: tuple[int, int] | None) -> Failure:
        for finding in failure.findings:
            self._see(finding)
        self.result.failures = worst_first([*self.result.failures, failure])
        self._origins.append((failure, origin))
        self._sort_hits()
        return failure

    def _sort_hits(self) -> None:
        hits = [hit for hit in self.hits if not self._is_told(hit.finding)]
        # Values first: they are the simplest way to show a fault that spoils gradients too.
        hits.sort(key=lambda hit: (hit.finding.rank, hit.finding.check == "gradient"))
        self.hits = deque(hits)

    def _is_told(self, finding: Finding) -> bool:
        """Whether a failure shows it too, or is worse. It is then listed there, with no case."""
        failures = self.result.failures
        if any(finding.sighting in told.covers for f in failures for told in f.findings):
            return True
        if worse := next((failure for failure in failures if failure.outranks(finding)), None):
            worse.take_in(finding)
        return worse is not None

    def _see(self, finding: Finding) -> None:
        self._seen |= finding.covers
        self._end_if_hanging(finding)

    def _allow(self, finding: Finding) -> None:
        if not self.result.allowed[finding.severity]:
            example = f"allowed as {finding.severity}, for example ({finding.check})"
            self.result.coverage.notes.add(f"{example}: {finding.message}")
        self.result.allowed[finding.severity] += 1
        self._end_if_hanging(finding)

    def _end_if_hanging(self, finding: Finding) -> None:
        if finding.check == "timeout" and self.settings.judging.timeout > AFFORDABLE_HANG:
            self.ending = self.ending or Problem("the op hangs.", "inconclusive")
