"""Does jobs in the caller's own process, for an op that cannot be sent to another."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

from opfuzz._engine.messages import Job, Search
from opfuzz._engine.process.worker import Worker
from opfuzz._engine.process.workers import Slot
from opfuzz._engine.sandbox.host import LocalHost
from opfuzz._execute import device as devices


class InProcess:
    def __init__(self) -> None:
        self.slots, self._worker = [Slot()], Worker(LocalHost())

    def describe(
        self, device: str, is_interrupted: Callable[[], bool], imports: Sequence[str] = ()
    ) -> dict[str, str]:
        return devices.environment(devices.resolve(device))

    def submit(self, slot: Slot, job: Job[Any]) -> None:
        slot.job, slot.is_searching = job, isinstance(job, Search)

    def stop(self, slot: Slot) -> None:
        """Nothing to stop: a job runs to its end inside `replies`."""

    def replies(self) -> list[tuple[Job[Any], Any]]:
        job, self.slots = self.slots[0].job, [Slot()]
        return [(job, self._worker.do(job))] if job else []


def in_process(size: int, draws: bool) -> nullcontext[InProcess]:
    return nullcontext(InProcess())
