"""The `reference` check: shape, dtype and values agree with the reference."""

from collections.abc import Sequence

import torch
from torch import Tensor

from opfuzz._case import dtype_name, is_inexact, torch_dtype
from opfuzz._checks.evidence import Form
from opfuzz._checks.mismatch import report_comparison
from opfuzz._checks.trial import Trial
from opfuzz._dtypes import NAMES
from opfuzz._execute.results import leaves
from opfuzz._finding import Finding
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.rule import Rule
from opfuzz._oracle.shaking import settle_on_inputs
from opfuzz._spec.sizes import shape_of


def check(trial: Trial) -> None:
    reference, numpy_reference = trial.reference, trial.spec.numpy_reference
    if numpy_reference:
        truths = trial.truth(numpy_reference, reference.numpy_values)
    else:
        truths = trial.truth(reference.expression, reference.values)
    if not check_form(trial, "reference", truths):
        return
    outputs = trial.outcome.outputs
    comparisons = [Comparison(z, y, trial.precision) for z, y in zip(outputs.values(), truths)]
    if any(comparison.is_wrong for comparison in comparisons):
        _settle(trial, comparisons)
    trial.overflowed = any(c.has_overflowed for c in comparisons)
    for label, comparison in zip(outputs, comparisons):
        report_comparison(trial, "reference", label, comparison, label)


def _settle(trial: Trial, comparisons: Sequence[Comparison]) -> None:
    reference = trial.reference

    def by_the_rule() -> bool:
        Rule(comparisons, tape := reference.tape, reference.values).settle()
        return bool(tape and tape.rounds and not (tape.has_jumps or tape.has_gaps))

    if not trial.spec.numpy_reference:
        trial.settle("values", comparisons, reference.values, by_the_rule)
        return
    settle_on_inputs(comparisons, reference.numpy_values)
    # Only torch's steps show how a sum rounds. Where there is no sum they are left out, as they
    # would excuse the very instability that NumPy is there to expose.
    if any(c.is_wrong for c in comparisons) and reference.tape and reference.tape.reduces:
        Rule(comparisons, reference.tape).settle()


def check_form(trial: Trial, name: str, truths: Sequence[Tensor]) -> bool:
    """Checks the outputs' number, devices, shapes and dtypes. True if values can be compared."""
    outputs = trial.outcome.outputs
    trial.count(name, 0)

    def fail(subject: str, kind: str, message: str, right: object = None) -> None:
        trial.report(Finding(name, subject, kind, message), evidence=Form(right))

    if len(outputs) != len(truths):
        got = f"{len(outputs)} output{'s' * (len(outputs) != 1)}" if outputs else "None"
        hint = "" if outputs else " If it works in place, give that input 'mutated: output'."
        fail(
            "out", "structure", f"The op returned {got}, expected {len(truths)}.{hint}", len(truths)
        )
        return False
    comparable = True
    plain = {label for label, leaf in leaves(trial.outcome.result) if not torch.is_tensor(leaf)}
    for index, ((label, output), truth) in enumerate(zip(outputs.items(), truths)):
        if not isinstance(output, Tensor):
            fail(label, "structure", f"{label} is a {type(output).__name__}, expected a tensor.")
            comparable = False
            continue
        if output.shape != truth.shape:
            shapes = f"{list(output.shape)}, expected {list(truth.shape)}"
            fail(label, "shape", f"{label} has shape {shapes}.", list(truth.shape))
            comparable = False
        expected = _expected_dtype(trial, index, label, truth)
        if output.dtype != expected and label not in plain:
            got = dtype_name(output.dtype)
            hint = f"If that is meant, say 'output: {_declaration(trial, truths)}' in the spec."
            hint = hint if got in NAMES else "A spec cannot name that dtype."
            message = f"{label} is {got}, expected {dtype_name(expected)}. {hint}"
            fail(label, "dtype", message, expected)
        if label in trial.outcome.strays:
            fail(
                label, "device", f"{label} is on {trial.outcome.strays[label]}, unlike the inputs."
            )
    return comparable


def _declaration(trial: Trial, truths: Sequence[Tensor]) -> str:
    """The `output` that the op fits. A single entry would speak for all of a tuple."""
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
    reported = {finding.identity[1:] for finding, _ in trial.findings}
    for index, (label, output) in enumerate(trial.outcome.outputs.items()):
        declared = trial.spec.output(index)
        if not isinstance(output, Tensor):
            continue
        problems: dict[str, tuple[str, object]] = {}
        if declared.shape is not None:
            shape = shape_of(declared.shape, trial.case.sizes)
            if tuple(output.shape) != shape:
                problem = f"has shape {list(output.shape)}, the spec says {list(shape)}"
                problems["shape"] = problem, list(shape)
        if (dtype := _declared_dtype(trial, index, output)) and output.dtype != dtype:
            problem = f"is {dtype_name(output.dtype)}, the spec says {dtype_name(dtype)}"
            problems["dtype"] = problem, dtype
        for kind, (problem, right) in problems.items():
            if (label, kind) not in reported:
                trial.report(Finding(name, label, kind, f"{label} {problem}."), None, Form(right))


def _declared_dtype(trial: Trial, index: int, like: Tensor) -> torch.dtype | None:
    name = trial.spec.output(index).dtype
    if name is None:
        return None
    # One entry for a whole tuple, such as (values, indices), speaks only of its own kind.
    is_shared = len(trial.spec.outputs) == 1 and len(trial.outcome.outputs) > 1
    is_other_kind = is_inexact(torch.empty(0, dtype=torch_dtype(name))) != is_inexact(like)
    return None if is_shared and is_other_kind else torch_dtype(name)


def _expected_dtype(trial: Trial, index: int, label: str, truth: Tensor) -> torch.dtype:
    if label in trial.outcome.buffers:
        return trial.case.tensors[label].values.dtype
    if declared := _declared_dtype(trial, index, truth):
        return declared
    tested = torch_dtype(trial.case.dtype)
    if not is_inexact(truth):
        if not trial.spec.numpy_reference or truth.dtype == torch.bool:
            return truth.dtype
        # NumPy promotes integers by other rules than torch.
        output: Tensor = trial.outcome.outputs[label]
        return truth.dtype if is_inexact(output) else output.dtype
    if not (tested.is_floating_point or tested.is_complex):
        tested = torch.float32
    return tested.to_complex() if truth.is_complex() else tested.to_real()
