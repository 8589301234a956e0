"""Supervises jobs that do not depend on each other."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from opfuzz._engine.messages import Job, Problem, Reply
from opfuzz._engine.process.workers import Workers, idle


def replies(
    workers: Workers, jobs: Sequence[Job[Reply]], is_interrupted: Callable[[], bool]
) -> Iterator[Reply | Problem | None]:
    """One for each job, in their order. None for a job that had not ended at an interrupt."""
    waiting, done = deque(jobs), dict[int, Reply | Problem | None]()
    for job in jobs:
        while id(job) not in done and not is_interrupted():
            for slot in idle(workers)[: len(waiting)]:
                workers.submit(slot, waiting.popleft())
            done |= {id(ended): reply for ended, reply in workers.replies()}
        yield done.pop(id(job), None)
