"""Runs jobs in the caller's own process, for an op that cannot be sent to another.

Nothing here survives a crash or a hang.
"""

from collections.abc import Callable
from multiprocessing.connection import Pipe

from opfuzz._checks.judge import Judge, Pace
from opfuzz._engine import inside
from opfuzz._engine.jobs import Job, Search
from opfuzz._engine.pool import Pool, Worker
from opfuzz._engine.sandbox import Sandbox
from opfuzz._engine.worker import Doer
from opfuzz._execute import device as devices
from opfuzz._settings import Judging


class _LocalSandbox(Sandbox):
    _local: Judge | None = None

    def start(self) -> None:
        if not self._local:
            self._local = Judge(self.spec, self.judging)
            self.environment = devices.environment(self._local.device)
            self.terms = self._local.terms

    def close(self) -> int:
        self._local = None
        return 0

    def _ask(self, work: inside.Work, limits: Judging, pace: Pace = "full") -> inside.Answer:
        assert self._local
        return inside.answer(self._local, work, pace, self._journal.write)

    def _read_log(self) -> str:
        return ""


class LocalPool(Pool):
    def __init__(self, size: int, draws: bool) -> None:
        ours, self._theirs = Pipe()
        self.size, self.workers = 1, [Worker(ours)]
        self._doer = Doer(self._theirs, _LocalSandbox)

    def __exit__(self, *_: object) -> None:
        self.dismiss()
        self._theirs.close()

    def describe(self, device: str, is_interrupted: Callable[[], bool]) -> dict[str, str]:
        return devices.environment(devices.resolve(device))

    def submit(self, worker: Worker | None, job: Job) -> None:
        assert worker
        worker.job, worker.is_searching = job, isinstance(job, Search)

    def stop(self, worker: Worker) -> None:
        """No job is ever under way when the supervisor looks."""

    def answers(self) -> list[tuple[Job, object]]:
        (worker,) = self.workers
        job, worker.job, worker.is_searching = worker.job, None, False
        assert job
        answer = self._doer.answer(job)
        while worker.connection.poll():
            worker.connection.recv()
        return [(job, answer)]
