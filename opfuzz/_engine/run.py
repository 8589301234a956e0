"""Supervises a run. It hands out jobs and yields events, and imports neither torch nor the op."""

import time
from collections.abc import Callable, Iterator, Sequence

from opfuzz._engine.jobs import Job, Search, Shrink
from opfuzz._engine.plan import plan
from opfuzz._engine.pool import Pool, Pools, Worker
from opfuzz._engine.unit import Unit
from opfuzz._results import Event, Found, Progressed, Report, Settled, Started, Target
from opfuzz._settings import Settings

_LONGEST_SLICE = 2.0


def run(
    targets: Sequence[Target],
    settings: Settings,
    report: Report,
    is_interrupted: Callable[[], bool] = lambda: False,
    pools: Pools = Pool,
) -> Iterator[Event]:
    """Fills in `report`. Raises OpfuzzError if the device is missing."""
    began = time.monotonic()
    if units := plan(targets, settings, report):
        with pools(settings.workers, True) as pool:
            pool.imports = sorted({name for unit in units for name in unit.slow_imports})
            report.environment = pool.describe(settings.judging.device, is_interrupted)
            if report.environment:
                for unit in units:
                    unit.expect(report.environment)
                yield Started(report)
            yield from _Supervisor(units, settings, report, pool).work(is_interrupted)
            if pool.size < settings.workers:
                report.notes.append(
                    f"The device ran out of memory for workers, so {pool.size} of "
                    f"{settings.workers} did the work."
                )
    report.interrupted = is_interrupted()
    report.seconds = time.monotonic() - began


class _Supervisor:
    def __init__(self, units: list[Unit], settings: Settings, report: Report, pool: Pool) -> None:
        self.units, self.settings, self.report, self.pool = units, settings, report, pool
        self.open = list(units)
        # By a running job's identity: its unit, and the search clock and the time at its start.
        self.owners: dict[int, tuple[Unit, float, float]] = {}
        self.searched_seconds = 0.0
        self.is_interrupted = False
        # With --fail-fast, the unit whose failure ends the run.
        self.first: Unit | None = None

    def work(self, is_interrupted: Callable[[], bool]) -> Iterator[Event]:
        while self.open:
            self.is_interrupted = is_interrupted()
            self._end_what_must_end()
            self._hand_out()
            before, was_searching = time.monotonic(), any(w.is_searching for w in self.pool.workers)
            answers = self.pool.answers() if self.pool.busy else []
            self.searched_seconds += (time.monotonic() - before) * was_searching
            for job, answer in answers:
                yield from self._take(job, answer)
            for unit in [unit for unit in self.open if unit.is_done]:
                unit.settle()
                self.open.remove(unit)
                self.report.errors += unit.errors
                yield Settled(unit.result)
            yield self._progress()

    def _take(self, job: Job, answer: object) -> Iterator[Event]:
        unit, began, handed_out = self.owners.pop(id(job))
        unit.result.seconds += time.monotonic() - handed_out
        if isinstance(job, Search) and job.seconds is not None:
            unit.seconds += self.searched_seconds - began - job.seconds
        if failure := unit.take(job, answer):
            yield Found(unit.result, failure)
        if unit.ending and unit.ending.status == "error":
            # The spec's other dtypes would only repeat the mistake in other words.
            for other in self.open:
                if other.result.target == unit.result.target:
                    other.end("error", unit.ending.message)
        if self.settings.fail_fast and unit.has_failed:
            self.first = self.first or unit

    def _end_what_must_end(self) -> None:
        is_late = self.settings.time is not None and self.searched_seconds >= self.settings.time
        for unit in self.open:
            if self.is_interrupted:
                unit.end("skipped", "the run was interrupted.")
            elif self.first:
                unit.end("skipped", "--fail-fast stopped the run.")
                if unit.hits and (unit is not self.first or not unit.has_worse_hit):
                    unit.drop_hits("--fail-fast stopped the run before its failure was saved.")
            elif is_late:
                unit.is_out_of_time = True
        for worker in self.pool.busy:
            unit = self.owners[id(worker.job)][0]
            if isinstance(worker.job, Shrink):
                if self.is_interrupted and worker.job.has_time:
                    self.pool.stop(worker)
            elif unit.ending:
                self.pool.stop(worker)

    def _hand_out(self) -> None:
        for worker in self.pool.idle():
            job: Job
            if unit := next((unit for unit in self.open if unit.can_shrink), None):
                job = unit.next_shrink(self.report.environment, not self.is_interrupted)
            elif unit := self._next_to_try(worker):
                job = unit.next_try(self._slice())
                unit.seconds += (job.seconds or 0) if isinstance(job, Search) else 0
            else:
                return
            self.owners[id(job)] = unit, self.searched_seconds, time.monotonic()
            self.pool.submit(worker, job)

    def _next_to_try(self, worker: Worker | None) -> Unit | None:
        """A worker keeps to its spec, as another one means new imports and a new driver."""
        taken = [other.target for other in self.pool.busy]
        own = worker.target if worker else None
        turn = self._slice() or 1.0

        def rank(unit: Unit) -> tuple[float, bool, int, int]:
            target = unit.result.target
            rounds = -(-unit.seconds // turn)
            return rounds, target != own, taken.count(target), len(unit.running)

        return min((unit for unit in self.open if unit.can_try), key=rank, default=None)

    def _slice(self) -> float | None:
        """Short enough that every unit has had a turn when half of the time is gone."""
        if self.settings.time is None:
            return None
        share = self.settings.time * min(self.pool.size / len(self.units), 1) / 2
        return max(min(share, _LONGEST_SLICE, self.settings.time - self.searched_seconds), 1e-3)

    def _progress(self) -> Progressed:
        if self.settings.time is None:
            share = sum(unit.share_done for unit in self.units) / len(self.units)
        else:
            share = min(self.searched_seconds / self.settings.time, 1.0)
        jobs = sorted(self.pool.busy, key=lambda worker: not isinstance(worker.job, Shrink))
        if not jobs:
            return Progressed(share, "")
        result = self.owners[id(jobs[0].job)][0].result
        verb = "shrinking" if isinstance(jobs[0].job, Shrink) else "testing"
        return Progressed(share, f"{verb} {result.spec} {result.dtype}")
