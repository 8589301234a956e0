"""Gradients that the reference has, and that the op's outputs do not carry."""

from collections.abc import Collection

from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._core.case import is_inexact
from opfuzz._core.errors import SpecError
from opfuzz._core.findings import LOST_GRADIENT, Finding, Kind
from opfuzz._execute.call import wants_gradient


def check_no_backward(trial: Trial, has_backward_elsewhere: bool) -> None:
    """For a case on which no backward ran."""
    outcome, why = trial.outcome, trial.outcome.no_gradient
    outputs = enumerate(outcome.outputs.values())
    floats = [i for i, output in outputs if isinstance(output, Tensor) and is_inexact(output)]
    is_requested = trial.spec.checks["gradient"].get("requested")
    if why and is_requested:
        message = f"The spec asks for gradients, but {why}."
        trial.report(Finding("gradient", "out", Kind.MISSING, message))
    elif (
        why
        and has_backward_elsewhere
        and (_reference_has_gradient(trial, floats) or _has_slope(trial, floats))
    ):
        message = (
            f"The op has gradients on other cases, but here {why}. If it is meant for inference "
            "only, say 'checks: {gradient: false}'."
        )
        trial.report(Finding(*LOST_GRADIENT, message))
    elif is_requested and not wants_gradient(trial.spec, trial.case):
        trial.coverage.not_run["gradient"] = "no input takes a gradient"
    elif why and floats:
        trial.coverage.not_run["gradient"] = why


def check_detached(trial: Trial) -> None:
    """For a case on which a backward ran: checks the outputs that took no part in it."""
    outcome, labels = trial.outcome, list(trial.outcome.outputs)
    trial.judged |= {("gradient", "out"), *(("gradient", labels[i]) for i in trial.case.upstream)}
    for index in outcome.detached:
        label = labels[index]
        if not _reference_has_gradient(trial, [index]):
            continue
        if outcome.may_mark_outputs and not trial.spec.checks["gradient"].get("requested"):
            trial.coverage.not_run[f"gradient of {label}"] = "the op marks it as having none"
            continue
        message = (
            f"{label} does not require grad, though the reference's does. If that is meant, "
            "detach it in the reference too."
        )
        trial.report(Finding("gradient", label, Kind.MISSING, message))


def _reference_has_gradient(trial: Trial, outputs: Collection[int]) -> bool:
    reference, names = trial.reference, wants_gradient(trial.spec, trial.case)
    try:
        return trial.run_reference(reference.expression, lambda: reference.depends(names, outputs))
    except SpecError:
        # The reference is in NumPy, or only its backward fails.
        return False


def _has_slope(trial: Trial, outputs: Collection[int]) -> bool:
    """Whether the outputs move with the inputs. An op that is its own reference needs this test."""
    if not trial.is_own_reference or trial.spec.numpy_reference:
        return False
    reference, names = trial.reference, wants_gradient(trial.spec, trial.case)
    moved = reference.at({name: reference.inputs[name] * (1 - 2.0**-20) for name in names})
    here, there = (trial.run_reference(reference.expression, r.values) for r in (reference, moved))
    pairs = ((here[i], there[i]) for i in outputs if here[i].shape == there[i].shape)
    return any(bool((a - b).nan_to_num(0.0).any()) for a, b in pairs)
