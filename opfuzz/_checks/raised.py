"""What an exception from the op means: a failure, a spoilt device, or the wrong device."""

import re
import traceback
from collections.abc import Iterator
from pathlib import Path

import torch

from opfuzz._checks.trial import Trial
from opfuzz._errors import NeedsGpu, describe
from opfuzz._execute import device as devices
from opfuzz._execute.compiled import check_tools
from opfuzz._finding import Finding
from opfuzz._given import UNSENT
from opfuzz._spec.model import Spec

_LIBRARIES = (Path(__file__).parents[1], Path(torch.__file__).parent)
_STANDARD_LIBRARY = Path(traceback.__file__).parent


def report(trial: Trial, error: BaseException, device: torch.device) -> None:
    spec, phase = trial.spec, trial.outcome.phase
    check_tools(error)
    given = spec.op.place.given
    if given and given.pickled and "'_OpNamespace'" in str(error):
        # The program had registered this operator in its own process only.
        raise spec.op.place.error(f"{spec.op.text} {UNSENT}: {describe(error)}")
    if device.type == "cpu" and devices.needs_gpu(error):
        reference = "" if spec.reference else " Add 'reference:' too, with a plain PyTorch version."
        problem = spec.op.place.error(
            f"the op needs a GPU, as on the CPU it raised {describe(error).rstrip('.')}. Run it on "
            f"one, or for a Triton kernel set TRITON_INTERPRET=1.{reference}"
        )
        raise NeedsGpu(str(problem))
    fault = devices.fault(device)
    if phase == "forward" and spec.reference and "sample" not in spec.checks:
        # Inputs that the reference rejects too are the spec's mistake.
        trial.truth(trial.reference.expression, trial.reference.values)
    who = "The op" if phase == "forward" else "The backward"
    if fault:
        # Such an error comes late, so the line that raised it tells nothing.
        trial.report(spoilt(who, phase, fault))
        return
    frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
    where = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
    words = " ".join(re.findall(r"[A-Za-z_]+", re.sub(r"'\w+'", "", str(error)))[:3])
    message = f"{who} raised {describe(error)}"
    notes: tuple[str, ...] = (
        (f"At {where} in {frames[-1].name}: {frames[-1].line}",) if frames else ()
    )
    if re.search(r"'int'|not int\b", str(error)):
        notes += tuple(_mistaken_shapes(spec))
    trial.report(Finding("exception", type(error).__name__, where or words, message, notes=notes))


def _mistaken_shapes(spec: Spec) -> Iterator[str]:
    for name, scalar in spec.scalars.items():
        texts = [getattr(option, "text", "") for option in getattr(scalar, "options", ())]
        if texts and all(text in spec.dims for text in texts):
            shape = ", ".join(texts)
            yield f"{name} is a number here. For a tensor, write {name}: {{shape: [{shape}]}}."


def spoilt(who: str, phase: str, fault: str) -> Finding:
    return Finding("crash", phase, fault, f"{who} left the device unusable: {fault}")


def is_users_file(filename: str) -> bool:
    path = Path(filename)
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) and "-packages" not in filename
    is_library = any(path.is_relative_to(folder) for folder in _LIBRARIES)
    is_triton = "-packages/triton/" in filename
    return not (is_standard or is_library or is_triton or filename.startswith("<"))
