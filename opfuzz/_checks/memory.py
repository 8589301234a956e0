"""The `memory` check: the op touches only what is its own, and writes all that it returns."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._case import Case, as_bytes
from opfuzz._checks.trial import Trial
from opfuzz._execute.call import Outcome
from opfuzz._finding import Finding
from opfuzz._generate.build import POISONS

_ROUNDS = 4


def check(trial: Trial) -> None:
    trial.count("memory", 0)
    spec = trial.spec
    for name, (inside, outside) in trial.outcome.damage.items():
        is_input = name in spec.tensors
        may_change = spec.tensors[name].mutated if is_input else "upstream" in spec.checks["memory"]
        subject = f"the {name}" if name.startswith("upstream gradient") else name
        if not may_change:
            trial.judged.add(("memory", name))
        if outside:
            message = f"The op wrote to {_elements(outside)} outside {subject}."
            trial.report(Finding("memory", name, "out of bounds", message))
        elif inside and not may_change:
            remedy = "give it 'mutated: output' or 'mutated: scratch'"
            remedy = remedy if is_input else "say 'memory: {upstream: scratch}' under checks"
            message = (
                f"The op changed {_elements(inside)} of {subject}. If that is meant, {remedy}."
            )
            trial.report(Finding("memory", name, "changed", message))
    for label in trial.outcome.overwritten:
        message = f"{label} changed when the op was called again with other inputs."
        trial.report(Finding("memory", label, "overwritten", message))


def blame_poison(trial: Trial, run: Callable[[Case], Outcome]) -> None:
    """A wrong result that changes with the poison was read from memory that holds no input."""
    suspects = [i for i, (f, _) in enumerate(trial.findings) if f.kind in ("values", "nonfinite")]
    if not suspects:
        return
    other_poison = POISONS[trial.case.poison == POISONS[0]]
    # An op that varies from run to run may change with the poison by chance, but not every time.
    for poison in [other_poison, trial.case.poison] * _ROUNDS:
        other, is_new = run(replace(trial.case, poison=poison)), poison == other_poison
        suspects = [
            i for i in suspects if _differs(trial.findings[i], trial.outcome, other) == is_new
        ]
        if not suspects:
            return
    for index in suspects:
        finding, wrong = trial.findings[index]
        note = "It depends on memory that was never written, or that lies outside an input."
        subject = f"{finding.subject}.grad" if finding.check == "gradient" else finding.subject
        blamed = replace(finding, check="memory", subject=subject, kind="poison", notes=(note,))
        trial.findings[index] = blamed, wrong


def _differs(entry: tuple[Finding, Tensor | None], first: Outcome, second: Outcome) -> bool:
    finding, wrong = entry
    one, other = (
        ((o.gradients or {}) if finding.check == "gradient" else o.outputs).get(finding.subject)
        for o in (first, second)
    )
    if one is None or other is None or wrong is None or not one.shape == other.shape == wrong.shape:
        return False
    return not torch.equal(as_bytes(one[wrong]), as_bytes(other[wrong]))


def _elements(count: int) -> str:
    return f"{count} element{'s' * (count != 1)}"
