"""A worker does one job at a time. It never runs the op itself, and so it survives it."""

import contextlib
import functools
import os
from dataclasses import replace
from multiprocessing.connection import Connection, Pipe

from opfuzz._engine.export import reproduce
from opfuzz._engine.jobs import (
    Audit,
    Crowded,
    Describe,
    Job,
    Problem,
    Replay,
    Reproduce,
    Searching,
    Seat,
    Shrink,
    Stop,
    Survey,
)
from opfuzz._engine.processes import fork, long_turns, preload
from opfuzz._engine.recheck import recheck
from opfuzz._engine.sandbox import Sandbox, Stopped
from opfuzz._errors import NoRoom, OpfuzzError, Unsupported, describe
from opfuzz._execute import device as devices
from opfuzz._finding import LOST
from opfuzz._results import Target
from opfuzz._settings import Judging, Limits
from opfuzz._spec.load import load_spec


def serve(supervisor: Connection) -> None:
    worker = Doer(supervisor)
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            if isinstance(job := supervisor.recv(), Seat):
                devices.keep_to(job.kind, job.index)
            elif not isinstance(job, Stop):
                supervisor.send(worker.answer(job))
    worker.close()


class Doer:
    def __init__(self, supervisor: Connection, sandboxes: type[Sandbox] = Sandbox) -> None:
        self._supervisor, self._sandboxes = supervisor, sandboxes
        self._sandbox: Sandbox | None = None
        self._load = functools.lru_cache(maxsize=32)(load_spec)

    def answer(self, job: Job) -> object:
        try:
            return self._do(job)
        except Stopped:
            return Stop()
        except NoRoom as error:
            return Crowded(str(error))
        except OpfuzzError as error:
            return Problem(str(error), "skipped" if isinstance(error, Unsupported) else "error")
        except Exception as error:
            self.close()
            return Problem(f"opfuzz itself failed, which is a bug in it: {describe(error)}")

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()

    def _do(self, job: Job) -> object:
        if isinstance(job, Describe):
            return _describe(job.device)
        if isinstance(job, Replay):
            return recheck(self._sandbox_for(job.target, job.revisiting), job)
        if isinstance(job, Reproduce):
            return reproduce(self._sandbox_for(job.replay.target, job.replay.revisiting), job)
        # Imported here, so that a replay never needs Hypothesis.
        from opfuzz._engine.audit import audit
        from opfuzz._engine.minimize import minimize
        from opfuzz._engine.search import search
        from opfuzz._engine.survey import survey

        judging = job.settings.judging
        if isinstance(job, Shrink) and job.hit.finding.identity == LOST:
            judging = replace(judging, revisits=job.hit.finding)
        sandbox = self._sandbox_for(job.target, judging, job.settings.limits)
        if isinstance(job, Audit):
            return audit(sandbox, job)
        if isinstance(job, Survey):
            return survey(sandbox, job)
        if isinstance(job, Shrink):
            return minimize(sandbox, job)
        sandbox.start()
        self._supervisor.send(Searching())
        with long_turns(sandbox.judging.timeout):
            return search(sandbox, job)

    def _sandbox_for(self, target: Target, judging: Judging, limits: Limits = ()) -> Sandbox:
        spec, sandbox = self._load(target.path, target.op, limits, target.given), self._sandbox
        is_same = sandbox and sandbox.judging == judging and not judging.revisits
        if not sandbox or sandbox.spec is not spec or not is_same:
            self.close()
            # Once here, in place of a second or so in every fresh sandbox.
            preload(spec.slow_imports)
            sandbox = self._sandbox = self._sandboxes(spec, judging, self._supervisor)
        return sandbox


def _describe(device: str) -> object:
    """Asks in a child, since a process that has started the driver cannot fork a usable one."""

    def look(connection: Connection) -> None:
        try:
            found, count = (
                devices.environment(devices.resolve(device)),
                devices.count_to_share(device),
            )
            connection.send(found | {"devices": str(count)} if count > 1 else found)
        except OpfuzzError as error:
            connection.send(Problem(str(error)))
        except Exception as error:
            connection.send(Problem(f"--device {device}: {describe(error)}"))

    ours, theirs = Pipe()
    with ours:
        with theirs:
            pid = fork(look, theirs)
        try:
            return ours.recv()
        finally:
            os.waitpid(pid, 0)
