"""Compares first derivatives with the reference's, or with finite differences."""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.mismatch import report_comparison, watch_for_repeats
from opfuzz._checks.common.trial import Trial
from opfuzz._checks.gradient import Total, missing
from opfuzz._checks.gradient.differences import Differences
from opfuzz._checks.gradient.kinks import OneSided, accept_kinks_of_each
from opfuzz._core.case import first_index, same_bits, widen
from opfuzz._core.errors import SpecError
from opfuzz._core.findings import Finding, Kind
from opfuzz._core.formats import FLOAT32, format_of
from opfuzz._core.preview import at
from opfuzz._execute.call import Runner
from opfuzz._oracle import aten
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.fast_path import suits_gradient
from opfuzz._oracle.recorder import PLAIN, Observer, record
from opfuzz._oracle.reference import Point, Reference
from opfuzz._oracle.rule import RoundingRule
from opfuzz._oracle.tape import Tape

Truth = Callable[[Reference, Observer], Sequence[Tensor] | None]

_NO_SLOPE = "no case had values that are smooth and ordinary enough"


def check(trial: Trial, runner: Runner, has_backward_elsewhere: bool) -> None:
    """Uses finite differences if the reference has no gradient, or is the op itself."""
    outcome = trial.outcome
    if outcome.gradients is None:
        missing.check_no_backward(trial, has_backward_elsewhere)
        return
    names, before = list(outcome.gradients), len(trial.findings)
    got = {
        name: torch.zeros_like(trial.case.tensors[name].values) if gradient is None else gradient
        for name, gradient in outcome.gradients.items()
    }

    def truth(reference: Reference, observer: Observer = PLAIN) -> Sequence[Tensor] | None:
        return reference.gradients(names, trial.upstream, observer)

    try:
        truths = trial.run_reference(trial.reference.expression, lambda: truth(trial.reference))
    except SpecError:
        # The reference is in NumPy, or only its backward fails.
        truths = None
    if truths is None:
        _without_reference_gradient(trial, got)
    else:
        compare(trial, got, truths, truth, names, is_first_order=True)
        if not trial.has_wrong(before) and wants_differences(trial):
            _against_own_slope(trial, dict(zip(names, truths)), truth)
    for entry in trial.reported[before:]:
        entry.finding = _explained(trial, runner, entry.finding)
    missing.check_detached(trial)


def compare(
    trial: Trial,
    got: Mapping[str, Tensor],
    truths: Sequence[Tensor],
    truth: Truth,
    names: Sequence[str],
    is_first_order: bool,
) -> None:
    """Judges the derivatives in `got`, by subject, with respect to the inputs in `names`."""
    grad_outputs = [
        t for t in trial.upstream.values() if trial.precision.accuracy.absolute and t.numel()
    ]
    slack = max((float(t.abs().max()) for t in grad_outputs), default=1.0)
    comparisons = [Comparison(z, y, trial.precision, slack) for z, y in zip(got.values(), truths)]
    for comparison in comparisons:
        # Where the true gradient does not exist, conventions differ.
        if comparison.is_wrong and not comparison.is_all_finite:
            comparison.excuse("no derivative", ~comparison.truth.isfinite())
    ties, run = None, functools.partial(truth, trial.reference)

    def full_rule() -> bool:
        nonlocal ties
        tape = record(run)
        ties = _settle(trial, comparisons, truth, tape, names, is_first_order)
        return bool(tape and suits_gradient(tape, trial.precision))

    if any(comparison.is_wrong for comparison in comparisons):
        watch_for_repeats(trial, "gradient", got, comparisons)
        trial.settle(f"gradients of {[*got]}", comparisons, run, full_rule)
    for subject, comparison in zip(got, comparisons):
        label = f"{subject}.grad" if is_first_order else subject
        report_comparison(trial, "gradient", subject, comparison, label)
    if ties and not any(comparison.is_wrong for comparison in comparisons):
        _report_ties(trial, names, *ties)


def wants_differences(trial: Trial) -> bool:
    checks = trial.spec.checks
    is_on = checks["gradient"].get("differences") != "false" and "topk" not in checks
    return is_on and trial.is_own_reference


def note_differences(trial: Trial, is_conclusive: bool) -> None:
    if is_conclusive:
        trial.count("finite differences", 0)
    else:
        trial.coverage.not_run["finite differences"] = _NO_SLOPE


