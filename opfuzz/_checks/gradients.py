"""The `gradient` check: each input's gradient agrees with the reference's."""

from collections.abc import Sequence

import torch
from torch import Tensor

from opfuzz._case import widen
from opfuzz._checks.mismatch import report_comparison
from opfuzz._checks.trial import Trial
from opfuzz._errors import SpecError
from opfuzz._finding import Finding
from opfuzz._numerics.budget import Comparison, forward_profile
from opfuzz._numerics.probes import EXACT, Disturbance


def check(trial: Trial) -> None:
    outcome, options = trial.outcome, trial.spec.checks["gradient"]
    if outcome.gradients is None:
        if outcome.no_gradient and options.get("requested"):
            message = f"The spec asks for gradients, but {outcome.no_gradient}."
            trial.report(Finding("gradient", "out", "missing", message))
        elif outcome.no_gradient and any(map(_is_differentiable, outcome.outputs.values())):
            trial.coverage.not_run["gradient"] = outcome.no_gradient
        return
    if options.get("order") == "2" or options.get("forward") == "true":
        trial.coverage.not_run["higher gradients"] = "only the first-order backward is checked"
    names = list(outcome.gradients)
    upstream = {index: operand.values for index, operand in trial.case.upstream.items()}

    def run(disturbance: Disturbance = EXACT) -> Sequence[Tensor] | None:
        return trial.reference.gradients(names, upstream, disturbance)

    try:
        truths = trial.truth(trial.reference.expression, run)
    except SpecError as error:
        # Values came from elsewhere, or only the reference's backward fails.
        trial.coverage.not_run["gradient"] = f"the reference has no gradient: {error}"[:300]
        return
    if truths is None:
        trial.coverage.not_run["gradient"] = "the reference is not differentiable"
        return
    slack = max((float(widen(t).abs().max()) for t in upstream.values() if t.numel()), default=1.0)
    comparisons = []
    for (name, got), truth in zip(outcome.gradients.items(), truths):
        got = torch.zeros_like(trial.case.tensors[name].values) if got is None else got
        comparisons.append(Comparison(got, truth, trial.precision, slack))
        # Where the true gradient does not exist, conventions differ.
        comparisons[-1].excuse(~truth.isfinite())
    if any(comparison.wrong.any() for comparison in comparisons):
        trial.prober(comparisons, run, forward_profile(trial.reference.values)).settle()
    for (name, got), comparison in zip(outcome.gradients.items(), comparisons):
        if got is None and comparison.wrong.any():
            message = f"No gradient reaches {name}. If none is meant to, give it 'grad: false'."
            trial.report(Finding("gradient", name, "missing", message))
        else:
            report_comparison(trial, "gradient", name, comparison)


def _is_differentiable(output: object) -> bool:
    return isinstance(output, Tensor) and (output.is_floating_point() or output.is_complex())
