"""Runs the checks on one call of the op, in the order and on the conditions that `Stage` gives."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from opfuzz._checks.common.base import Check, Stage
from opfuzz._checks.common.forms import check_declared
from opfuzz._checks.common.trial import Trial
from opfuzz._checks.gradient import GradientCheck, higher
from opfuzz._checks.reference import ReferenceCheck
from opfuzz._core.findings import Kind
from opfuzz._execute import device as devices
from opfuzz._judge import raised
from opfuzz._judge.large.gradients import check_gradients
from opfuzz._judge.large.plan import Plan
from opfuzz._judge.large.values import check_values
from opfuzz._spec.model import Spec

_OWN_REFERENCE = (
    "The truth here is the op itself, in float64 on the CPU. If it cannot run that way, add "
    "'reference:' with a plain PyTorch version."
)


@dataclass(frozen=True)
class Stages:
    spec: Spec
    device: torch.device
    # Those that the spec turns on.
    checks: Sequence[Check]
    # For a large case, how it is cut into slices.
    plan: Plan | None = None

    def run(self, trial: Trial) -> None:
        is_spoiled = self._run(Stage.DRAWS, trial) | self._run(Stage.ACCESSES, trial)
        if error := trial.outcome.error:
            raised.report(trial, error, self.device, is_large=bool(self.plan))
        has_result = not error or (
            trial.outcome.phase == "backward" and not devices.sticky_error(self.device)
        )
        if has_result and not self._run(Stage.MEMORY, trial) and not is_spoiled:
            self._check_results(trial)
        self._explain(trial, is_inside=False)
        if not error:
            self._run(Stage.REPEATS, trial)
            self._run(Stage.CONTRACT, trial)
        # What is seen inside a kernel is the most exact, so it has the last word.
        self._explain(trial, is_inside=True)

    def _explain(self, trial: Trial, is_inside: bool) -> None:
        for check in self.checks if trial.reported else ():
            if (check.stage == Stage.ACCESSES) == is_inside:
                check.explain(trial)

    def _check_results(self, trial: Trial) -> None:
        before = len(trial.reported)
        self._run(Stage.VALUES, trial)
        if not self.spec.reference and not self.spec.numpy_reference and self.device.type != "cpu":
            self._warn_of_own_reference(trial)
        of_values = (check.name for check in self.checks if check.stage == Stage.VALUES)
        check_declared(trial, next(of_values, "reference"))
        if all(f.kind == Kind.DTYPE or not f.is_wrong for f in trial.findings[before:]):
            self._run(Stage.PROPERTIES, trial)
            if not trial.outcome.error:
                self._run(Stage.GRADIENTS, trial)

    def _run(self, stage: Stage, trial: Trial) -> bool:
        """Whether it found anything."""
        before = len(trial.reported)
        for check in self.checks:
            if check.stage == stage and not (stage == Stage.REPEATS and trial.has_wrong()):
                if self.plan:
                    self._run_in_slices(check, trial, self.plan)
                else:
                    check.run(trial)
        return len(trial.reported) > before

    def _run_in_slices(self, check: Check, trial: Trial, plan: Plan) -> None:
        before, earlier = len(trial.reported), check.judging.earlier_failure
        if isinstance(check, ReferenceCheck):
            check_values(trial, plan, earlier, self.device.type)
        elif isinstance(check, GradientCheck) and trial.outcome.gradients:
            check_gradients(trial, plan, earlier, check.runner)
            if not trial.has_wrong(before):
                higher.check(trial, check.runner, check.judging.compile)
        else:
            check.run(trial)

    def _warn_of_own_reference(self, trial: Trial) -> None:
        """A GPU kernel that checks no arguments may silently misread float64 CPU tensors."""
        if fault := devices.sticky_error(self.device):
            raise trial.reference_error(self.spec.op, RuntimeError(fault))
        is_torch_op = trial.spec.op.text.startswith(("torch.", "F."))
        for entry in trial.reported:
            if entry.finding.is_about_reference and not is_torch_op:
                entry.finding = replace(entry.finding, notes=(_OWN_REFERENCE,))
