"""The supervisor's end of the workers."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from pathlib import Path

from opfuzz._engine.jobs import Crowded, Describe, Job, Problem, Searching, Seat, Stop
from opfuzz._errors import OpfuzzError
from opfuzz._results import Target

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
class Worker:
    connection: Connection
    seat: Seat | None = None
    job: Job | None = None
    # The spec that its sandbox has imported.
    target: Target | None = None
    is_searching: bool = False
    is_stopping: bool = False


class Pool:
    """Starts workers as they are needed, and leaves no process behind."""

    def __init__(self, size: int, draws: bool) -> None:
        self.size = size
        self.workers: list[Worker] = []
        # Pools that work side by side each start on another device.
        self.first_seat = 0
        # What the server is to import once, for all of the workers.
        self.imports: list[str] = []
        self._seats: list[Seat] = []
        self._described: dict[str, dict[str, str]] = {}
        # Jobs whose worker found no memory on the device, and was let go.
        self._unseated: list[Job] = []
        self._lifeline, theirs = socket.socketpair()
        paths = [*map(str, filter(None, sys.path)), str(Path(__file__).parents[2])]
        environment = {key: value for key, value in os.environ.items() if key not in _OVERRIDES}
        environment |= dict.fromkeys(_THREAD_VARIABLES, "1")
        self._scratch = tempfile.TemporaryDirectory(prefix="opfuzz-", ignore_cleanup_errors=True)
        arguments = [str(theirs.fileno()), self._scratch.name, "draws" if draws else "replays"]
        with theirs:
            self._server = subprocess.Popen(
                [sys.executable, "-P", "-m", "opfuzz._engine.server", *arguments],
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
        # The server takes the end of its lifeline as the sign to clear up.
        self._disconnect()
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._server.wait(_EXIT_SECONDS)
        finally:
            self._kill()

    @property
    def busy(self) -> list[Worker]:
        return [worker for worker in self.workers if worker.job]

    def idle(self) -> list[Worker | None]:
        """None stands for a worker that is yet to be started."""
        started: list[Worker | None] = [worker for worker in self.workers if not worker.job]
        return started + [None] * (self.size - len(self.workers))

    def describe(self, device: str, is_interrupted: Callable[[], bool]) -> dict[str, str]:
        """The device that this name stands for, and the versions. Empty if interrupted."""
        self._seats = []
        if device not in self._described:
            self.submit(self.idle()[0], Describe(device))
        while device not in self._described:
            if is_interrupted():
                self._kill()
                return {}
            for _, answer in self.answers():
                if isinstance(answer, Problem):
                    raise OpfuzzError(answer.message)
                assert isinstance(answer, dict)
                self._described[device] = answer
        found = self._described[device]
        kind, count = found["device"].partition(":")[0], int(found.get("devices", 0))
        self._seats = [Seat(kind, (self.first_seat + index) % count) for index in range(count)]
        return dict(found)

    @property
    def is_alive(self) -> bool:
        return self._server.poll() is None

    def dismiss(self) -> None:
        """Ends the workers, and with them all that they have read, imported and allocated."""
        while self.workers:
            self.workers.pop().connection.close()

    def submit(self, worker: Worker | None, job: Job) -> None:
        worker = worker or self._start()
        if self._seats and not worker.seat:
            worker.seat = min(self._seats, key=[other.seat for other in self.workers].count)
            _send(worker, worker.seat)
        worker.job, worker.target = job, getattr(job, "target", None)
        _send(worker, job)

    def stop(self, worker: Worker) -> None:
        if not worker.is_stopping:
            worker.is_stopping = True
            _send(worker, Stop())

    def answers(self) -> list[tuple[Job, object]]:
        """Waits a moment for jobs to end."""
        ready = wait([worker.connection for worker in self.busy], _POLL_SECONDS)
        answers: list[tuple[Job, object]] = []
        for worker in (worker for worker in self.busy if worker.connection in ready):
            try:
                answer = worker.connection.recv()
            except (EOFError, OSError):
                self.workers.remove(worker)
                worker.connection.close()
                answer = Problem("a worker process died outside the op. Is memory short?")
            worker.is_searching = isinstance(answer, Searching)
            if worker.job and isinstance(answer, Crowded) and len(self.workers) > 1:
                self._unseated.append(worker.job)
                self.workers.remove(worker)
                worker.connection.close()
                self.size = len(self.workers)
            elif worker.job and not worker.is_searching:
                answers.append((worker.job, answer))
                worker.job, worker.is_stopping = None, False
        for idle in self.idle()[: len(self._unseated)]:
            self.submit(idle, self._unseated.pop(0))
        return answers

    def _disconnect(self) -> None:
        self.dismiss()
        self._lifeline.close()

    def _kill(self) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._server.pid, signal.SIGKILL)
        self._server.wait()
        self._disconnect()
        self._scratch.cleanup()

    def _start(self) -> Worker:
        ours, theirs = socket.socketpair()
        with theirs, ours:
            try:
                socket.send_fds(
                    self._lifeline, [b" " + " ".join(self.imports).encode()], [theirs.fileno()]
                )
            except OSError:
                raise OpfuzzError("the process that starts workers has died.") from None
            self.workers.append(Worker(Connection(ours.detach())))
        return self.workers[-1]


# Given the number of workers, and whether they will draw cases.
Pools = Callable[[int, bool], contextlib.AbstractContextManager[Pool]]


def _send(worker: Worker, message: object) -> None:
    # A worker that has died is noticed when its answer is read.
    with contextlib.suppress(OSError):
        worker.connection.send(message)
