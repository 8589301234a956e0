"""The main function of a sandbox: the only process that imports the op or touches the device."""

import faulthandler
import mmap
import os
import resource
import signal
import struct
import sys
import time
import warnings
from multiprocessing.connection import Connection

from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.errors import OpfuzzError, describe_with_line, users_frame
from opfuzz._engine.sandbox import wire
from opfuzz._engine.sandbox.forking import Heap
from opfuzz._engine.sandbox.journal import Journal
from opfuzz._engine.sandbox.requests import Answer, Session
from opfuzz._execute import device as devices
from opfuzz._judge.judge import Judge
from opfuzz._spec.model import Spec

OP_PHASES = ("forward", "backward", "rejection")
_PHASES = ("import", "judge", "reference", *OP_PHASES)
_LAYOUT = struct.Struct("dB")


class Phase:
    """What the sandbox is doing and since when, in shared memory that survives its crash."""

    def __init__(self) -> None:
        self._memory = mmap.mmap(-1, _LAYOUT.size)
        self.enter("import")

    def enter(self, name: str) -> None:
        self._memory[:] = _LAYOUT.pack(time.monotonic(), _PHASES.index(name))

    def read(self) -> tuple[str, float]:
        since, index = _LAYOUT.unpack(self._memory[:])
        return _PHASES[index % len(_PHASES)], since


def serve(
    connection: Connection, spec: Spec, judging: Judging, phase: Phase, log: int, journal: Journal
) -> None:
    _isolate(log)

    def watch(name: str, case: Case | None) -> None:
        if case and session.sends_case:
            wire.send(connection, case)
        phase.enter(name)

    def write_journal(answer: Answer) -> None:
        phase.enter("judge")
        journal.write(answer)
        # A crash must show only what its own case printed.
        if os.lseek(log, 0, os.SEEK_END):
            os.ftruncate(log, 0)

    try:
        session = Session(judge := Judge(spec, judging, watch), write_journal, Heap())
        wire.send(connection, (devices.environment(judge.device), judge.terms))
        while True:
            function, arguments = wire.receive(connection)
            phase.enter("judge")
            wire.send(connection, function(session, *arguments))
    except EOFError:
        return
    except OpfuzzError as error:
        wire.send(connection, error)
    except BaseException as error:
        problem = f"{spec.path}: a case could not be judged: {describe_with_line(error)}."
        ours = "" if users_frame(error) else " This is a bug in opfuzz, and not in the op."
        wire.send(connection, OpfuzzError(problem + ours))


def _isolate(log: int) -> None:
    os.dup2(log, 1)
    os.dup2(log, 2)
    sys.stdout = sys.stderr
    faulthandler.enable(log, all_threads=True)
    faulthandler.register(signal.SIGUSR1, log, all_threads=True)
    # Shrinking a crash would otherwise dump a core at every step.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    warnings.simplefilter("ignore")
    # Python would reuse stale bytecode after an edit in the same second that keeps the size.
    sys.dont_write_bytecode = True
