"""Infers a pair's spec. That runs the user's code, and so is done in a child that may die."""

import contextlib
import os
import signal
import time
from multiprocessing.connection import Connection, Pipe

import psutil

from opfuzz._compare.pair import infer_pair
from opfuzz._core.errors import OpfuzzError, describe
from opfuzz._core.pairs import Inferred
from opfuzz._engine.messages import Infer, Problem
from opfuzz._engine.sandbox import crash_log
from opfuzz._engine.sandbox.forking import Process, fork

_POLL_SECONDS = 0.05
# The reference is tried some hundreds of times, so it gets so many times --timeout.
_TRIAL_TIMEOUTS, _LEAST_SECONDS = 10, 20.0
# An import may take this long if it waits for another process, such as a compiler.
_BUILD_SECONDS = 600.0
_IMPORTING = "importing"


def run(job: Infer) -> Inferred | Problem:
    def infer(connection: Connection) -> None:
        with open(os.devnull, "w") as nowhere:
            for descriptor in (1, 2):
                os.dup2(nowhere.fileno(), descriptor)
        try:
            arguments = job.pair, job.settings.dtypes, job.folder
            connection.send(infer_pair(*arguments, lambda: connection.send(_IMPORTING)))
        except OpfuzzError as error:
            connection.send(Problem(str(error)))
        except Exception as error:
            connection.send(
                Problem(f"opfuzz itself failed, which is a bug in it: {describe(error)}")
            )

    ours, theirs = Pipe()
    with ours:
        with theirs:
            child = Process(fork(infer, theirs))
        try:
            return _reply(job, child, ours)
        finally:
            with contextlib.suppress(ProcessLookupError, ChildProcessError):
                os.kill(child.pid, signal.SIGKILL)
                os.waitpid(child.pid, 0)


def _reply(job: Infer, child: Process, connection: Connection) -> Inferred | Problem:
    judging, began = job.settings.judging, time.monotonic()
    most_bytes = child.resident() + judging.memory
    doing, limit = f"trying {job.pair.reference}", _TRIAL_TIMEOUTS * judging.timeout
    while True:
        if connection.poll(_POLL_SECONDS):
            try:
                reply: Inferred | Problem | str = connection.recv()
            except EOFError:
                code = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
                return Problem(f"{doing} ended the process ({crash_log.how_it_ended(code)}).")
            if not isinstance(reply, str):
                return reply
            doing, limit, began = f"importing {job.pair.op}", judging.timeout, time.monotonic()
        seconds = time.monotonic() - began
        if child.resident() > most_bytes:
            return Problem(f"{doing} took more than --memory {judging.memory / 2**30:.3g}.")
        if seconds > max(limit, _LEAST_SECONDS) and not (
            seconds < _BUILD_SECONDS and psutil.Process(child.pid).children()
        ):
            return Problem(f"{doing} did not end within {seconds:.0f} s. Try a higher --timeout.")
