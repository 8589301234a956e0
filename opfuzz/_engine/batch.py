"""Supervises jobs that do not depend on each other."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence

from opfuzz._engine.jobs import Job
from opfuzz._engine.pool import Pool


def answers(
    pool: Pool, jobs: Sequence[Job], is_interrupted: Callable[[], bool]
) -> Iterator[object | None]:
    """One for each job, in their order. None for a job that an interrupt came before."""
    waiting, done = deque(jobs), dict[int, object]()
    for job in jobs:
        while id(job) not in done and not is_interrupted():
            for worker in pool.idle()[: len(waiting)]:
                pool.submit(worker, waiting.popleft())
            done |= {id(ended): answer for ended, answer in pool.answers()}
        yield done.pop(id(job), None)
