"""Forks a child that cannot outlive its parent, and keeps such children cheap."""

import contextlib
import ctypes
import gc
import importlib
import mmap
import os
import platform
import signal
import struct
import sys
import traceback
import warnings
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

import psutil

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1
_SPARE_BYTES = 2**25
# Python has no wrapper for this system call.
_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}.get(platform.machine())
_TIME_SLICE_SECONDS = 0.1


def fork(main: Callable[[T], None], argument: T) -> int:
    parent = os.getpid()
    with warnings.catch_warnings():
        # Python warns of any other thread, though the only ones here are libraries' idle pools.
        warnings.simplefilter("ignore", DeprecationWarning)
        if pid := os.fork():
            return pid
    code = 1
    # The garbage collector would write to every page that the fork shares, and so copy it.
    gc.freeze()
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
    """Imports modules before a fork. If one is missing, the child that needs it reports that."""
    for name in modules:
        with contextlib.suppress(ImportError):
            importlib.import_module(name)


@contextlib.contextmanager
def long_time_slices(timeout: float) -> Iterator[None]:
    """Asks Linux 6.12 or later for long scheduler time slices, at the same share of the CPU.

    Workers that share a core would otherwise evict each other's caches every few milliseconds.
    """
    if sys.platform != "linux" or not _SCHED_SETATTR or os.sched_getscheduler(0) != os.SCHED_OTHER:
        yield
        return
    # Waiting for a time slice must not look like a hang.
    _schedule(os.SCHED_BATCH, min(_TIME_SLICE_SECONDS, timeout / 100))
    try:
        yield
    finally:
        _schedule(os.SCHED_OTHER, 0)


def _schedule(policy: int, seconds: float) -> None:
    # A `struct sched_attr`: size, policy, flags, niceness, priority, runtime and two unused.
    attributes = struct.pack("IIQiIQQQ", 48, policy, 0, os.nice(0), 0, int(seconds * 1e9), 0, 0)
    ctypes.CDLL(None).syscall(_SCHED_SETATTR, 0, attributes, 0)


class Process:
    """A process that is looked at many times a second, for which psutil is slow on Linux."""

    def __init__(self, pid: int) -> None:
        self.pid = pid
        if sys.platform == "linux":
            self._sizes = os.open(f"/proc/{pid}/statm", os.O_RDONLY)
            weakref.finalize(self, os.close, self._sizes)

    def resident(self) -> int:
        """In bytes."""
        with contextlib.suppress(OSError, psutil.Error):
            if sys.platform == "linux":
                return int(os.pread(self._sizes, 128, 0).split()[1]) * mmap.PAGESIZE
            return int(psutil.Process(self.pid).memory_info().rss)
        return 0

    def has_exited(self) -> bool:
        """For a child that has not been waited for."""
        if sys.platform == "linux":
            return os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None
        return bool(psutil.Process(self.pid).status() == psutil.STATUS_ZOMBIE)


class Heap:
    """Returns freed memory to the system. glibc would keep it, which adds up over many workers."""

    def __init__(self) -> None:
        self._process = Process(os.getpid())
        self._malloc_trim = getattr(ctypes.CDLL(None), "malloc_trim", lambda keep: None)
        self._size = self._process.resident()

    def trim(self) -> None:
        if self._process.resident() > self._size + _SPARE_BYTES:
            # An exception holds its frames, and so their tensors, in a cycle.
            gc.collect()
            self._malloc_trim(0)
            self._size = self._process.resident()
