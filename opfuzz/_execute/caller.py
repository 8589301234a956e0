"""For the Python API: saves the caller's global state, resets it, and restores it afterwards."""

import contextlib
import contextvars
import functools
import os
import random
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from opfuzz._execute import device as devices
from opfuzz._execute import rng
from opfuzz._triton import hooks

# Under `torch.backends`. The newer fp32_precision settings come first, so they are restored last.
_SETTINGS = (
    *("fp32_precision", "cuda.matmul.fp32_precision", "cudnn.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision", "mkldnn.matmul.fp32_precision"),
    "cudnn.allow_tf32",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
)
# The settings belong to the whole process, so only one thread at a time may change them.
_lock = threading.RLock()
_is_in_caller = contextvars.ContextVar("is_in_caller", default=False)


@contextlib.contextmanager
def torch_defaults() -> Iterator[None]:
    """Restores torch's defaults: the CPU, float32, autograd on and autocast off."""
    with _lock, contextlib.ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in ("cpu", "cuda"):
            if torch.is_autocast_enabled(kind):
                stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextlib.contextmanager
def preserving_caller_state(device: torch.device) -> Iterator[None]:
    with _lock, contextlib.ExitStack() as stack:
        stack.callback(_is_in_caller.reset, _is_in_caller.set(True))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(torch_defaults())
        stack.enter_context(hooks.removed_afterwards())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(rng.restore, device, rng.state(device))
        stack.callback(_set_variable, "TRITON_F32_DEFAULT", os.environ.get("TRITON_F32_DEFAULT"))
        for *owners, name in (setting.split(".") for setting in _SETTINGS):
            owner = functools.reduce(getattr, owners, torch.backends)
            read = functools.partial(getattr, owner, name)
            write = functools.partial(setattr, owner, name)
            _restore_on_exit(stack, read, write)
        _restore_on_exit(
            stack, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision
        )
        yield


def is_callers_interrupt(error: BaseException) -> bool:
    """Whether this is the caller's Ctrl-C or pytest skip. In a worker, only the op raises one."""
    return _is_in_caller.get() and not isinstance(error, Exception | SystemExit)


def _restore_on_exit(
    stack: contextlib.ExitStack, read: Callable[[], Any], write: Callable[[Any], None]
) -> None:
    # An older getter raises once a newer setter has been used.
    with contextlib.suppress(RuntimeError):
        stack.callback(devices.settable_flags()(write), read())


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value
