"""The device under test."""

import contextlib
import os
import platform
import re
import traceback
from collections.abc import Iterator

import numpy as np
import torch

from opfuzz._config.settings import Judging
from opfuzz._core.environment import is_interpreting
from opfuzz._core.errors import OpfuzzError, suggest
from opfuzz._execute.backends import BACKENDS
from opfuzz._spec.model import Accuracy

# Only torch's allocator raises OutOfMemoryError. These match the driver, its libraries and Triton.
# A GPU in exclusive-process mode is "busy or unavailable" to all processes but the first.
_NO_MEMORY = re.compile(
    r"(error|\]): out of memory|_STATUS_\w*ALLOC\w*_FAILED|FFT_ALLOC_FAILED|Out of memory alloc"
    r"|CUDA-capable device.{0,12} busy or unavailable"
)
# For an error that does not give the device's capacity: the default limit on host memory.
_ASSUMED_CAPACITY = Judging.memory
_NEEDS_GPU = re.compile(
    r"\bis_cuda\b|device\.type == .cuda|(be|expected|requires?|needs?|only)\b.{0,30}\b(cuda|gpu)\b"
    r"|\b(cuda|gpu)[- ]only|active drivers|cpu tensor\?|from the 'CPU' backend|with CUDA enabled"
    r"|no NVIDIA driver|No CUDA GPUs|kernel registered for cpu",
    re.IGNORECASE,
)
# What compute-sanitizer needs in order to see each tensor as an allocation of its own.
UNCACHED = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"} | dict.fromkeys(
    ("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"), "expandable_segments:False"
)


def resolve(text: str) -> torch.device:
    """The device that `--device` names. This starts the driver, so never call it before a fork."""
    kind, colon, index = text.strip().lower().partition(":")
    if kind == "auto" and not colon:
        kind = next(kind for kind, backend in BACKENDS.items() if backend.count())
    if kind not in BACKENDS or (colon and not index.isdecimal()):
        hint = suggest(text, ("auto", *BACKENDS, "cuda:1"))
        raise OpfuzzError(f"--device: unknown device '{text}'.{hint}")
    if not (count := BACKENDS[kind].count()):
        why = BACKENDS[kind].why_missing()
        raise OpfuzzError(f"--device {text}: torch {torch.__version__} {why}.")
    if int(index or 0) >= count:
        raise OpfuzzError(f"--device {text}: the last visible device is {kind}:{count - 1}.")
    return torch.device(kind) if kind == "cpu" else torch.device(kind, int(index or 0))


def worker_device_count(text: str) -> int:
    """How many devices the workers are spread over."""
    backend = BACKENDS[resolve(text).type]
    return backend.count() if backend.visible and ":" not in text else 1


def hide_other_devices(kind: str, index: int) -> None:
    """Hides the other devices from this process, so that an op may hard-code device 0."""
    BACKENDS[kind].hide_all_but(index)


def start(device: torch.device) -> None:
    BACKENDS[device.type].select(device)
    # Creates the context now, as that can fail on a device that is short of memory.
    synchronize(device)


@contextlib.contextmanager
def settable_flags() -> Iterator[None]:
    """Importing torch's own test utilities freezes the flags of `torch.backends`."""
    with torch.backends.__allow_nonbracketed_mutation():
        yield


@settable_flags()
def set_precision(accuracy: Accuracy) -> None:
    """Sets TF32 and reduced precision as the spec says, whatever the op's imports have set."""
    # TF32 is Triton's default. The variable would also override a kernel's `allow_tf32=False`.
    os.environ["TRITON_F32_DEFAULT"] = "ieee"
    if accuracy.tf32:
        del os.environ["TRITON_F32_DEFAULT"]
    for owner in (torch.backends, torch.backends.cudnn):
        owner.fp32_precision = "none"  # type: ignore[attr-defined]
    torch.set_float32_matmul_precision("highest")
    # The newer fp32_precision settings miss convolutions on torch 2.11, and break older getters.
    matmul = torch.backends.cuda.matmul
    matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = accuracy.tf32
    matmul.allow_fp16_reduced_precision_reduction = accuracy.reduced_precision
    matmul.allow_bf16_reduced_precision_reduction = accuracy.reduced_precision
    matmul.allow_fp16_accumulation = False


def environment(device: torch.device) -> dict[str, str]:
    return {
        "device": str(device),
        **BACKENDS[device.type].facts(device),
        "torch": str(torch.__version__),
        "numpy": np.__version__,
        "python": platform.python_version(),
        "system": platform.system(),
        **({"triton": "interpreter"} if is_interpreting() else {}),
    }


def synchronize(device: torch.device) -> None:
    """Waits for the device, so that an error surfaces in the call that caused it."""
    BACKENDS[device.type].synchronize()


def finish_stream(device: torch.device) -> None:
    """Waits for what is queued on the current stream, so that every other stream sees it."""
    if backend := BACKENDS.get(device.type):
        backend.finish_stream(device)


def sticky_error(device: torch.device) -> str | None:
    """The sticky error, if any, that makes the device unusable for the rest of the process."""
    try:
        synchronize(device)
    except RuntimeError:
        # An error that is not sticky is raised only once.
        try:
            synchronize(device)
        except RuntimeError as error:
            return str(error).strip().partition("\n")[0] or type(error).__name__
    return None


def free_cache(device: torch.device) -> None:
    BACKENDS[device.type].free_cache()


def is_out_of_memory(error: BaseException) -> bool:
    """Whether the device was full. Asking for more than its whole capacity is the op's fault."""
    if isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error)):
        asked = _bytes_after(r"allocate|allocating", str(error))
        return asked <= (_bytes_after("total capacity of", str(error)) or _ASSUMED_CAPACITY)
    return bool(error.__cause__ and is_out_of_memory(error.__cause__))


def _bytes_after(words: str, text: str) -> float:
    match = re.search(
        rf"(?:{words}) (?:more than )?(\d[\d,]*\.?\d*) ?([KMGTPE]?)(?:i?B|bytes)", text
    )
    if not match:
        return 0
    unit: int = 1024 ** " KMGTPE".index(match[2] or " ")
    return float(match[1].replace(",", "")) * unit


def needs_gpu(error: BaseException) -> bool:
    """Whether the op raised this because it was run on the CPU."""
    text, frames = str(error), traceback.extract_tb(error.__traceback__)
    if isinstance(error, AssertionError) and not text and frames:
        # A bare `assert x.is_cuda` has no message, so its source line is read.
        text = frames[-1].line or ""
    return bool(_NEEDS_GPU.search(text))
