"""Applies the usual checks, with the whole rounding rule, to one cut of a large case."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._checks.common.trial import Trial
from opfuzz._checks.gradient import run as gradient
from opfuzz._checks.reference import run as reference
from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.fills import Fill
from opfuzz._core.layouts import lay_out
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._judge.large.plan import Cut, Plan


def values(trial: Trial, plan: Plan, cut: Cut) -> Trial:
    part = trial_of(trial, plan, cut, trial.outcome)
    reference.check(part)
    return part


def gradients(
    trial: Trial, plan: Plan, cut: Cut, runner: Runner, given: Mapping[str, Tensor | None]
) -> Trial:
    """`given` are gradients to which only the outputs in the cut have added."""
    part = trial_of(trial, plan, cut, trial.outcome, given)
    gradient.check(part, runner, has_backward_elsewhere=False)
    return part


def trial_of(
    trial: Trial,
    plan: Plan,
    cut: Cut,
    outcome: Outcome,
    given: Mapping[str, Tensor | None] | None = None,
) -> Trial:
    slices = {label: plan.of_output(index, cut) for index, label in enumerate(outcome.outputs)}
    outputs = {label: slices[label].take(output) for label, output in outcome.outputs.items()}
    slices |= {f"{name}.grad": plan.of_input(name, cut) for name in given or ()}
    parts = {
        name: None if whole is None else slices[f"{name}.grad"].take(whole).contiguous()
        for name, whole in (given or {}).items()
    }
    case = plan.case_of(cut, trial.case.upstream if given else None)
    return replace(
        trial,
        outcome=replace(outcome, case=case, outputs=outputs, gradients=parts or None),
        fast_path=None,
        coverage=Coverage(),
        reported=[],
        judged=set(),
        compared={},
        slices=slices,
        of_slices=[],
    )


def with_upstream_only_in(plan: Plan, case: Case, cut: Cut, support: tuple[str, int]) -> Case:
    """With zeros outside the cut, even a shared input's gradient is that of the cut alone."""
    upstream = {}
    for index, operand in case.upstream.items():
        part, zero = plan.of_output(index, cut), torch.zeros((), dtype=operand.dtype)
        fill = replace(Fill.constant(operand.shape, zero), patch=part.patch(operand.values))
        is_plain = "broadcast" in operand.layout or operand.is_huge
        upstream[index] = lay_out(fill, "contiguous" if is_plain else operand.layout, *support)
    return replace(case, upstream=upstream)


def nonzero_cut(plan: Plan, case: Case) -> Cut | None:
    """The cut outside which all upstream gradients are 0, if the case was made that way."""
    cuts = set[tuple[Sequence[int] | None, ...]]()
    for index, operand in case.upstream.items():
        fill = operand.fill
        if not (fill and fill.patch and fill.rows is not None and not fill.rows.any()):
            return None
        cuts.add(tuple(fill.patch.indices[axis.outputs[index]] for axis in plan.axes))
    return cuts.pop() if len(cuts) == 1 else None
