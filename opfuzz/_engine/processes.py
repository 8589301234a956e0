"""Forks a child that cannot outlive its parent, and keeps such children small."""

import contextlib
import ctypes
import gc
import importlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

import psutil

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_SPARE_BYTES = 2**25


def fork(main: Callable[[T], None], argument: T) -> int:
    parent = os.getpid()
    with warnings.catch_warnings():
        # Python warns of any other thread, though the only ones here are libraries' idle pools.
        warnings.simplefilter("ignore", DeprecationWarning)
        if pid := os.fork():
            return pid
    code = 1
    try:
        if sys.platform == "linux":
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if os.getppid() == parent:
            main(argument)
            code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def preload(modules: Iterable[str]) -> None:
    """Imports what children would each import. One that is missing is theirs to report."""
    for name in modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


class Heap:
    """glibc keeps what one large case has freed, which adds up over many workers."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda keep: None)
        self._size = self._process.memory_info().rss

    def give_back_spare(self) -> None:
        if self._process.memory_info().rss > self._size + _SPARE_BYTES:
            # An exception holds its frames, and so their tensors, in a cycle.
            gc.collect()
            self._trim(0)
            self._size = self._process.memory_info().rss
