"""The device under test."""

import platform
import random
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from opfuzz._errors import OpfuzzError, suggest


def resolve(text: str) -> torch.device:
    """The device that `--device` names. This starts the driver, so never call it before a fork."""
    kind, colon, index = text.strip().lower().partition(":")
    if kind == "auto" and not colon:
        kind = "cuda" if torch.cuda.is_available() else "cpu"
    if kind == "cpu" and index in ("", "0"):
        return torch.device("cpu")
    if kind != "cuda" or (colon and not index.isdecimal()):
        hint = suggest(text, ("auto", "cpu", "cuda", "cuda:1"))
        raise OpfuzzError(f"--device: unknown device '{text}'.{hint}")
    if not torch.cuda.is_available():
        why = "sees no GPU" if torch.version.cuda else "was built without CUDA"
        raise OpfuzzError(f"--device {text}: torch {torch.__version__} {why}.")
    if int(index or 0) >= (count := torch.cuda.device_count()):
        raise OpfuzzError(f"--device {text}: the last visible GPU is cuda:{count - 1}.")
    return torch.device("cuda", int(index or 0))


def prepare(device: torch.device, tf32: bool) -> None:
    """Sets what the verdict depends on, in a process that is opfuzz's own."""
    # The newer fp32_precision settings miss convolutions on torch 2.11, and break these getters.
    torch.backends.cuda.matmul.allow_tf32 = tf32
    torch.backends.cudnn.allow_tf32 = tf32
    torch.backends.cuda.matmul.allow_fp16_reduced_precision_reduction = False
    torch.backends.cuda.matmul.allow_bf16_reduced_precision_reduction = False
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.cuda.init()


def environment(device: torch.device) -> dict[str, str]:
    found = {
        "device": str(device),
        "hardware": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": platform.system(),
    }
    if device.type == "cuda":
        found |= {"hardware": torch.cuda.get_device_name(device), "cuda": str(torch.version.cuda)}
    return found


def synchronize(device: torch.device) -> None:
    """Waits for the device, so that an error surfaces in the call that caused it."""
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def is_usable(device: torch.device) -> bool:
    """False after an error that spoils the device for the rest of the process."""
    try:
        synchronize(device)
    except RuntimeError:
        return False
    return True


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or getattr(error, "error_code", None) == 2


def seed_all(device: torch.device, seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed % 2**32)
    for generator in _generators(device).values():
        generator.manual_seed(seed)


def rng_state(device: torch.device) -> dict[str, Tensor]:
    return {kind: generator.get_state() for kind, generator in _generators(device).items()}


def restore_rng(device: torch.device, state: Mapping[str, Tensor]) -> None:
    for kind, generator in _generators(device).items():
        if kind in state:
            try:
                generator.set_state(state[kind])
            except RuntimeError:
                raise OpfuzzError(
                    f"this torch cannot restore the saved {kind} RNG state."
                ) from None


def _generators(device: torch.device) -> dict[str, torch.Generator]:
    generators = {"cpu": torch.default_generator}
    if device.type == "cuda":
        generators["cuda"] = torch.cuda.default_generators[device.index]
    return generators
