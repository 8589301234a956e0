"""Compares many pairs on this machine. Each has processes of its own, and can harm no other."""

import contextlib
import queue
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import replace

from opfuzz._config.settings import Settings
from opfuzz._core.pairs import Pair
from opfuzz._core.results import Report
from opfuzz._engine.process.pool import Pool
from opfuzz._engine.schedule.compare import report_of


def compare_all(
    pairs: Mapping[str, Pair], settings: Settings, is_interrupted: Callable[[], bool]
) -> Iterator[tuple[str, Report]]:
    """In the order in which they end. Raises OpfuzzError if the device is missing."""
    count = min(settings.workers, len(pairs))
    settings = replace(settings, workers=settings.workers // count)
    idle: queue.SimpleQueue[Pool] = queue.SimpleQueue()

    def start(first_device: int) -> Pool:
        pool = stack.enter_context(Pool(settings.workers, True))
        pool.first_device = first_device
        return pool

    def compare(pair: Pair) -> Report:
        if is_interrupted():
            return Report(settings.seed, interrupted=True)
        pool = idle.get()
        try:
            pool = pool if pool.is_alive else start(pool.first_device)
            same = contextlib.nullcontext(pool)
            return report_of(pair, settings, is_interrupted, lambda *_: same)
        finally:
            pool.dismiss()
            idle.put(pool)

    with contextlib.ExitStack() as stack:
        pools = [start(index * settings.workers) for index in range(count)]
        pools[0].describe(settings.judging.device, is_interrupted)
        for pool in pools:
            idle.put(pool)
        threads = ThreadPoolExecutor(count)
        try:
            names = {threads.submit(compare, pair): name for name, pair in pairs.items()}
            for future in as_completed(names):
                yield names.pop(future), future.result()
        finally:
            threads.shutdown(cancel_futures=True)
