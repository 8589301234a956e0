"""Forks a sandbox's child, and watches its time and its memory."""

import contextlib
import fcntl
import math
import os
import select
import signal
import tempfile
import time
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, Literal

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError
from opfuzz._engine.sandbox import child, crash_log, wire
from opfuzz._engine.sandbox.child import OP_PHASES, Phase
from opfuzz._engine.sandbox.forking import Process, fork
from opfuzz._engine.sandbox.host import Died, PastDeadline, Request, Stopped
from opfuzz._engine.sandbox.journal import Journal
from opfuzz._spec.model import Spec

_POLL_SECONDS = 0.025
# For importing, compiling and the reference, none of which --timeout covers.
_SETUP_SECONDS = 600.0
_UNLOCK_SECONDS = 2.0
_LOG_BYTES = 2**16


class ForkedHost:
    def __init__(self, supervisor: Connection) -> None:
        self._supervisor = supervisor
        self._child: Process | None = None
        self._case: Case | None = None

    @property
    def is_running(self) -> bool:
        return self._child is not None

    def start(
        self, spec: Spec, judging: Judging, journal: Journal
    ) -> tuple[dict[str, str], dict[str, str]]:
        def serve(connection: Connection) -> None:
            self._supervisor.close()
            self._connection.close()
            child.serve(connection, spec, judging, self._phase, self._log.fileno(), journal)

        self._connection, theirs = Pipe()
        self._phase = Phase()
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        # The child must write at the end, also after the log was emptied.
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)
        self._child = Process(fork(serve, theirs))
        theirs.close()
        environment, terms = self._wait(judging.timeout, math.inf)
        self._baseline = self._resident()
        return environment, terms

    def ask(self, request: Request, limits: Judging, deadline: float) -> Any:
        self._case = None
        self._log.truncate(0)
        self._phase.enter("judge")
        most_bytes = self._resident() + limits.memory
        with contextlib.suppress(OSError):
            wire.send(self._connection, request)
        while isinstance(message := self._wait(limits.timeout, most_bytes, deadline), Case):
            self._case = message
        return message

    def close(self) -> None:
        self._kill()

    def leaked(self) -> int:
        return self._resident() - self._baseline if self._child else 0

    def printed(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - _LOG_BYTES, 0))
        return self._log.read(_LOG_BYTES).decode(errors="replace")

    def _kill(self) -> int:
        """Ends the child, and gives its exit code."""
        process, self._child = self._child, None
        if not process:
            return 0
        os.kill(process.pid, signal.SIGKILL)
        self._connection.close()
        self._log.close()
        return os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])

    def _wait(self, timeout: float, most_bytes: float, deadline: float = math.inf) -> Any:
        """The child's next message. Time spent compiling does not count against `timeout`."""
        compiled_until = stacks_read_at = 0.0
        poll = select.poll()
        for connection in (self._connection, self._supervisor):
            poll.register(connection, select.POLLIN)
        while not (ready := dict(poll.poll(_POLL_SECONDS * 1000))):
            (phase, since), now = self._phase.read(), time.monotonic()
            if self._has_exited():
                raise self._died("death")
            if self._resident() > most_bytes:
                raise self._died("memory")
            if now > deadline:
                self._interrupt_build()
                self.close()
                raise PastDeadline
            if phase in OP_PHASES and now - max(since, stacks_read_at) > timeout / 4:
                stacks_read_at = now
                if now - since < _SETUP_SECONDS and crash_log.is_compiling(self._stacks()):
                    compiled_until = now
            limit = timeout if phase in OP_PHASES else max(_SETUP_SECONDS, timeout)
            if now - max(since, compiled_until) > limit:
                raise self._died("time")
        if self._supervisor.fileno() in ready:
            self._interrupt_build()
            self.close()
            raise Stopped
        try:
            message = wire.receive(self._connection)
        except (EOFError, OSError):
            raise self._died("death") from None
        if isinstance(message, OpfuzzError):
            self.close()
            raise message
        return message

    def _interrupt_build(self) -> None:
        """A C++ extension's build that is killed leaves a lock file, which blocks later builds."""
        if self._child and not self._has_exited() and "cpp_extension" in self._stacks():
            os.kill(self._child.pid, signal.SIGINT)
            wait([self._connection], _UNLOCK_SECONDS)

    def _died(self, why: Literal["death", "time", "memory"]) -> Died:
        """Ends the child, if need be, and collects what it left."""
        # A process closes its files a moment before its exit code can be read.
        deadline = time.monotonic() + 1
        while why == "death" and not self._has_exited() and time.monotonic() < deadline:
            time.sleep(0.001)
        log = self.printed()
        log += self._stacks() if why != "death" else ""
        return Died(
            why, self._phase.read()[0], crash_log.how_it_ended(self._kill()), log, self._case
        )

    def _has_exited(self) -> bool:
        assert self._child
        return self._child.has_exited()

    def _resident(self) -> int:
        return self._child.resident() if self._child else 0

    def _stacks(self) -> str:
        """Has the child write out where each of its threads is."""
        assert self._child
        self._log.truncate(0)
        os.kill(self._child.pid, signal.SIGUSR1)
        for _ in range(50):
            time.sleep(0.004)
            if "in main" in (stacks := self.printed()):
                break
        self._log.truncate(0)
        return stacks
