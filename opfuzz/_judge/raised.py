"""Reports an exception from the op: as a failure, as a device fault, or as a need for a GPU."""

import re
from collections.abc import Iterator
from pathlib import Path

import torch

from opfuzz._checks.common.trial import Trial
from opfuzz._core.environment import is_interpreting
from opfuzz._core.errors import NeedsGpu, Unsupported, describe, describe_with_line, users_frame
from opfuzz._core.findings import CRASH, EXCEPTION, Finding, Kind
from opfuzz._core.given import UNSENT
from opfuzz._execute import device as devices
from opfuzz._execute.compiled import raise_if_no_compiler
from opfuzz._execute.results import Unreadable
from opfuzz._spec.model import Spec


def report(
    trial: Trial, error: BaseException, device: torch.device, is_large: bool = False
) -> None:
    spec, phase = trial.spec, trial.outcome.phase
    raise_if_no_compiler(error)
    if trial.case.is_huge and "can't allocate memory" in str(error):
        # An op may fairly copy all that a huge stride spans.
        raise torch.OutOfMemoryError("There is no room for a huge stride.")
    given = spec.op.place.given
    if given and given.pickled and "'_OpNamespace'" in str(error):
        # The operator was registered only in the caller's process, not in this worker.
        raise spec.op.place.error(f"{spec.op.text} {UNSENT}: {describe(error)}")
    raise_if_needs_gpu(spec, error, device)
    fault = devices.sticky_error(device)
    if phase == "forward" and spec.reference and not (spec.is_random or is_large):
        # Inputs that the reference rejects too are the spec's mistake. On a large case, it has run.
        trial.run_reference(trial.reference.expression, trial.reference.values)
    if isinstance(error, Unreadable):
        trial.report(Finding("reference", error.label, error.kind, str(error)))
        return
    # Device errors are asynchronous, so the line that raised one means nothing.
    trial.report(
        _device_fault(_who(phase), phase, fault) if fault else exception(spec, phase, error)
    )


def raise_if_needs_gpu(spec: Spec, error: BaseException, device: torch.device) -> None:
    if "active drivers" in str(error) and is_interpreting():
        how = describe_with_line(error)
        raise Unsupported(f"Triton's interpreter has no driver, which the op needs: {how}.")
    if device.type == "cpu" and devices.needs_gpu(error):
        advice = "" if is_interpreting() else ", or for a Triton kernel set TRITON_INTERPRET=1"
        reference = "" if spec.reference else " Add 'reference:' too, with a plain PyTorch version."
        problem = spec.op.place.error(
            f"the op needs a GPU, as on the CPU it raised {describe(error).rstrip('.')}. Run it on "
            f"one{advice}.{reference}"
        )
        raise NeedsGpu(str(problem))


def _who(phase: str) -> str:
    return "The op" if phase == "forward" else "The backward"


def exception(spec: Spec, phase: str, error: BaseException) -> Finding:
    frame = users_frame(error)
    where = f"{Path(frame.filename).name}:{frame.lineno}" if frame else ""
    words = " ".join(re.findall(r"[A-Za-z_]+", re.sub(r"'\w+'", "", str(error)))[:3])
    message = f"{_who(phase)} raised {describe(error)}"
    notes: tuple[str, ...] = (f"At {where} in {frame.name}: {frame.line}",) if frame else ()
    if re.search(r"'int'|not int\b", str(error)):
        notes += tuple(_mistaken_shapes(spec))
    return Finding(EXCEPTION, type(error).__name__, Kind(where or words), message, notes=notes)


def _mistaken_shapes(spec: Spec) -> Iterator[str]:
    for name, scalar in spec.scalars.items():
        texts = [getattr(option, "text", "") for option in getattr(scalar, "options", ())]
        if texts and all(text in spec.dims for text in texts):
            shape = ", ".join(texts)
            yield f"{name} is a number here. For a tensor, write {name}: {{shape: [{shape}]}}."


def later_device_fault(fault: str) -> Finding:
    """For a fault that shows after the main call, as when a check calls the op again."""
    return _device_fault("A further call of the op", "forward", fault)


def _device_fault(who: str, phase: str, fault: str) -> Finding:
    return Finding(CRASH, phase, Kind(fault), f"{who} left the device unusable: {fault}")
