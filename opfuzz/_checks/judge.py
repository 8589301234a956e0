"""Judges one case. Searching, shrinking and replaying all come through here."""

import re
import traceback
from dataclasses import dataclass, replace
from pathlib import Path

import torch

from opfuzz._case import Case
from opfuzz._checks import (
    contract,
    gradients,
    higher,
    invariants,
    memory,
    sample,
    searchsorted,
    topk,
    values,
)
from opfuzz._checks.known import known_reason
from opfuzz._checks.trial import Trial
from opfuzz._errors import describe
from opfuzz._execute import device as devices
from opfuzz._execute.call import Outcome, Runner, Watcher
from opfuzz._execute.modules import Modules, is_module
from opfuzz._finding import Coverage, Finding
from opfuzz._numerics.budget import forward_profile
from opfuzz._sampling.law import Law
from opfuzz._settings import Judging
from opfuzz._spec.model import Spec

_VALUE_CHECKS = {"reference": values.check, "searchsorted": searchsorted.check, "topk": topk.check}
_LIBRARIES = (Path(__file__).parents[1], Path(torch.__file__).parent)
_STANDARD_LIBRARY = Path(traceback.__file__).parent
_NARROWS = (
    "The reference narrows to float32 or less inside, so it has rounding error of its own. "
    "Remove the cast for a sharper check."
)


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]
    coverage: Coverage
    # With the upstream gradients and the RNG state that were used.
    case: Case


class Judge:
    def __init__(
        self, spec: Spec, judging: Judging, watch: Watcher = lambda phase, case: None
    ) -> None:
        self.spec, self.judging, self.watch = spec, judging, watch
        self.device = devices.resolve(judging.device)
        devices.prepare(self.device, spec.accuracy.tf32)
        for expression in spec.code():
            expression.bind()
        self._modules = Modules(spec) if is_module(spec, spec.op) else None
        if spec.loss and not self._modules:
            raise spec.loss.place.error("only a module has a loss. Write it into the op instead.")
        # With a module's parameters among the inputs.
        self._run_as = self._modules.spec if self._modules else spec
        self._runner = Runner(self._run_as, self.device, judging.compile, self._watch)
        is_random = "sample" in spec.checks
        self._sampler = sample.Sampler(self._run_as, self._runner, judging) if is_random else None
        self._narrows: bool | None = None
        self._case: Case | None = None

    def __call__(self, case: Case, is_quick: bool = False) -> Verdict:
        self._case = case = self._modules.expand(case) if self._modules else case
        # Inputs that no op could take are the spec's mistake, whatever this op makes of them.
        law = self._sampler.law(case) if self._sampler else None
        if "searchsorted" in self.spec.checks:
            searchsorted.operands(
                self.spec, case.sizes | {n: o.values for n, o in case.tensors.items()}
            )
        outcome = self._runner.run(case)
        if self.spec.known and not is_quick and not law:
            # Known failures can be frequent, and are not worth all the probes.
            verdict = self._verdict(outcome, is_quick=True)
            if all(finding.known for finding in verdict.findings):
                return verdict
        return self._verdict(outcome, is_quick, law)

    def _verdict(self, outcome: Outcome, is_quick: bool, law: Law | None = None) -> Verdict:
        spec, strict = self.spec, self.judging.strict
        is_own_reference = not spec.reference or bool(spec.loss and not spec.reference_loss)
        trial = Trial(self._run_as, outcome, strict, self.watch, is_own_reference, is_quick)
        caught = self._sampler.check(trial, law) if self._sampler and law else None
        if trial.outcome.error:
            self._report_error(trial, trial.outcome.error)
        if not trial.outcome.error or trial.outcome.phase == "backward":
            self._check(trial)
        if not trial.outcome.error:
            contract.check(trial, self._runner)
        if not trial.outcome.error and not devices.is_usable(self.device):
            message = "A further call of the op left the device unusable."
            trial.report(Finding("crash", "device", "unusable", message))
        findings = (
            replace(f, known=known_reason(spec, trial.case, self.device.type, f, wrong))
            for f, wrong in trial.findings
        )
        if caught:
            findings = (sample.explained(finding, caught) for finding in findings)
        return Verdict(tuple(findings), trial.coverage, self._as_given(trial.case))

    def _watch(self, phase: str, case: Case | None) -> None:
        is_main_call = case and self._case and case.inputs is self._case.inputs
        self.watch(phase, self._as_given(case) if case and is_main_call else None)

    def _as_given(self, case: Case) -> Case:
        return self._modules.collapse(case) if self._modules else case

    def _check(self, trial: Trial) -> None:
        checks = self.spec.checks
        if "memory" in checks:
            memory.check(trial)
        if any(finding.check in ("memory", "sample") for finding, _ in trial.findings):
            # Whatever else is wrong may well follow from it.
            return
        self._note_narrowing(trial)
        before = len(trial.findings)
        for name in checks.keys() & _VALUE_CHECKS:
            _VALUE_CHECKS[name](trial)
        values.check_declared(trial, next((n for n in checks if n in _VALUE_CHECKS), "reference"))
        if all(finding.kind == "dtype" for finding, _ in trial.findings[before:]):
            invariants.check(trial)
            if "gradient" in checks and not trial.outcome.error:
                before = len(trial.findings)
                gradients.check(trial, self._runner)
                if len(trial.findings) == before:
                    higher.check(trial, self._runner)
        if "memory" in checks and not trial.outcome.error:
            memory.blame_poison(trial, self._runner.run)

    def _note_narrowing(self, trial: Trial) -> None:
        if "reference" not in self.spec.checks or self.spec.numpy_reference:
            return
        if self._narrows is None and trial.case.elements:
            self.watch("reference", None)
            self._narrows = forward_profile(trial.reference.values).narrows
        if self._narrows:
            trial.coverage.notes.add(_NARROWS)
            trial.precision = trial.precision.at_most_float32()

    def _report_error(self, trial: Trial, error: BaseException) -> None:
        if devices.is_out_of_memory(error):
            elements = max(trial.case.elements, 1)
            trial.count("exception", elements, unjudged=elements)
            trial.coverage.notes.add("Cases for which the device had no memory are unjudged.")
            return
        phase = trial.outcome.phase
        has_other_truth = self.spec.reference and "sample" not in self.spec.checks
        if phase == "forward" and has_other_truth:
            # Inputs that the reference rejects too are the spec's mistake.
            trial.truth(trial.reference.expression, trial.reference.values)
        frames = [f for f in traceback.extract_tb(error.__traceback__) if is_users_file(f.filename)]
        where = f"{Path(frames[-1].filename).name}:{frames[-1].lineno}" if frames else ""
        words = " ".join(re.findall(r"[A-Za-z_]+", re.sub(r"'\w+'", "", str(error)))[:3])
        message = f"The {'op' if phase == 'forward' else phase} raised {describe(error)}"
        notes = (f"At {where} in {frames[-1].name}: {frames[-1].line}",) if frames else ()
        check = "exception" if devices.is_usable(self.device) else "crash"
        subject = type(error).__name__ if check == "exception" else phase
        trial.report(Finding(check, subject, where or words, message, notes=notes))


def is_users_file(filename: str) -> bool:
    path = Path(filename)
    is_standard = path.is_relative_to(_STANDARD_LIBRARY) and "-packages" not in filename
    is_library = any(path.is_relative_to(folder) for folder in _LIBRARIES)
    return not (is_standard or is_library or filename.startswith("<"))
