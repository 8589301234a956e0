"""What the supervisor needs of its workers, whether or not they are processes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Protocol

from opfuzz._core.results import Target
from opfuzz._engine.messages import Job


@dataclass(eq=False)
class Slot:
    """One worker, as the supervisor sees it."""

    job: Job[Any] | None = None
    # The spec that its sandbox has imported.
    target: Target | None = None
    # Whether its job is a search whose op has been imported. Only then does --time run.
    is_searching: bool = False


class Workers(Protocol):
    @property
    def slots(self) -> Sequence[Slot]:
        """Fewer than were asked for, if the device has run out of memory for them."""

    def describe(
        self, device: str, is_interrupted: Callable[[], bool], imports: Sequence[str] = ()
    ) -> dict[str, str]:
        """The device that this name stands for, and the versions. Empty if interrupted.

        `imports` are slow modules that the jobs will need.
        """

    def submit(self, slot: Slot, job: Job[Any]) -> None: ...

    def stop(self, slot: Slot) -> None:
        """Asks a busy worker to reply now, with what it has."""

    def replies(self) -> list[tuple[Job[Any], Any]]:
        """The jobs that have ended, each with its reply. Waits only a moment for one."""


# Opens a pool, given the number of workers and whether they will generate cases.
Pools = Callable[[int, bool], AbstractContextManager[Workers]]


def idle(workers: Workers) -> list[Slot]:
    return [slot for slot in workers.slots if not slot.job]


def busy(workers: Workers) -> list[Slot]:
    return [slot for slot in workers.slots if slot.job]
