"""The device under test."""

import math
import platform
import random
from collections.abc import Mapping
from typing import Any, cast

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
    for generator in generators(device).values():
        generator.manual_seed(seed)


def rng_state(device: torch.device) -> dict[str, Tensor]:
    return {kind: generator.get_state() for kind, generator in generators(device).items()}


def library_rng_state() -> dict[str, Tensor]:
    """Python's and NumPy's: 624 words, a position, and a spare normal value or NaN, in float64."""
    _, words, spare = random.getstate()
    _, key, position, has_spare, other = cast(tuple[Any, ...], np.random.get_state())
    states = {
        "python": np.array([*words, math.nan if spare is None else spare]),
        "numpy": np.append(key, [position, other if has_spare else math.nan]),
    }
    return {kind: torch.from_numpy(state.view(np.uint8)) for kind, state in states.items()}


def library_rng_position() -> object:
    """Changes when either library is drawn from, and is quicker to get than their state."""
    state = cast(tuple[Any, ...], np.random.get_state())
    return random.getstate(), int(state[1][0]), *state[2:]


def restore_rng(device: torch.device, state: Mapping[str, Tensor]) -> None:
    for kind, saved in state.items():
        try:
            if kind in ("python", "numpy"):
                _restore_library(kind, saved.numpy().view(np.float64).reshape(626).tolist())
            elif generator := generators(device).get(kind):
                generator.set_state(saved)
        except (RuntimeError, ValueError, OverflowError):
            raise OpfuzzError(f"the saved {kind} RNG state cannot be restored here.") from None


def _restore_library(kind: str, state: list[float]) -> None:
    (*key, position), spare = map(int, state[:-1]), None if math.isnan(state[-1]) else state[-1]
    if not 0 <= position <= len(key):
        raise ValueError(position)
    if kind == "python":
        random.setstate((3, (*key, position), spare))
    else:
        words = np.array(key, dtype=np.uint32)
        np.random.set_state(("MT19937", words, position, spare is not None, spare or 0.0))


def generators(device: torch.device) -> dict[str, torch.Generator]:
    found = {"cpu": torch.default_generator}
    if device.type == "cuda":
        found["cuda"] = torch.cuda.default_generators[device.index]
    return found
