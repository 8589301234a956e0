"""Second derivatives and forward mode, where the spec's `gradient` check asks for them."""

from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.gradient import Total
from opfuzz._checks.gradient import run as gradients
from opfuzz._checks.gradient.differences import Differences
from opfuzz._checks.gradient.kinks import OneSided
from opfuzz._core.case import widen
from opfuzz._core.errors import SpecError, describe
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import FLOAT32
from opfuzz._execute.call import Runner
from opfuzz._execute.derivatives import (
    Derivative,
    directions,
    forward_mode,
    nested_forward_mode,
    second_order,
)
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.recorder import PLAIN, Observer
from opfuzz._oracle.reference import Point, Reference

_FORWARD_ORDERS = {None: 0, "false": 0, "true": 1, "2": 2}


def check(trial: Trial, runner: Runner, is_compiled: bool) -> None:
    options, case = trial.spec.checks["gradient"], trial.case
    if not trial.outcome.gradients or not ({"order", "forward"} & options.keys()):
        return
    if is_compiled:
        trial.coverage.not_run["higher derivatives"] = "torch.compile has only a first backward"
        return
    names, labels = list(trial.outcome.gradients), list(trial.outcome.outputs)
    inputs = [case.tensors[name].values for name in names]
    grad_outputs = {labels[index]: operand.values for index, operand in case.upstream.items()}
    along = directions(inputs, case.seed)
    if options.get("order") == "2":
        subjects = {f"{name}.grad.grad": x for name, x in zip(names, inputs)}
        subjects |= {
            f"{label}.upstream.grad": grad_output for label, grad_output in grad_outputs.items()
        }
        truths = _judge(trial, runner, second_order, "second derivatives", subjects, along)
        if truths and gradients.wants_differences(trial):
            _against_slope_of_gradients(trial, names, truths, along)
    modes = [(forward_mode, "forward mode"), (nested_forward_mode, "nested forward mode")]
    for order, (mode, what) in enumerate(modes[: _FORWARD_ORDERS[options.get("forward")]], 1):
        subjects = {
            label + ".tangent" * order: grad_output for label, grad_output in grad_outputs.items()
        }
        truths = _judge(trial, runner, mode, what, subjects, along)
        if truths and trial.is_own_reference:
            _against_backward(trial, what, names, truths, along, order)


def _judge(
    trial: Trial,
    runner: Runner,
    derivative: Derivative,
    what: str,
    subjects: Mapping[str, Tensor],
    along: Sequence[Tensor],
) -> Sequence[Tensor] | None:
    """Gives the reference's result, if the op's agrees with it."""
    names, before = list(trial.outcome.gradients or ()), len(trial.findings)
    results = runner.differentiate(trial.case, derivative, names, along)
    if isinstance(results, BaseException):
        message = f"The spec asks for {what}, and there the op raised {describe(results)}"
        trial.report(Finding("gradient", what, Kind.MISSING, message))
        return None

    def truth(reference: Reference, observer: Observer = PLAIN) -> Sequence[Tensor]:
        found = reference.differentiate(derivative, names, trial.upstream, along, observer)
        return _or_zeros(found, [widen(like) for like in subjects.values()])

    try:
        truths = trial.run_reference(trial.reference.expression, lambda: truth(trial.reference))
    except SpecError as error:
        trial.coverage.not_run[what] = str(error)
        return None
    trial.count(what, 0)
    trial.judged.add(("gradient", what))
    got = dict(zip(subjects, _or_zeros(results, list(subjects.values()))))
    gradients.compare(trial, got, truths, truth, names, is_first_order=False)
    return truths if len(trial.findings) == before else None


def _against_slope_of_gradients(
    trial: Trial, names: Sequence[str], truths: Sequence[Tensor], along: Sequence[Tensor]
) -> None:
    def first(point: Point) -> Sequence[Tensor]:
        return trial.reference.at(point).gradients(names, trial.upstream) or ()

    grad_outputs, eps = dict(enumerate(map(widen, along))), FLOAT32.eps
    differences = Differences(trial, first, grad_outputs, lambda _: None, eps, "{}.grad".format)
    gradients.note_differences(trial, differences.check(dict(zip(names, truths))))


def _against_backward(
    trial: Trial,
    what: str,
    names: Sequence[str],
    tangents: Sequence[Tensor],
    along: Sequence[Tensor],
    order: int,
) -> None:
    """Compares forward mode with the backward, which was already checked, along one direction."""
    first_gradients = trial.reference.gradients(names, trial.upstream)
    if not first_gradients:
        return
    slopes = first_gradients
    if order == 2:
        twice = trial.reference.differentiate(second_order, names, trial.upstream, along)
        slopes = _or_zeros(twice, first_gradients)
    forward, backward = (
        torch.cat([(a.conj() * widen(b)).real.reshape(-1) for a, b in pairs])
        for pairs in (zip(tangents, trial.upstream.values()), zip(slopes, along))
    )
    floor = 2.0**-20 * sum(
        float(grad_output.abs().sum()) for grad_output in trial.upstream.values()
    )
    allowed = 1e-4 * float(forward.abs().sum() + backward.abs().sum()) + floor
    error = abs(float(forward.sum() - backward.sum()))
    is_ordinary = all((trial.reference.inputs[name].abs() <= 100).all() for name in names)
    if error > allowed and is_ordinary and not _is_at_kink(trial, names, first_gradients):
        message = (
            f"{what.capitalize()} gives the derivative {forward.sum():.6g} along a random "
            f"direction, and the backward {backward.sum():.6g}."
        )
        labels = list(trial.outcome.outputs)
        weights = {
            labels[i] + ".tangent" * order: grad_output for i, grad_output in trial.upstream.items()
        }
        total = Total(weights, float(forward.sum()), float(backward.sum()))
        trial.report(Finding("gradient", what, Kind.VALUES, message, error / allowed), None, total)


def _is_at_kink(trial: Trial, names: Sequence[str], first_gradients: Sequence[Tensor]) -> bool:
    point = {name: trial.reference.inputs[name] for name in names}
    comparisons = [Comparison(gradient, gradient, trial.precision) for gradient in first_gradients]
    return OneSided(
        point, lambda p: trial.reference.at(p).gradients(names, trial.upstream), comparisons
    ).is_kink


def _or_zeros(tensors: Sequence[Tensor | None], likes: Sequence[Tensor]) -> list[Tensor]:
    return [torch.zeros_like(like) if t is None else t for t, like in zip(tensors, likes)]
