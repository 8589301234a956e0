"""What differs from one kind of device to the next. A new kind is one entry in BACKENDS."""

import ctypes
import functools
import os
import platform
from dataclasses import dataclass
from typing import Any

import torch

CYCLES_PER_SECOND = 2 * 10**9


@dataclass(frozen=True)
class Backend:
    """Works for any device whose module, such as `torch.xpu`, has the usual functions."""

    kind: str
    # The environment variable that lists the devices which a process may see.
    visible: str | None = None

    @property
    def module(self) -> Any:
        return getattr(torch, self.kind)

    def count(self) -> int:
        return int(self.module.device_count()) if self.module.is_available() else 0

    def why_missing(self) -> str:
        return "sees no such device"

    def select(self, device: torch.device) -> None:
        if hasattr(self.module, "set_device"):
            self.module.set_device(device)

    def synchronize(self) -> None:
        self.module.synchronize()

    @property
    def has_streams(self) -> bool:
        """Whether work can be held back on one stream, while the others go on."""
        return hasattr(self.module, "Stream") and hasattr(self.module, "_sleep")

    @property
    def has_graphs(self) -> bool:
        return self.has_streams and hasattr(self.module, "CUDAGraph")

    def hold_stream(self, seconds: float) -> None:
        """Holds back what is queued on the current stream from now on."""
        self.module._sleep(int(seconds * CYCLES_PER_SECOND))

    def finish_stream(self, device: torch.device) -> None:
        """Waits for the current stream. Not during a capture, which that would break."""
        if self.has_streams and not (self.has_graphs and self.module.is_current_stream_capturing()):
            self.module.current_stream(device).synchronize()

    def free_cache(self) -> None:
        self.module.empty_cache()

    def generator(self, device: torch.device) -> torch.Generator | None:
        generators = getattr(self.module, "default_generators", None)
        return generators[device.index] if generators else None

    def facts(self, device: torch.device) -> dict[str, str]:
        name = getattr(self.module, "get_device_name", None)
        return {"hardware": name(device) if name else self.kind}

    def hide_all_but(self, index: int) -> None:
        """Works only before the driver starts. The variable may list UUIDs as well as numbers."""
        assert self.visible
        listed = os.environ.get(self.visible)
        os.environ[self.visible] = listed.split(",")[index].strip() if listed else str(index)


class _Cpu(Backend):
    def free_cache(self) -> None:
        pass

    def facts(self, device: torch.device) -> dict[str, str]:
        return {"hardware": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}"}


@functools.cache
def _scratch(index: int) -> torch.Tensor:
    return torch.ones(1, device=torch.device("cuda", index))


class _Cuda(Backend):
    def synchronize(self) -> None:
        # A failed launch, such as one with too large a block, is reported only by the next launch.
        _scratch(torch.cuda.current_device()).fill_(1)
        torch.cuda.synchronize()

    def hold_stream(self, seconds: float) -> None:
        """Queues a sleep of the host's. A kernel that spins would take the other workers' turns."""
        stream = ctypes.c_void_p(torch.cuda.current_stream().cuda_stream)
        sleep = ctypes.CDLL(None).usleep, ctypes.c_void_p(int(seconds * 1e6))
        if torch.version.hip or ctypes.CDLL("libcuda.so.1").cuLaunchHostFunc(stream, *sleep):
            super().hold_stream(seconds)

    def why_missing(self) -> str:
        is_built = torch.version.cuda or torch.version.hip
        return "sees no GPU" if is_built else "was built without CUDA"

    def hide_all_but(self, index: int) -> None:
        if not torch.version.hip:
            super().hide_all_but(index)
            return
        # On ROCm, HIP's variable picks among the devices that ROCr's leaves. CUDA's counts only
        # if neither is set.
        if "HIP_VISIBLE_DEVICES" in os.environ or "ROCR_VISIBLE_DEVICES" in os.environ:
            os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("HIP_VISIBLE_DEVICES", "")
        super().hide_all_but(index)
        os.environ["HIP_VISIBLE_DEVICES"] = os.environ["CUDA_VISIBLE_DEVICES"]

    def facts(self, device: torch.device) -> dict[str, str]:
        return super().facts(device) | {"cuda": str(torch.version.cuda)}


# `auto` takes the first that has a device.
BACKENDS: dict[str, Backend] = {"cuda": _Cuda("cuda", "CUDA_VISIBLE_DEVICES"), "cpu": _Cpu("cpu")}
