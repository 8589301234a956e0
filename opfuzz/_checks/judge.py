"""Judges one case. Searching, shrinking and replaying all come through here."""

import contextlib
import traceback
from collections.abc import Callable, Iterator, Set
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from torch import Tensor

from opfuzz._case import Case
from opfuzz._checks import (
    contract,
    determinism,
    gradients,
    grounds,
    higher,
    invariants,
    memory,
    own,
    proof,
    raised,
    sample,
    searchsorted,
    severity,
    topk,
    values,
)
from opfuzz._checks.heat import heat_of
from opfuzz._checks.histogram import further_draws
from opfuzz._checks.known import expects_failures, known_reason
from opfuzz._checks.opcheck import Opcheck
from opfuzz._checks.trial import Trial
from opfuzz._errors import JudgeError, NoRoom, OpfuzzError, SpecError, describe
from opfuzz._execute import device as devices
from opfuzz._execute import interpreter
from opfuzz._execute.call import Outcome, Runner, Watcher
from opfuzz._execute.compiled import Compiler
from opfuzz._execute.guards import BAND
from opfuzz._execute.isolation import Isolation
from opfuzz._execute.modules import Modules, is_module
from opfuzz._execute.repeat import Repeater
from opfuzz._finding import IN_INFERENCE, LOST, Coverage, Finding
from opfuzz._oracle.precision import FLOAT32, FLOAT64
from opfuzz._oracle.shortcut import Shortcut
from opfuzz._sampling.law import Law
from opfuzz._settings import Judging
from opfuzz._spec.model import Spec
from opfuzz._spec.terms import terms_of

_VALUE_CHECKS = {"reference": values.check, "searchsorted": searchsorted.check, "topk": topk.check}
# Enough to compare a shrinker's candidates, and to count a known failure that was met before.
_QUICK_PROBES, _KNOWN_PROBES = 10, 2
_NARROWS = (
    "The reference casts to float32 or less, so float64 results are held only to float32's "
    "precision. Remove the cast for a sharper check."
)
_NO_MEMORY = (
    "The device ran out of memory on some cases, which are unjudged. Use fewer --workers, or "
    "smaller dims."
)
_OUR_BUG = "opfuzz failed while judging a case: {}. This is a bug in opfuzz, and not in the op."
_CHANGED = "The op's code changes {}. The reference and the checks ran without that."
_CIRCULAR = (
    "The op was compared with itself in float64, which cannot show a wrong formula. Add a "
    "'reference' that shares no code with it."
)
_INFERENCE_ONE_IN = 4
_EAGER = "On some cases torch.compile ran no compiled code at all, and those are unjudged."
_OWN_REFERENCE = (
    "The truth here is the op itself, in float64 on the CPU. If it cannot run that way, add "
    "'reference:' with a plain PyTorch version."
)


# A search gives the full verdict, but takes the shortcut to a pass. The last two do too, and may
# fail a case that the full rule passes: "hasty" takes any gross error at its word.
Pace = Literal["full", "search", "quick", "hasty"]


@dataclass(frozen=True)
class Verdict:
    findings: tuple[Finding, ...]
    coverage: Coverage
    # With the upstream gradients and the RNG state that were used.
    case: Case
    is_out_of_memory: bool = False
    trial: Trial | None = field(default=None, repr=False)
    # Where a failure is revisited and the case passes: why that does not show a fix.
    doubt: str | None = None


