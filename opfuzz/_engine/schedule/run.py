"""Supervises a run. It hands out jobs and yields events, and imports neither torch nor the op."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opfuzz._config.settings import Settings
from opfuzz._core.results import Event, Found, Progressed, Report, Settled, Started, Target
from opfuzz._engine.messages import Job, Problem, Shrink
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.process.workers import Pools, Slot, Workers, busy, idle
from opfuzz._engine.schedule.plan import plan
from opfuzz._engine.schedule.unit import Task, Unit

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
            imports = sorted({name for unit in units for name in unit.spec.slow_imports})
            report.environment = pool.describe(settings.judging.device, is_interrupted, imports)
            if report.environment:
                for unit in units:
                    unit.expect(report.environment)
                yield Started(report)
            yield from _Supervisor(units, settings, report, pool).work(is_interrupted)
            if len(pool.slots) < settings.workers:
                report.notes.append(
                    f"The device ran out of memory for workers, so {len(pool.slots)} of "
                    f"{settings.workers} did the work."
                )
    report.interrupted = is_interrupted()
    report.seconds = time.monotonic() - began


class _Supervisor:
    def __init__(
        self, units: list[Unit], settings: Settings, report: Report, pool: Workers
    ) -> None:
        self.units, self.settings, self.report, self.pool = units, settings, report, pool
        self.open = list(units)
        # By a running job's identity: its unit and task, and both clocks at its start.
        self.owners: dict[int, tuple[Unit, Task[Any], float, float]] = {}
        self.searched_seconds = 0.0
        self.is_interrupted = False
        # With --fail-fast, the unit whose failure ends the run.
        self.first: Unit | None = None

    def work(self, is_interrupted: Callable[[], bool]) -> Iterator[Event]:
        while self.open:
            self.is_interrupted = is_interrupted()
            self._end_what_must_end()
            self._hand_out()
            before, was_searching = time.monotonic(), any(w.is_searching for w in self.pool.slots)
            answers = self.pool.replies() if busy(self.pool) else []
            self.searched_seconds += (time.monotonic() - before) * was_searching
            for job, answer in answers:
                yield from self._take(job, answer)
            for unit in [unit for unit in self.open if unit.is_done]:
                unit.settle()
                self.open.remove(unit)
                self.report.errors += unit.errors
                yield Settled(unit.result)
            yield self._progress()

    def _take(self, job: Job[Any], reply: Any) -> Iterator[Event]:
        unit, task, began, handed_out = self.owners.pop(id(job))
        unit.result.seconds += time.monotonic() - handed_out
        if task.seconds is not None:
            unit.seconds += self.searched_seconds - began - task.seconds
        if isinstance(reply, Problem):
            unit.take_problem(reply)
            reply = None
        if failure := task.take(reply):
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
                if unit.failures.hits and (
                    unit is not self.first or not unit.failures.has_worse_hit
                ):
                    unit.drop_hits("--fail-fast stopped the run before its failure was saved.")
            elif is_late:
                unit.is_out_of_time = True
        for worker in busy(self.pool):
            unit = self.owners[id(worker.job)][0]
            if isinstance(worker.job, Shrink):
                if self.is_interrupted and worker.job.has_time:
                    self.pool.stop(worker)
            elif unit.ending:
                self.pool.stop(worker)

    def _hand_out(self) -> None:
        for worker in idle(self.pool):
            if unit := next((unit for unit in self.open if unit.can_shrink), None):
                task = unit.next_shrink(self.report.environment, not self.is_interrupted)
            elif unit := self._next_to_try(worker):
                task = unit.next_try(self._slice())
                unit.seconds += task.seconds or 0
            else:
                return
            self.owners[id(task.job)] = unit, task, self.searched_seconds, time.monotonic()
            self.pool.submit(worker, task.job)

    def _next_to_try(self, worker: Slot) -> Unit | None:
        """A worker keeps to its spec, as another one means new imports and a new driver."""
        taken = [other.target for other in busy(self.pool)]
        own = worker.target
        turn = self._slice() or 1.0

        def rank(unit: Unit) -> tuple[float, bool, int, int]:
            target = unit.result.target
            rounds = -(-unit.seconds // turn)
            return rounds, target != own, taken.count(target), unit.running

        return min((unit for unit in self.open if unit.can_try), key=rank, default=None)

    def _slice(self) -> float | None:
        """Short enough that every unit has had a turn when half of the time is gone."""
        if self.settings.time is None:
            return None
        share = self.settings.time * min(len(self.pool.slots) / len(self.units), 1) / 2
        return max(min(share, _LONGEST_SLICE, self.settings.time - self.searched_seconds), 1e-3)

    def _progress(self) -> Progressed:
        if self.settings.time is None:
            share = sum(unit.share_done for unit in self.units) / len(self.units)
        else:
            share = min(self.searched_seconds / self.settings.time, 1.0)
        jobs = sorted(busy(self.pool), key=lambda worker: not isinstance(worker.job, Shrink))
        if not jobs:
            return Progressed(share, "")
        result = self.owners[id(jobs[0].job)][0].result
        verb = "shrinking" if isinstance(jobs[0].job, Shrink) else "testing"
        return Progressed(share, f"{verb} {result.spec} {result.dtype}")
