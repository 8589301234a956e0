"""Checks the number, shapes, dtypes and devices of the outputs."""

from collections.abc import Sequence

import torch
from torch import Tensor

from opfuzz._checks.common.evidence import Form
from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import dtype_name, is_float8, is_inexact, torch_dtype
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import NAMES
from opfuzz._execute.results import leaves
from opfuzz._spec.sizes import shape_of


def check_form(trial: Trial, name: str, truths: Sequence[Tensor]) -> bool:
    """Checks the outputs' number, devices, shapes and dtypes. True if values can be compared."""
    outputs = trial.outcome.outputs
    trial.count(name, 0)

    def fail(subject: str, kind: Kind, message: str, right: object = None) -> None:
        trial.report(Finding(name, subject, kind, message), evidence=Form(right))

    if len(outputs) != len(truths):
        got = f"{len(outputs)} output{'s' * (len(outputs) != 1)}" if outputs else "None"
        hint = "" if outputs else " If it works in place, give that input 'mutated: output'."
        fail(
            "out",
            Kind.STRUCTURE,
            f"The op returned {got}, expected {len(truths)}.{hint}",
            len(truths),
        )
        return False
    comparable = True
    plain = {label for label, leaf in leaves(trial.outcome.result) if not torch.is_tensor(leaf)}
    for index, ((label, output), truth) in enumerate(zip(outputs.items(), truths)):
        if not isinstance(output, Tensor):
            fail(label, Kind.STRUCTURE, f"{label} is a {type(output).__name__}, expected a tensor.")
            comparable = False
            continue
        if output.shape != truth.shape:
            shapes = f"{list(output.shape)}, expected {list(truth.shape)}"
            fail(label, Kind.SHAPE, f"{label} has shape {shapes}.", list(truth.shape))
            comparable = False
        expected = _expected_dtype(trial, index, label, truth)
        if output.dtype != expected and label not in plain:
            got = dtype_name(output.dtype)
            hint = f"If that is meant, say 'output: {_declaration(trial, truths)}' in the spec."
            hint = hint if got in NAMES else "A spec cannot name that dtype."
            message = f"{label} is {got}, expected {dtype_name(expected)}. {hint}"
            fail(label, Kind.DTYPE, message, expected)
        if label in trial.outcome.wrong_devices:
            fail(
                label,
                Kind.DEVICE,
                f"{label} is on {trial.outcome.wrong_devices[label]}, unlike the inputs.",
            )
    return comparable


def _declaration(trial: Trial, truths: Sequence[Tensor]) -> str:
    """The `output` entry that would fit the op. A single entry applies to a whole tuple."""
    entries = []
    for index, ((label, output), truth) in enumerate(zip(trial.outcome.outputs.items(), truths)):
        is_named = isinstance(output, Tensor) and (
            trial.spec.output(index).dtype
            or output.dtype != _expected_dtype(trial, index, label, truth)
        )
        entries.append(f"{{dtype: {dtype_name(output.dtype)}}}" if is_named else "{}")
    return entries[0] if len(set(entries)) == 1 else f"[{', '.join(entries)}]"


def check_declared(trial: Trial, name: str) -> None:
    """Checks what the spec's `output` says, as far as `check_form` has not."""
    reported = {finding.identity[1:] for finding in trial.findings}
    for index, (label, output) in enumerate(trial.outcome.outputs.items()):
        declared = trial.spec.output(index)
        if not isinstance(output, Tensor):
            continue
        problems: dict[Kind, tuple[str, object]] = {}
        if declared.shape is not None:
            reads = (entry.reads for entry in declared.shape if entry)
            shape = shape_of(declared.shape, trial.case.sizes_with(trial.spec.sizing.union(*reads)))
            if tuple(output.shape) != shape:
                problem = f"has shape {list(output.shape)}, the spec says {list(shape)}"
                problems[Kind.SHAPE] = problem, list(shape)
        if (dtype := _declared_dtype(trial, index, output)) and output.dtype != dtype:
            problem = f"is {dtype_name(output.dtype)}, the spec says {dtype_name(dtype)}"
            problems[Kind.DTYPE] = problem, dtype
        for kind, (problem, right) in problems.items():
            if (label, kind) not in reported:
                trial.report(Finding(name, label, kind, f"{label} {problem}."), None, Form(right))


def _declared_dtype(trial: Trial, index: int, like: Tensor) -> torch.dtype | None:
    name = trial.spec.output(index).dtype
    if name is None:
        return None
    # One entry for a whole tuple, such as (values, indices), applies only to the floats or only to
    # the integers.
    is_shared = len(trial.spec.outputs) == 1 and len(trial.outcome.outputs) > 1
    is_other_kind = is_inexact(torch.empty(0, dtype=torch_dtype(name))) != is_inexact(like)
    return None if is_shared and is_other_kind else torch_dtype(name)


def _expected_dtype(trial: Trial, index: int, label: str, truth: Tensor) -> torch.dtype:
    if label in trial.outcome.buffers:
        return trial.case.tensors[label].values.dtype
    if declared := _declared_dtype(trial, index, truth):
        return declared
    if (name := trial.outcome.in_place.get(label)) and trial.spec.tensors[name].dtype:
        return trial.case.tensors[name].values.dtype
    if is_float8(truth.dtype):
        return truth.dtype
    tested = torch_dtype(trial.case.dtype)
    if not is_inexact(truth):
        if not trial.spec.numpy_reference or truth.dtype == torch.bool:
            return truth.dtype
        # NumPy promotes integers by other rules than torch.
        output: Tensor = trial.outcome.outputs[label]
        return truth.dtype if is_inexact(output) else output.dtype
    if not (tested.is_floating_point or tested.is_complex) or is_float8(tested):
        tested = torch.float32
    return tested.to_complex() if truth.is_complex() else tested.to_real()
