"""Runs the programs of one launch, in any order that a GPU might.

A program that pauses keeps a thread. Only one thread runs at a time, so an order can be replayed.
"""

from __future__ import annotations

import math
import random
import threading
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from opfuzz._triton.launches import Program

# How many programs run side by side when they are interleaved, and at most when they wait.
_INTERLEAVED, _RESIDENT = 8, 2048


class _Abandoned(BaseException):
    """Unwinds a paused program, as another one has raised."""


class Programs:
    def __init__(
        self, grid: Program, order: str, seed: int | None, run: Callable[[], None]
    ) -> None:
        self._run, self.interleaves = run, order == "interleaved"
        self._pending, self._unstarted = _in_order(grid, order, seed), math.prod(grid)
        self._rng = random.Random(seed)
        self.current: Program = (0, 0, 0)
        # Each paused program holds a lock. Those that wait also have a test of whether they can
        # go on, and are listed under the addresses that they watch.
        self._ready: list[threading.Lock] = []
        self._waiting: dict[threading.Lock, Callable[[], bool]] = {}
        self.watched: dict[int, list[threading.Lock]] = {}
        self._error: BaseException | None = None
        self._done = threading.Event()

    def run(self) -> None:
        self._work()
        self._done.wait()
        if self._error:
            raise self._error

    def pause(self) -> None:
        """Lets any program go next. That may be this one, which then overtakes the others."""
        starts = self._has_room(_INTERLEAVED)
        if starts or self._rng.randrange(len(self._ready) + 1):
            self._switch(starts, self._ready.append)

    def wait(self, addresses: Iterable[int], has_changed: Callable[[], bool]) -> None:
        """Lets the other programs run until one of them changes what this one watches."""

        def watch(lock: threading.Lock) -> None:
            self._waiting[lock] = has_changed
            for address in addresses:
                self.watched.setdefault(address, []).append(lock)

        starts = not self._ready and self._has_room(_RESIDENT)
        if starts or self._ready or self._waiting:
            self._switch(starts, watch)

    def wake(self, written: Iterable[int]) -> None:
        for address in sorted(self.watched.keys() & written):
            for lock in self.watched.pop(address):
                if lock in self._waiting and self._waiting[lock]():
                    del self._waiting[lock]
                    self._ready.append(lock)
                elif lock in self._waiting:
                    self.watched.setdefault(address, []).append(lock)

    def _has_room(self, most: int) -> bool:
        return self._unstarted > 0 and len(self._ready) + len(self._waiting) + 1 < most

    def _switch(self, starts: bool, enter: Callable[[threading.Lock], None]) -> None:
        own, following = self.current, None if starts else self._following()
        (lock := threading.Lock()).acquire()
        enter(lock)
        if following:
            following.release()
        else:
            threading.Thread(target=self._work, daemon=True).start()
        lock.acquire()
        self.current = own
        if self._error:
            raise _Abandoned

    def _following(self) -> threading.Lock:
        if self._ready:
            return self._ready.pop(self._rng.randrange(len(self._ready)))
        # The one that has waited longest may only have seemed to wait.
        del self._waiting[oldest := next(iter(self._waiting))]
        return oldest

    def _work(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while self._unstarted and not self._error:
                    self._unstarted -= 1
                    self.current = next(self._pending)
                    self._run()
        except BaseException as error:
            self._error = self._error or error
        if self._ready or self._waiting:
            self._following().release()
        else:
            self._done.set()


def _in_order(grid: Program, order: str, seed: int | None) -> Iterator[Program]:
    count = math.prod(grid)
    indices = {"ascending": range(count), "descending": range(count)[::-1]}.get(order)
    for index in np.random.default_rng(seed).permutation(count) if indices is None else indices:
        x, rest = divmod(int(index), grid[1] * grid[2])
        yield x, *divmod(rest, grid[2])
