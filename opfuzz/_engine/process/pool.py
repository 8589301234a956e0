"""Starts the fork server, and sends jobs to the worker processes that it forks."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

from opfuzz._core.errors import OpfuzzError
from opfuzz._engine.messages import (
    Describe,
    DeviceFull,
    DeviceIndex,
    Job,
    NeedsNewWorker,
    Problem,
    SearchStarted,
    Stop,
)
from opfuzz._engine.process.workers import Slot, idle

# The workers are the parallelism, and a thread pool does not survive a fork.
_THREAD_VARIABLES = (
    *("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMEXPR_NUM_THREADS"),
    *("VECLIB_MAXIMUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS"),
)
# glibc would hand each large tensor back to the system, and fault its pages in again for the next.
_MALLOC = {"MALLOC_MMAP_THRESHOLD_": str(2**25), "MALLOC_TRIM_THRESHOLD_": str(2**27)}
# These would overrule what opfuzz sets, and records, about TF32.
_OVERRIDES = ("TORCH_ALLOW_TF32_CUBLAS_OVERRIDE", "NVIDIA_TF32_OVERRIDE")
_POLL_SECONDS, _EXIT_SECONDS = 0.1, 6.0


@dataclass(eq=False)
class _Process:
    connection: Connection
    device: DeviceIndex | None = None
    is_stopping: bool = False

    def send(self, message: object) -> None:
        # A worker that has died is noticed when its reply is read.
        with contextlib.suppress(OSError):
            self.connection.send(message)


class Pool:
    """Starts workers as they are needed, and leaves no process behind."""

    def __init__(self, size: int, draws: bool) -> None:
        self.slots = [Slot() for _ in range(size)]
        # The first worker's device. Pools that run at once, under pytest-xdist, differ in it.
        self.first_device = 0
        self._processes: dict[Slot, _Process] = {}
        # What the server is to import once, for all of the workers.
        self._imports: Sequence[str] = ()
        self._devices: list[DeviceIndex] = []
        self._described: dict[str, dict[str, str]] = {}
        # Jobs to hand out again, as their worker found the device full and was ended.
        self._waiting: list[Job[Any]] = []
        # Over this socket the server is asked for workers.
        self._control, theirs = socket.socketpair()
        paths = [*map(str, filter(None, sys.path)), str(Path(__file__).parents[3])]
        environment = {key: value for key, value in os.environ.items() if key not in _OVERRIDES}
        environment |= dict.fromkeys(_THREAD_VARIABLES, "1")
        self._scratch = tempfile.TemporaryDirectory(prefix="opfuzz-", ignore_cleanup_errors=True)
        arguments = [str(theirs.fileno()), self._scratch.name, "draws" if draws else "replays"]
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "opfuzz._engine.process.server", *arguments],
                env=_MALLOC | environment | {"PYTHONPATH": os.pathsep.join(paths)},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                # Ctrl-C then reaches only the supervisor, and one signal ends the whole group.
                start_new_session=True,
            )

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, *_: object) -> None:
        # The server exits when its control socket closes.
        self._disconnect()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._server.wait(_EXIT_SECONDS)
        finally:
            self._kill()

    @property
    def is_alive(self) -> bool:
        return self._server.poll() is None

    def resize(self, size: int) -> None:
        """Keeps the running workers, unless there are too many."""
        if len(self._processes) > size:
            self.dismiss()
        self.slots = [*self._processes, *(Slot() for _ in range(size - len(self._processes)))]

    def dismiss(self) -> None:
        """Ends the workers, and with them all that they have read, imported and allocated."""
        while self._processes:
            self._processes.popitem()[1].connection.close()
        self.slots = [Slot() for _ in self.slots]

    def describe(
        self, device: str, is_interrupted: Callable[[], bool], imports: Sequence[str] = ()
    ) -> dict[str, str]:
        self._devices, self._imports = [], imports
        if device not in self._described:
            self.submit(self.slots[0], Describe(device))
        while device not in self._described:
            if is_interrupted():
                self._kill()
                return {}
            for _, reply in self.replies():
                if isinstance(reply, Problem):
                    raise OpfuzzError(reply.message)
                self._described[device] = reply
        found = self._described[device]
        kind, count = found["device"].partition(":")[0], int(found.get("devices", 0))
        self._devices = [DeviceIndex(kind, (self.first_device + i) % count) for i in range(count)]
        return dict(found)

    def submit(self, slot: Slot, job: Job[Any]) -> None:
        process = self._processes[slot] = self._processes.get(slot) or self._start()
        if self._devices and not process.device:
            taken = [other.device for other in self._processes.values()]
            process.device = min(self._devices, key=taken.count)
            process.send(process.device)
        slot.job, slot.target = job, getattr(job, "target", None)
        process.send(job)

    def stop(self, slot: Slot) -> None:
        if not (process := self._processes[slot]).is_stopping:
            process.is_stopping = True
            process.send(Stop())

    def replies(self) -> list[tuple[Job[Any], Any]]:
        working = [(slot, slot.job, p) for slot, p in self._processes.items() if slot.job]
        ready = wait([process.connection for _, _, process in working], _POLL_SECONDS)
        replies = []
        for slot, job, process in (entry for entry in working if entry[2].connection in ready):
            try:
                reply = process.connection.recv()
            except (EOFError, OSError):
                self._processes.pop(slot).connection.close()
                # Last in line, so that a worker that is already running gets the next job.
                self.slots = [*(other for other in self.slots if other is not slot), Slot()]
                reply = Problem("a worker process died outside the op. Is memory short?")
            slot.is_searching = isinstance(reply, SearchStarted)
            if isinstance(reply, NeedsNewWorker):
                self._processes.pop(slot).connection.close()
                self.submit(slot, job)
            elif isinstance(reply, DeviceFull) and len(self._processes) > 1:
                self._waiting.append(job)
                self._processes.pop(slot).connection.close()
                self.slots = [*self._processes]
            elif not slot.is_searching:
                replies.append((job, reply))
                slot.job, process.is_stopping = None, False
        for slot in idle(self)[: len(self._waiting)]:
            self.submit(slot, self._waiting.pop(0))
        return replies

    def _disconnect(self) -> None:
        self.dismiss()
        self._control.close()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        self._disconnect()
        self._scratch.cleanup()

    def _start(self) -> _Process:
        ours, theirs = socket.socketpair()
        with theirs, ours:
            try:
                socket.send_fds(
                    self._control, [b" " + " ".join(self._imports).encode()], [theirs.fileno()]
                )
            except OSError:
                raise OpfuzzError("the process that starts workers has died.") from None
            return _Process(Connection(ours.detach()))
