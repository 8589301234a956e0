"""Supervises a run. It hands out jobs and yields events, and imports neither torch nor the op."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from opfuzz._config.settings import Settings
from opfuzz._core.results import Event, Finished, Found, Progressed, Report, Started, Target
from opfuzz._engine.messages import Job, Problem, Shrink
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.process.workers import Pools, Slot, Workers, busy, idle
from opfuzz._engine.schedule.plan import plan
from opfuzz._engine.schedule.unit import Task, Unit

# With --time, the most seconds that one search job gets.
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


@dataclass(frozen=True)
class _Running:
    unit: Unit
    task: Task[Any]
    # When it was handed out, by the wall clock and by the clock of --time.
    began: float
    searched_before: float


class _Supervisor:
    def __init__(
        self, units: list[Unit], settings: Settings, report: Report, pool: Workers
    ) -> None:
        self.units, self.settings, self.report, self.pool = units, settings, report, pool
        self.open = list(units)
        # By the `id` of its job.
        self.running: dict[int, _Running] = {}
        # The clock of --time. It runs only while some worker searches.
        self.searched_seconds = 0.0
        self.is_interrupted = False
        # With --fail-fast, the unit whose failure ends the run.
        self.first_failed: Unit | None = None

    def work(self, is_interrupted: Callable[[], bool]) -> Iterator[Event]:
        while self.open:
            self.is_interrupted = is_interrupted()
            self._apply_stops()
            self._hand_out()
            before, was_searching = time.monotonic(), any(w.is_searching for w in self.pool.slots)
            replies = self.pool.replies() if busy(self.pool) else []
            self.searched_seconds += (time.monotonic() - before) * was_searching
            for job, reply in replies:
                yield from self._take(job, reply)
            for unit in [unit for unit in self.open if unit.is_done]:
                unit.finish()
                self.open.remove(unit)
                self.report.errors += unit.errors
                yield Finished(unit.result)
            yield self._progress()

    def _take(self, job: Job[Any], reply: Any) -> Iterator[Event]:
        running = self.running.pop(id(job))
        unit, task = running.unit, running.task
        unit.result.seconds += time.monotonic() - running.began
        if task.seconds is not None:
            # The time that it took replaces the time that it was promised.
            unit.seconds += self.searched_seconds - running.searched_before - task.seconds
        if isinstance(reply, Problem):
            unit.take_problem(reply)
            reply = None
        if failure := task.take(reply):
            yield Found(unit.result, failure)
        if unit.stop_reason and unit.stop_reason.status == "error":
            # The spec's other dtypes would only repeat the mistake in other words.
            for other in self.open:
                if other.result.target == unit.result.target:
                    other.stop("error", unit.stop_reason.message)
        if self.settings.fail_fast and unit.has_failed:
            self.first_failed = self.first_failed or unit

    def _apply_stops(self) -> None:
        """Stops units and their jobs, for an interrupt, --fail-fast or --time."""
        is_late = self.settings.time is not None and self.searched_seconds >= self.settings.time
        for unit in self.open:
            if self.is_interrupted:
                unit.stop("skipped", "the run was interrupted.")
            elif self.first_failed:
                unit.stop("skipped", "--fail-fast stopped the run.")
                keeps_hits = unit is self.first_failed and unit.failures.has_worse_hit
                if unit.failures.hits and not keeps_hits:
                    unit.drop_hits("--fail-fast stopped the run before its failure was saved.")
            elif is_late:
                unit.is_out_of_time = True
        for slot in busy(self.pool):
            unit = self.running[id(slot.job)].unit
            if isinstance(slot.job, Shrink):
                if self.is_interrupted and slot.job.has_time:
                    self.pool.stop(slot)
            elif unit.stop_reason:
                self.pool.stop(slot)

    def _hand_out(self) -> None:
        for slot in idle(self.pool):
            if unit := next((unit for unit in self.open if unit.can_shrink), None):
                task = unit.next_shrink(self.report.environment, not self.is_interrupted)
            elif unit := self._next_to_test(slot):
                task = unit.next_test(self._slice())
                unit.seconds += task.seconds or 0
            else:
                return
            self.running[id(task.job)] = _Running(
                unit, task, time.monotonic(), self.searched_seconds
            )
            self.pool.submit(slot, task.job)

    def _next_to_test(self, slot: Slot) -> Unit | None:
        """The unit that has had the fewest slices of --time, and then one of the worker's own spec.

        Changing to another spec costs new imports and a new start of the device's driver.
        """
        taken = [other.target for other in busy(self.pool)]
        slice_seconds = self._slice() or 1.0

        def rank(unit: Unit) -> tuple[float, bool, int, int]:
            target = unit.result.target
            slices = -(-unit.seconds // slice_seconds)
            return slices, target != slot.target, taken.count(target), unit.running

        return min((unit for unit in self.open if unit.can_test), key=rank, default=None)

    def _slice(self) -> float | None:
        """The seconds for one search job: few enough to reach every unit in half of --time."""
        if self.settings.time is None:
            return None
        share = self.settings.time * min(len(self.pool.slots) / len(self.units), 1) / 2
        return max(min(share, _LONGEST_SLICE, self.settings.time - self.searched_seconds), 1e-3)

    def _progress(self) -> Progressed:
        if self.settings.time is None:
            share = sum(unit.share_done for unit in self.units) / len(self.units)
        else:
            share = min(self.searched_seconds / self.settings.time, 1.0)
        slots = sorted(busy(self.pool), key=lambda slot: not isinstance(slot.job, Shrink))
        if not slots:
            return Progressed(share, "")
        result = self.running[id(slots[0].job)].unit.result
        verb = "shrinking" if isinstance(slots[0].job, Shrink) else "testing"
        return Progressed(share, f"{verb} {result.spec} {result.dtype}")
