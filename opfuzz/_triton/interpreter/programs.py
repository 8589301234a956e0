"""Runs the programs of one launch, in any order that a GPU might.

A program that pauses keeps a thread. Only one thread runs at a time, so an order can be replayed.
"""

import math
import random
import threading
from collections.abc import Callable, Iterator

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
        # Each paused program's lock, and its test of whether it can go on.
        self._paused: list[tuple[threading.Lock, Callable[[], bool]]] = []
        self._error: BaseException | None = None
        self._done = threading.Event()

    def run(self) -> None:
        self._work()
        self._done.wait()
        if self._error:
            raise self._error

    def pause(self, is_ready: Callable[[], bool] | None = None) -> None:
        """Lets other programs run. With `is_ready`, this one waits for something that they do."""
        own, ready = self.current, self._ready()
        is_stuck = is_ready and not ready
        room = _RESIDENT if is_stuck else _INTERLEAVED if self.interleaves else 0
        starts = self._unstarted and len(self._paused) + 1 < room
        # Unless it waits, this one may be the next itself, and so overtake the others.
        goes_on = not self._paused if is_ready else not self._rng.randrange(len(ready) + 1)
        if goes_on and not starts:
            return
        (lock := threading.Lock()).acquire()
        self._paused.append((lock, is_ready or (lambda: True)))
        if starts:
            threading.Thread(target=self._work, daemon=True).start()
        else:
            self._resume(ready)
        lock.acquire()
        self.current = own
        if self._error:
            raise _Abandoned

    def _ready(self) -> list[int]:
        return [index for index, (_, is_ready) in enumerate(self._paused) if is_ready()]

    def _resume(self, ready: list[int]) -> None:
        """If none is ready, the one that has waited longest may only have seemed to wait."""
        self._paused.pop(self._rng.choice(ready) if ready else 0)[0].release()

    def _work(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while self._unstarted and not self._error:
                    self._unstarted -= 1
                    self.current = next(self._pending)
                    self._run()
        except BaseException as error:
            self._error = self._error or error
        if self._paused:
            self._resume(self._ready())
        else:
            self._done.set()


def _in_order(grid: Program, order: str, seed: int | None) -> Iterator[Program]:
    count = math.prod(grid)
    indices = {"ascending": range(count), "descending": range(count)[::-1]}.get(order)
    for index in np.random.default_rng(seed).permutation(count) if indices is None else indices:
        x, rest = divmod(int(index), grid[1] * grid[2])
        yield x, *divmod(rest, grid[2])
