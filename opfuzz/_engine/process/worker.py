"""A worker does one job at a time. The op runs in its sandbox, so a crash does not end it."""

import contextlib
import functools
import importlib
import os
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any

from opfuzz._config.settings import Judging
from opfuzz._core.errors import DeviceFullError, OpfuzzError, Unsupported, describe
from opfuzz._core.results import Target
from opfuzz._engine.messages import (
    Describe,
    DeviceFull,
    DeviceIndex,
    Infer,
    Job,
    NeedsNewWorker,
    Problem,
    Reply,
    SearchStarted,
)
from opfuzz._engine.sandbox.forked import ForkedHost
from opfuzz._engine.sandbox.forking import fork, preload
from opfuzz._engine.sandbox.host import Host, Stopped
from opfuzz._engine.sandbox.sandbox import Sandbox
from opfuzz._execute import device as devices
from opfuzz._execute import isolation
from opfuzz._load.load import load_spec
from opfuzz._spec.limits import Limits


def serve(supervisor: Connection) -> None:
    worker = Worker(ForkedHost(supervisor), lambda: supervisor.send(SearchStarted()))
    with contextlib.suppress(EOFError, ConnectionError):
        while True:
            match supervisor.recv():
                case DeviceIndex(kind, index):
                    devices.hide_other_devices(kind, index)
                case Job() as job if worker.is_unfit_for(job):
                    supervisor.send(NeedsNewWorker())
                case Job() as job:
                    supervisor.send(worker.do(job))
    worker.close()


class Worker:
    def __init__(self, host: Host, on_search: Callable[[], None] = lambda: None) -> None:
        self._host, self._on_search = host, on_search
        self._sandbox: Sandbox | None = None
        self._target: Target | None = None
        self._load = functools.lru_cache(maxsize=32)(load_spec)

    def is_unfit_for(self, job: Job[Any]) -> bool:
        """A spec's own `values` run in the worker, and what they do to torch must end with it."""
        if self._target is None or isinstance(job, Describe):
            return False
        if not isinstance(job, Infer) and job.setup[0] == self._target:
            return False
        return isolation.has_torch_changed()

    def do(self, job: Job[Reply]) -> Reply | Problem | None:
        try:
            reply: Reply
            if isinstance(job, Describe):
                reply = _describe(job.device)
                return reply
            # Imported on first use, so that a replay never needs Hypothesis.
            module = importlib.import_module(f"opfuzz._engine.jobs.{type(job).__name__.lower()}")
            sandbox = () if isinstance(job, Infer) else (self._sandbox_for(*job.setup),)
            reply = module.run(*sandbox, job)
            return reply
        except Stopped:
            return None
        except DeviceFullError as error:
            return DeviceFull(str(error))
        except OpfuzzError as error:
            return Problem(str(error), "skipped" if isinstance(error, Unsupported) else "error")
        except Exception as error:
            self.close()
            return Problem(f"opfuzz itself failed, which is a bug in it: {describe(error)}")

    def close(self) -> None:
        self._host.close()

    def _sandbox_for(self, target: Target, judging: Judging, limits: Limits) -> Sandbox:
        self._target = target
        spec, sandbox = self._load(target.path, target.op, limits, target.given), self._sandbox
        if (
            not sandbox
            or sandbox.spec is not spec
            or sandbox.judging != judging
            or judging.earlier_failure
        ):
            self.close()
            # Imported before the fork, as each new sandbox would spend about a second on them.
            preload(spec.slow_imports)
            sandbox = self._sandbox = Sandbox(spec, judging, self._host, self._on_search)
        return sandbox


def _describe(device: str) -> Any:
    """Asks in a child, since a process that has started the driver cannot fork a usable one."""

    def query(connection: Connection) -> None:
        try:
            found = devices.environment(devices.resolve(device))
            count = devices.worker_device_count(device)
            connection.send(found | {"devices": str(count)} if count > 1 else found)
        except OpfuzzError as error:
            connection.send(Problem(str(error)))
        except Exception as error:
            connection.send(Problem(f"--device {device}: {describe(error)}"))

    ours, theirs = Pipe()
    with ours:
        with theirs:
            pid = fork(query, theirs)
        try:
            return ours.recv()
        except EOFError:
            return Problem(f"--device {device}: the process crashed while querying it.")
        finally:
            os.waitpid(pid, 0)