class Judge:
    def __init__(
        self,
        spec: Spec,
        judging: Judging,
        watch: Watcher = lambda phase, case: None,
        is_bare: bool = False,
    ) -> None:
        """A bare op gets no guard bands, which would hide its stray accesses from a sanitizer."""
        self.spec = spec = replace(spec, accuracy=spec.accuracy.under(judging))
        self.judging, self.watch, self.device = judging, watch, devices.resolve(judging.device)
        self._start()
        self.terms, self._footing = terms_of(spec), grounds.footing_of(spec, self.device, judging)
        is_random = "sample" in spec.checks
        self._compiler = Compiler(judging.static_shapes, is_random) if judging.compile else None
        self._modules = Modules(spec, self._compiler) if is_module(spec, spec.op) else None
        if spec.loss and not self._modules:
            raise spec.loss.place.error("only a module has a loss. Write it into the op instead.")
        # With a module's parameters among the inputs.
        self.run_as = run_as = self._modules.spec if self._modules else spec
        op = (
            self._compiler.expression(spec.op)
            if self._compiler and not self._modules
            else run_as.op
        )
        poisons, band = not (is_bare or judging.compile), 0 if is_bare else BAND
        self._runner = Runner(run_as, self.device, self._watch, op, self._isolation, poisons, band)
        self._sampler = sample.Sampler(run_as, self._runner, judging) if is_random else None
        self._opcheck = Opcheck(self._runner, judging.compile)
        self._case: Case | None = None
        self.shortcut = Shortcut()
        # By dtype, the reasons of the known failures that were met.
        self._met: dict[str, set[str]] = {}

    def __call__(self, case: Case, pace: Pace = "full") -> Verdict:
        launches = interpreter.launches
        try:
            verdict = self._judge_widely(case, pace)
            if verdict.findings and not devices.fault(self.device):
                verdict = self._graded(verdict, pace)
        except Exception as error:
            if fault := devices.fault(self.device):
                verdict = self._spoilt(case, fault, error)
            elif devices.is_out_of_memory(error):
                verdict = Verdict(
                    (),
                    Coverage.of_unjudged_case(case.elements, _NO_MEMORY, "out of memory"),
                    case,
                    is_out_of_memory=True,
                )
            elif isinstance(error, OpfuzzError) or not _is_from_the_oracle(error):
                raise
            else:
                raise JudgeError(_OUR_BUG.format(describe(error))) from error
        if verdict.is_out_of_memory:
            # Only now has the exception let go of its tensors.
            devices.free_cache(self.device)
        if interpreter.launches > launches:
            verdict.coverage.notes.add(interpreter.NOTE)
        if self._isolation.has_changes:
            verdict.coverage.notes.add(_CHANGED.format(", ".join(self._isolation.changes[:6])))
        verdict.coverage.caveats |= self._footing.caveats
        if verdict.coverage.evidence["own values"]:
            verdict.coverage.notes.add(_CIRCULAR)
        if verdict.findings:
            findings = tuple(replace(finding, terms=self.terms) for finding in verdict.findings)
            return replace(verdict, findings=findings)
        if failed := self.judging.revisits:
            return replace(verdict, doubt=self._doubt(failed, verdict))
        return verdict

    def expanded(self, case: Case) -> Case:
        """With a module's parameters among the inputs."""
        return self._modules.expand(case) if self._modules else case

    def call(self, case: Case) -> Outcome:
        """Runs the op forward and backward, and judges nothing."""
        return self._runner.run(self.expanded(case))

    def draws(self, case: Case, seconds: float, effort: int = 1) -> tuple[Law, Tensor | None]:
        """A random op's law for this case, and its draws in many calls, none of them judged."""
        assert self._sampler
        outcome = self.call(case)
        law = self._sampler.law(outcome.case)
        try:
            return law, further_draws(law, Repeater(self._runner, outcome), seconds, effort)
        finally:
            self.watch("judge", None)

    @contextlib.contextmanager
    def wrapping(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        """Meanwhile judges another op, which is made from the spec's."""
        op, self._runner.op = self._runner.op, wrap(self._runner.op)
        try:
            yield
        finally:
            self._runner.op = op

    def _start(self) -> None:
        try:
            devices.start(self.device)
        except RuntimeError as error:
            if not devices.is_out_of_memory(error):
                raise
            raise NoRoom(f"{self.device} has no memory left to start a worker.") from None
        # Before the imports too, since they may compile a kernel.
        devices.set_precision(self.spec.accuracy)
        self._isolation = Isolation(self.spec)
        devices.set_precision(self.spec.accuracy)
        interpreter.watch()

    def _doubt(self, failed: Finding, verdict: Verdict) -> str | None:
        if not verdict.trial:
            return f"nothing was judged. {' '.join(sorted(verdict.coverage.notes))}"
        return proof.doubt(failed, verdict.trial, self.terms)

    def _judge_widely(self, case: Case, pace: Pace) -> Verdict:
        """A reference may cast only at some sizes, so a search looks again before it fails one."""
        try:
            verdict = self._judge(case, pace)
            trial = verdict.trial
            is_new = any(not finding.known for finding in verdict.findings)
            if not (is_new and trial and trial.has_unseen_cast()):
                return verdict
        except SpecError:
            if pace == "full" or not self.shortcut.stays_wide or devices.fault(self.device):
                raise
        self.shortcut.stays_wide.clear()
        return self._judge(case, pace)

    def _graded(self, verdict: Verdict, pace: Pace) -> Verdict:
        def findings_of(other: Case) -> tuple[Finding, ...]:
            return self._judge(other, pace).findings

        findings = severity.graded(self.spec, verdict.case, verdict.findings, findings_of)
        return replace(verdict, findings=findings)

    def _spoilt(self, case: Case, fault: str, error: Exception) -> Verdict:
        if isinstance(error, SpecError):
            raise error
        finding = raised.spoilt("A further call of the op", "forward", fault)
        known = known_reason(self.spec, case, self.device.type, finding)
        return Verdict((replace(finding, known=known),), Coverage(), case)

    def _judge(self, case: Case, pace: Pace) -> Verdict:
        self._case = case = self.expanded(case)
        # Inputs that no op could take are the spec's mistake, whatever this op makes of them.
        law = self._sampler.law(case) if self._sampler else None
        if "searchsorted" in self.spec.checks:
            searchsorted.operands(
                self.spec, case.sizes | {n: o.values for n, o in case.tensors.items()}
            )
        graph_calls = self._compiler and self._compiler.graph_calls
        outcome = self._runner.run(case)
        if self._compiler and self._compiler.graph_calls == graph_calls and not outcome.error:
            return Verdict(
                (),
                Coverage.of_unjudged_case(case.elements, _EAGER, "not compiled"),
                self._as_given(case),
            )
        verdict = self._judge_outcome(outcome, pace, law)
        is_due = pace != "search" or case.seed % _INFERENCE_ONE_IN == 0
        if verdict.findings or outcome.gradients is None or self._compiler or not is_due:
            return verdict
        # An op may take a faster path where it need not prepare for a backward.
        if not (plain := self._runner.run_for_inference(outcome)):
            return verdict
        other, failed = self._judge_outcome(plain, pace, law), self.judging.revisits
        if not other.findings and not (failed and IN_INFERENCE in failed.notes):
            return verdict
        findings = (replace(f, notes=(*f.notes, IN_INFERENCE)) for f in other.findings)
        return replace(other, findings=tuple(findings))

    def _judge_outcome(self, outcome: Outcome, pace: Pace, law: Law | None) -> Verdict:
        case, is_quick = outcome.case, pace in ("quick", "hasty")
        if not is_quick and not law and expects_failures(self.spec, case, self.device.type):
            # Known failures can be frequent, and are not worth all the probes.
            met = self._met.setdefault(case.dtype, set())
            verdict = self._verdict(outcome, pace, _KNOWN_PROBES if met else _QUICK_PROBES, met=met)
            if met and not all(finding.known in met for finding in verdict.findings):
                verdict = self._verdict(outcome, pace, _QUICK_PROBES, met=met)
            if all(finding.known for finding in verdict.findings):
                met |= {finding.known for finding in verdict.findings if finding.known}
                return verdict
        return self._verdict(outcome, pace, _QUICK_PROBES if is_quick else None, law)

    def _verdict(
        self,
        outcome: Outcome,
        pace: Pace,
        probes: int | None,
        law: Law | None = None,
        met: Set[str] = frozenset(),
    ) -> Verdict:
        spec, strict = self.spec, self.judging.strict
        trial = Trial(self.run_as, outcome, strict, self.watch, self._footing.is_own, probes)
        trial.values_are = self._footing.values_are
        trial.shortcut = None if pace == "full" else self.shortcut
        trial.seeks_patterns, trial.explains = pace != "search", pace == "full" and not probes
        if pace == "hasty":
            trial.precision = replace(trial.precision, is_hasty=True)
        if met:
            # Naming the trial here would make a cycle, and keep its tensors until a collection.
            case = outcome.case
            trial.is_old_news = lambda f: known_reason(spec, case, self.device.type, f) in met
        self._note_compiling(trial)
        caught = self._sampler.check(trial, law) if self._sampler and law else None
        if trial.outcome.error:
            raised.report(trial, trial.outcome.error, self.device)
        if not trial.outcome.error or (
            trial.outcome.phase == "backward" and not devices.fault(self.device)
        ):
            self._check(trial)
        if not trial.outcome.error:
            contract.check(trial, self._runner)
        if not trial.outcome.error and (fault := devices.fault(self.device)):
            trial.report(raised.spoilt("A further call of the op", "forward", fault))
        findings = (
            replace(
                f,
                known=known_reason(
                    spec, trial.case, self.device.type, f, wrong, trial.evidence.get(index)
                ),
                heat=heat_of(f, wrong),
            )
            for index, (f, wrong) in enumerate(trial.findings)
        )
        if caught:
            findings = (sample.explained(finding, caught) for finding in findings)
        return Verdict(tuple(findings), trial.coverage, self._as_given(trial.case), trial=trial)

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
        if not self.spec.reference and not self.spec.numpy_reference and self.device.type != "cpu":
            self._doubt_own_reference(trial, before)
        values.check_declared(trial, next((n for n in checks if n in _VALUE_CHECKS), "reference"))
        # Neither a dtype nor a slight error accounts for what the further checks may find.
        if all(f.kind == "dtype" or f.severity != "wrong" for f, _ in trial.findings[before:]):
            invariants.check(trial)
            own.check(trial, self._runner)
            if "gradient" in checks and not trial.outcome.error:
                before = len(trial.findings)
                failed = self.judging.revisits
                gradients.check(trial, self._runner, bool(failed and failed.identity == LOST))
                if not trial.has_wrong(before):
                    higher.check(trial, self._runner, self.judging.compile)
        if "memory" in checks and not trial.outcome.error:
            memory.blame_poison(trial, self._runner.run)
        if "determinism" in checks and not trial.outcome.error and not trial.has_wrong():
            determinism.check(trial, self._runner.run)
        if "opcheck" in checks and not trial.outcome.error and not trial.has_wrong():
            self._opcheck.check(trial)

    def _doubt_own_reference(self, trial: Trial, since: int) -> None:
        """A kernel that checks no argument takes float64 in host memory without a word."""
        if fault := devices.fault(self.device):
            raise trial.blame(self.spec.op, RuntimeError(fault))
        for index, (finding, wrong) in enumerate(trial.findings[since:], since):
            if finding.check == "reference" and not trial.spec.op.text.startswith(("torch.", "F.")):
                trial.findings[index] = replace(finding, notes=(_OWN_REFERENCE,)), wrong

    def _note_compiling(self, trial: Trial) -> None:
        if self._compiler:
            trial.count("compile", 0)
        if self._compiler and (reason := self._compiler.graph_break):
            why = f"a part of the op ran eagerly, because of a graph break ({reason})"
            trial.coverage.not_run["full graph"] = why

    def _note_narrowing(self, trial: Trial) -> None:
        if "reference" not in self.spec.checks or self.spec.numpy_reference:
            return
        reference = trial.reference
        if not reference.widens or not (trial.shortcut or trial.precision.work is FLOAT64):
            return
        trial.truth(reference.expression, reference.values)
        if reference.narrows and trial.precision.work is FLOAT64:
            trial.coverage.notes.add(_NARROWS)
            trial.precision = replace(trial.precision, work=FLOAT32)
        elif trial.shortcut and trial.case.elements and not reference.narrows:
            trial.shortcut.stays_wide.add(trial.kind)
            reference.widens = False


def _is_from_the_oracle(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__package__") == "opfuzz._oracle" for frame, _ in frames)
