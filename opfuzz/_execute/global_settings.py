"""The global settings that change what torch computes, each with a way to read and to set it."""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import overrides
from torch.nn.modules import module
from torch.utils import _python_dispatch as dispatch

# Inference mode lasts only as long as the object that has set it.
_guards: list[object] = []


@dataclass(frozen=True)
class GlobalSetting:
    name: str
    read: Callable[[], Any]
    write: Callable[[Any], object]
    # Whether the op runs with the value that it has set. Never if that would turn autograd off.
    applies_to_op: bool = True


def _set_inference_mode(is_on: bool) -> None:
    _guards.append(guard := torch.inference_mode(is_on))
    guard.__enter__()


def _mode_stack(
    name: str, read: Callable[[], Any], pop: Callable[[], Any], push: Any
) -> GlobalSetting:
    def write(modes: list[Any]) -> None:
        for _ in read():
            pop()
        for mode in modes:
            push(mode)

    return GlobalSetting(name, read, write)


def _hooks(hooks: dict[int, Any]) -> GlobalSetting:
    def write(entries: list[tuple[int, Any]]) -> None:
        hooks.clear()
        hooks.update(entries)

    return GlobalSetting("the hooks of all modules", lambda: list(hooks.items()), write)


GLOBAL_SETTINGS = (
    GlobalSetting("inference mode", torch.is_inference_mode_enabled, _set_inference_mode, False),
    GlobalSetting("grad mode", torch.is_grad_enabled, torch.set_grad_enabled, False),
    GlobalSetting("the default dtype", torch.get_default_dtype, torch.set_default_dtype),
    *(
        GlobalSetting(
            "autocast",
            functools.partial(torch.is_autocast_enabled, kind),
            functools.partial(torch.set_autocast_enabled, kind),
        )
        for kind in ("cpu", "cuda")
    ),
    GlobalSetting("anomaly detection", torch.is_anomaly_enabled, torch.set_anomaly_enabled),
    GlobalSetting(
        "deterministic mode", torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode
    ),
    # It has no getter, but it affects Python's floats too.
    GlobalSetting(
        "flushing of subnormals", lambda: sys.float_info.min / 2 == 0, torch.set_flush_denormal
    ),
    GlobalSetting("NumPy's error handling", np.geterr, lambda settings: np.seterr(**settings)),
    _mode_stack(
        "the default device or a function mode",
        overrides._get_current_function_mode_stack,
        overrides._pop_mode,
        overrides._push_mode,
    ),
    _mode_stack(
        "a dispatch mode",
        dispatch._get_current_dispatch_mode_stack,
        dispatch._pop_mode,
        dispatch._push_mode,
    ),
    _hooks(module._global_forward_hooks),
    _hooks(module._global_forward_pre_hooks),
)
