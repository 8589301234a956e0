"""Keeps a pool from one run to the next, as starting one takes seconds."""

import atexit
import contextlib
import os
import re
import sys
from collections.abc import Iterator

from opfuzz._engine.process.pool import Pool
from opfuzz._engine.process.workers import busy

# Pools that are not in use, each with the folder, path and environment that its server started in.
_idle: list[tuple[object, Pool]] = []


@contextlib.contextmanager
def with_workers(size: int, draws: bool) -> Iterator[Pool]:
    """Keeps the workers too, so no spec and no op may be edited between the runs."""
    environment = {k: v for k, v in os.environ.items() if k != "PYTEST_CURRENT_TEST"}
    inherited = os.getcwd(), list(sys.path), environment
    with contextlib.ExitStack() as on_error:
        pool = on_error.enter_context(_take(inherited) or Pool(size, draws=True))
        xdist_worker = re.fullmatch(r"gw(\d+)", os.environ.get("PYTEST_XDIST_WORKER", ""))
        pool.first_device = int(xdist_worker[1]) if xdist_worker else 0
        pool.resize(size)
        yield pool
        if not busy(pool):
            on_error.pop_all()
            _idle.append((inherited, pool))


@contextlib.contextmanager
def without_workers(size: int, draws: bool) -> Iterator[Pool]:
    """Keeps only the server, which has read no spec, imported no op and touched no device."""
    with with_workers(size, draws) as pool:
        pool.dismiss()
        yield pool
        pool.dismiss()


@atexit.register
def close() -> None:
    _take(None)


def _take(inherited: object) -> Pool | None:
    """An idle pool that started in this state. Those passed over on the way are ended."""
    with contextlib.suppress(IndexError):
        while True:
            own, pool = _idle.pop()
            if own == inherited and pool.is_alive:
                return pool
            pool.__exit__()
    return None


# A child of this process must neither use the parent's pools nor end them.
_disowned: list[object] = []
os.register_at_fork(after_in_child=lambda: _disowned.extend(_idle.pop() for _ in list(_idle)))
