"""Forks a child that cannot outlive its parent."""

import contextlib
import ctypes
import importlib
import os
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable
from typing import TypeVar

T = TypeVar("T")

_PR_SET_PDEATHSIG = 1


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
