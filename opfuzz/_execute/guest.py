"""Judging in someone else's process: their global settings are set aside, and then put back."""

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

from opfuzz._core.findings import Kind
from opfuzz._execute import device as devices
from opfuzz._execute import rng

# The newer settings come first here, and so are put back last.
_SETTINGS = (
    *("fp32_precision", "cuda.matmul.fp32_precision", "cudnn.fp32_precision"),
    *("cudnn.conv.fp32_precision", "cudnn.rnn.fp32_precision", "mkldnn.matmul.fp32_precision"),
    "cudnn.allow_tf32",
    "cuda.matmul.allow_fp16_reduced_precision_reduction",
    "cuda.matmul.allow_bf16_reduced_precision_reduction",
    "cuda.matmul.allow_fp16_accumulation",
)
# The settings belong to the whole process, so its threads take turns.
_turn = threading.RLock()
_is_guest = contextvars.ContextVar("is_guest", default=False)


@contextlib.contextmanager
def plain_tensors() -> Iterator[None]:
    """Undoes a default device or dtype, and the modes that turn autograd off or cast."""
    with _turn, contextlib.ExitStack() as stack:
        if torch.get_default_device().type != "cpu":
            stack.enter_context(torch.device("cpu"))
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        for kind in (
            kind for kind in (Kind("cpu"), Kind("cuda")) if torch.is_autocast_enabled(kind)
        ):
            stack.enter_context(torch.autocast(kind, enabled=False))
        yield


@contextlib.contextmanager
def as_guest(device: torch.device) -> Iterator[None]:
    with _turn, contextlib.ExitStack() as stack:
        stack.callback(_is_guest.reset, _is_guest.set(True))
        stack.enter_context(warnings.catch_warnings(action="ignore"))
        stack.enter_context(plain_tensors())
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
        stack.callback(random.setstate, random.getstate())
        stack.callback(np.random.set_state, np.random.get_state())
        stack.callback(rng.restore, device, rng.state(device))
        stack.callback(_set_variable, "TRITON_F32_DEFAULT", os.environ.get("TRITON_F32_DEFAULT"))
        for *owners, name in (setting.split(".") for setting in _SETTINGS):
            owner = functools.reduce(getattr, owners, torch.backends)
            read, write = (functools.partial(f, owner, name) for f in (getattr, setattr))
            _keep(stack, read, write)
        _keep(stack, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision)
        yield


def is_for_host(error: BaseException) -> bool:
    """Such as Ctrl-C, or pytest's skip. In a process of opfuzz's own, only the op raises them."""
    return _is_guest.get() and not isinstance(error, Exception | SystemExit)


def _keep(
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
