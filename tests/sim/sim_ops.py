"""Ops that run only on the simulated device."""

import os
from pathlib import Path

import torch

_leaked = []


def row_max(x):
    assert x.device.type == "sim", "only for the simulator"
    return x.amax(-1)


def assumes_offset_0(x):
    return row_max(x) + 1000 * (x.storage_offset() > 0)


def fails_late(x):
    if x.shape[1] > 9:
        torch.sim.fail_later("invalid configuration", is_sticky=False)
    return row_max(x)


def asserts(x):
    if x.shape[1] > 17:
        torch.sim.fail_later("device-side assert triggered", is_sticky=True)
    return row_max(x)


def asserts_in_backward(x):
    out = row_max(x)
    if x.shape[0] > 2 and out.requires_grad:
        out.register_hook(lambda _: torch.sim.fail_later("illegal address", is_sticky=True))
    return out


def launches_on_any_pointer(x):
    if x.device.type == "cpu":
        torch.sim.fail_later("illegal address", is_sticky=True)
    return x.amax(-1)


def leaks(x):
    _leaked.append(x)
    if len(_leaked) > 12:
        raise torch.OutOfMemoryError("SIM has too little memory.")
    return row_max(x)


def slow_double(x):
    """Its work stays queued until something waits for it."""
    torch.sim._sleep(1)
    return 2 * x


def double_noting_overlap(x):
    if x.numel() > 2**20 and not torch.sim.current_stream().is_idle:
        Path("overlapped").touch()
    return 2 * x


def notes_its_device(x):
    Path(f"on {os.environ['SIM_VISIBLE_DEVICES']}").touch()
    return row_max(x)