def _settle(
    trial: Trial,
    comparisons: Sequence[Comparison],
    truth: Truth,
    tape: Tape | None,
    names: Sequence[str],
    is_first_order: bool,
) -> tuple[Comparison, Tensor] | None:
    """Applies the rule, allowing for kinks. Returns the sums and groups of any ties."""
    reference = trial.reference
    run, point = functools.partial(truth, reference), {n: reference.inputs[n] for n in names}

    def derivatives(moved: Point) -> Sequence[Tensor] | None:
        return truth(reference.at(moved), PLAIN)

    rule = RoundingRule(comparisons, tape, run)
    if tape and is_first_order:
        tape.gradients_of = names
    if tape and tape.has_kinks:
        # Looking for a kink takes longer than the first probes do.
        rule.probe()
    may_be_at_kink = tape and tape.has_kinks and any(c.is_wrong for c in comparisons)
    sides = may_be_at_kink and OneSided(point, derivatives, comparisons)
    ties = None
    if tape and sides and sides.is_kink and not is_first_order:
        sides.excuse_jumps(has_ties=tape.has(aten.SELECTIONS - {"maximum", "minimum"}))
    elif sides and sides.is_kink:
        sides.accept_subgradients()
        for side in sides.points_on_both_sides():
            # The side that the op took has its own rounding, even where the truth is exactly 0.
            if any(comparison.is_wrong for comparison in comparisons):
                RoundingRule(
                    comparisons, record(functools.partial(truth, reference.at(side)))
                ).probe(12)
        ties = sides.tie_sums()
    rule.settle()
    if may_be_at_kink and is_first_order:
        accept_kinks_of_each(point, derivatives, comparisons)
    if not ties:
        return None
    totals, sums, groups = ties

    def with_sums(observer: Observer) -> Sequence[Tensor] | None:
        gradients = run(observer)
        return gradients and [*gradients, sums(gradients)]

    if totals.is_wrong:
        RoundingRule([*[None] * len(comparisons), totals], record(with_sums)).settle()
    totals.accept(sums([comparison.unjudged for comparison in comparisons]) > 0)
    return totals, groups


def _report_ties(trial: Trial, names: Sequence[str], totals: Comparison, groups: Tensor) -> None:
    if not totals.is_wrong:
        return
    group = int(totals.excess.argmax())
    inputs = [trial.reference.inputs[name] for name in names]
    members = (groups == group).split([x.numel() for x in inputs])
    name, x, mask = next(entry for entry in zip(names, inputs, members) if entry[2].any())
    mask = mask.view(x.shape)
    message = (
        f"The gradients of the {int((groups == group).sum())} entries that tie with "
        f"{at(name, first_index(mask))} add up to {totals.got[group]:.6g}, expected "
        f"{totals.truth[group]:.6g}. A tie may split its gradient in any way, but not change it."
    )
    weights = {
        f"{own}.grad": member.view(x.shape).double()
        for own, x, member in zip(names, inputs, members)
        if member.any()
    }
    total = Total(weights, float(totals.got[group]), float(totals.truth[group]))
    finding = Finding("gradient", name, Kind.TIES, message, float(totals.excess[group]))
    trial.report(finding, mask, total)


def _values_at(trial: Trial, point: Point) -> Sequence[Tensor]:
    reference = trial.reference.at(point)
    return reference.numpy_values() if trial.spec.numpy_reference else reference.values()


def _against_own_slope(trial: Trial, truths: Mapping[str, Tensor], truth: Truth) -> None:
    """Agreeing with itself in float64 does not show that the op's backward fits its forward."""

    def gradients_at(point: Point) -> Mapping[str, Tensor] | None:
        try:
            gradients = truth(trial.reference.at(point), PLAIN)
        except Exception:
            # The point lies outside the reference's domain.
            return None
        return dict(zip(truths, gradients)) if gradients else None

    # Many ops compute in float32 whatever they are given.
    eps, values = FLOAT32.eps, functools.partial(_values_at, trial)
    note_differences(
        trial, Differences(trial, values, trial.upstream, gradients_at, eps).check(truths)
    )


def _without_reference_gradient(trial: Trial, got: Mapping[str, Tensor]) -> None:
    if trial.spec.checks["gradient"].get("differences") == "false":
        trial.coverage.not_run["gradient"] = "the reference has no gradient"
        return
    eps = max(FLOAT32.eps, *(format_of(g.dtype).eps for g in got.values()))
    values = functools.partial(_values_at, trial)
    differences = Differences(trial, values, trial.upstream, lambda point: None, eps)
    # A narrow gradient that overflowed or underflowed cannot be told from a wrong one here.
    sizes = [(widen(g).abs(), format_of(g.dtype)) for g in got.values() if g.numel()]
    is_in_range = all(
        size.isfinite().all() and not 0 < size.max() < info.tiny for size, info in sizes
    )
    elements = sum(gradient.numel() for gradient in got.values())
    if is_in_range and differences.check({name: widen(g) for name, g in got.items()}):
        trial.count("gradient", elements)
        trial.coverage.evidence["gradients"] += elements
        trial.judged |= {("gradient", name) for name in got}
    else:
        trial.coverage.not_run["gradient"] = (
            "the reference has none, and finite differences need smooth and ordinary values"
        )


def _explained(trial: Trial, runner: Runner, finding: Finding) -> Finding:
    assert trial.outcome.gradients
    gradient = trial.outcome.gradients[finding.subject]
    if gradient is None:
        # A module's parameters have no entry in the spec.
        is_parameter = trial.spec.tensors[finding.subject].place is trial.spec.op.place
        remedy = "call requires_grad_(False) on it" if is_parameter else "give it 'grad: false'"
        hint = f"If none is meant to, {remedy}."
        message = f"No gradient reaches {finding.subject}. {hint}"
        return replace(finding, kind=Kind.MISSING, message=message, notes=())
    if not gradient.any() or trial.slices:
        # The op may not take the shapes of a slice.
        return finding
    case = trial.case
    upstream = {
        i: replace(o, values=(1 - widen(o.values) * 2).to(o.values.dtype))
        for i, o in case.upstream.items()
    }
    other = (runner.run(replace(case, upstream=upstream)).gradients or {}).get(finding.subject)
    if other is not None and gradient.isfinite().all() and same_bits(other, gradient):
        return replace(finding, patterns=("The backward ignores the upstream gradient.",))
    return finding
