"""The fork server: imports torch once, and forks a worker for each socket that it is sent.

It never touches a device or runs a backward, since neither survives a fork.
"""

import contextlib
import gc
import importlib
import os
import shutil
import signal
import socket
import sys
import time
from multiprocessing.connection import Connection

from opfuzz._engine.sandbox.forking import fork, preload

_GRACE_SECONDS = 5.0
_REQUEST_BYTES = 2**16
# torch imports these on first use, which would take seconds in every fresh process.
_LAZY_MODULES = ("torch._dynamo", "torch._inductor.config", "torch.fx.experimental.symbolic_shapes")


def main(control: socket.socket, scratch: str, draws: bool) -> None:
    try:
        os.environ["HYPOTHESIS_STORAGE_DIRECTORY"] = scratch
        # One of Hypothesis's plugins would reseed torch for each example.
        os.environ["HYPOTHESIS_NO_PLUGINS"] = "1"
        # Lets a library ask whether there is a GPU without starting the driver.
        os.environ.setdefault("PYTORCH_NVML_BASED_CUDA_CHECK", "1")
        _serve(control, draws)
        _wait_for_workers()
    except Exception:
        sys.excepthook(*sys.exc_info())
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        # The whole process group, so that whatever an op has started ends too.
        os.killpg(0, signal.SIGKILL)


def _serve(control: socket.socket, draws: bool) -> None:
    import torch

    from opfuzz._engine.process import worker
    from opfuzz._execute import isolation
    from opfuzz._oracle import aten, probe
    from opfuzz._triton import hooks

    torch.set_num_threads(1)
    preload((*_LAZY_MODULES, "opfuzz._engine.jobs.replay"))
    with hooks.removed_afterwards():
        # This imports what the hooks need.
        hooks.install()
    aten.decompositions()
    for avoids_zero in (False, True):
        probe.noise_table(avoids_zero)
    if draws:
        preload(("opfuzz._engine.jobs.search", "opfuzz._engine.jobs.shrink"))
        preload(["opfuzz._engine.jobs.infer"])
        # Hypothesis's first run collects garbage, and would walk all of torch.
        gc.freeze()
        importlib.import_module("opfuzz._generate.draw").warm_up()
    isolation.snapshot_torch()
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)

    def work(descriptor: int) -> None:
        control.close()
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        worker.serve(Connection(descriptor))

    with contextlib.suppress(ConnectionError):
        while (request := socket.recv_fds(control, _REQUEST_BYTES, 1))[1]:
            names, (descriptor,) = request[:2]
            preload(names.decode().split())
            fork(work, descriptor)
            os.close(descriptor)


def _wait_for_workers() -> None:
    """Gives the workers time to save the cases that they are shrinking."""
    deadline = time.monotonic() + _GRACE_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < deadline:
            os.waitpid(-1, os.WNOHANG)
            time.sleep(0.005)


if __name__ == "__main__":
    gc.disable()
    main(socket.socket(fileno=int(sys.argv[1])), sys.argv[2], draws=sys.argv[3] == "draws")
