"""Judges one case. Searching, shrinking and replaying all come through here."""

import contextlib
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from torch import Tensor

from opfuzz._checks import registry
from opfuzz._checks.accesses import AccessesCheck
from opfuzz._checks.accesses.run import report_strays
from opfuzz._checks.common.trial import Trial
from opfuzz._checks.integrity import IntegrityCheck
from opfuzz._checks.sample.distributions.base import Distribution
from opfuzz._checks.sample.run import Sampler
from opfuzz._checks.streams import run as streams
from opfuzz._config.settings import Judging
from opfuzz._core.case import Case
from opfuzz._core.coverage import Coverage
from opfuzz._core.errors import (
    DeviceFullError,
    JudgeError,
    OpfuzzError,
    ReferenceRaised,
    SpecError,
    describe,
)
from opfuzz._core.findings import Finding
from opfuzz._core.preview import launch_notes
from opfuzz._execute import device as devices
from opfuzz._execute.call import Runner, Watcher
from opfuzz._execute.compiled import Compiler
from opfuzz._execute.guards import BAND
from opfuzz._execute.isolation import Isolation
from opfuzz._execute.modules import Modules, Unbuilt, is_module
from opfuzz._execute.outcome import Outcome
from opfuzz._judge import kernels, proof, raised, severity
from opfuzz._judge.further import FurtherCalls
from opfuzz._judge.heat import heat_of
from opfuzz._judge.independence import independence_of
from opfuzz._judge.known import expects_failures, known_reason
from opfuzz._judge.large.cases import LargeCases, refusal
from opfuzz._judge.large.plan import TooLittleMemory
from opfuzz._judge.partial import Partial
from opfuzz._judge.repeats import QUICK_PROBES, Repeats, Seen
from opfuzz._judge.stages import Stages
from opfuzz._judge.verdict import Pace, Verdict
from opfuzz._oracle.fast_path import FastPath
from opfuzz._oracle.reference import Reference
from opfuzz._oracle.tape import Tape
from opfuzz._spec.model import Spec
from opfuzz._spec.terms import terms_of
from opfuzz._triton import hooks
from opfuzz._triton.launches import GridError, TooSlow

# Import the checks once, before any process is forked.
registry.import_all()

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
_EAGER = "On some cases torch.compile ran no compiled code at all, and those are unjudged."


class Judge:
    def __init__(
        self,
        spec: Spec,
        judging: Judging,
        watch: Watcher = lambda phase, case: None,
        without_guards: bool = False,
    ) -> None:
        """`without_guards` leaves out the guard bands, which would blind a sanitizer."""
        self.spec = spec = replace(
            spec, accuracy=spec.accuracy.with_flags(judging.tf32, judging.reduced_precision)
        )
        self.judging, self.watch, self.device = judging, watch, devices.resolve(judging.device)
        self._start()
        self.terms = terms_of(spec)
        self._independence = independence_of(spec, self.device, judging)
        is_random = spec.is_random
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
        poisons, band = not (without_guards or judging.compile), 0 if without_guards else BAND
        self._runner = Runner(
            run_as, self.device, self._watch, op, self._isolation, poisons, band, judging.timeout
        )
        self.checks = {name: made(self._runner, judging) for name, made in registry.CHECKS.items()}
        enabled = [check for check in self.checks.values() if check.is_on(spec)]
        self._stages = Stages(spec, self.device, enabled)
        self._large = LargeCases(
            run_as, self.device, judging.memory, self._independence.is_own, self.watch
        )
        self._partial = Partial(self._runner)
        self._further = FurtherCalls(
            spec, self._runner, self.checks, judging.earlier_failure, self._judge_outcome
        )
        self._case: Case | None = None
        self.forget_shortcuts()

    def forget_shortcuts(self) -> None:
        """They learn from the cases judged so far."""
        self.fast_path = FastPath()
        self._seen: defaultdict[str, Seen] = defaultdict(set)

    def __call__(self, case: Case, pace: Pace = "full", every_launch: bool = False) -> Verdict:
        """With `every_launch`, a pass holds for every autotune config and order of programs."""
        verdict = self._once(case, pace)
        if self.judging.earlier_failure:
            every_launch |= kernels.has_lost_config(case.launch, verdict.case.launch)
        for launch in kernels.other_launches(verdict.case.launch) if every_launch else ():
            if verdict.findings or verdict.why_unproven:
                break
            verdict = self._once(replace(case, launch=launch), pace)
        return verdict

    def _once(self, case: Case, pace: Pace) -> Verdict:
        self._runner.launched.clear()
        try:
            verdict = self._judge_with_retry(case, pace)
            if verdict.findings and not devices.sticky_error(self.device):
                verdict = self._graded(verdict, pace)
        except Exception as error:
            if fault := devices.sticky_error(self.device):
                verdict = self._after_device_fault(case, fault, error)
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
        self._large.forget()
        if verdict.is_out_of_memory:
            # The exception held its tensors until the `except` block ended.
            devices.free_cache(self.device)
        if launched := self._runner.launched:
            trial = (
                verdict.trial if verdict.findings or not verdict.coverage.mostly_unjudged else None
            )
            kernels.count(verdict.coverage, launched, trial.outcome.launches if trial else None)
        if self._isolation.has_changes:
            verdict.coverage.notes.add(_CHANGED.format(", ".join(self._isolation.changes[:6])))
        verdict.coverage.caveats |= self._independence.caveats
        if verdict.coverage.evidence["own values"]:
            verdict.coverage.notes.add(_CIRCULAR)
        if verdict.findings:
            notes = launch_notes(verdict.case.launch)
            findings = (
                replace(f, terms=self.terms, notes=f.notes + notes) for f in verdict.findings
            )
            return replace(verdict, findings=tuple(findings))
        if failed := self.judging.earlier_failure:
            return replace(verdict, why_unproven=self._why_unproven(failed, verdict))
        return verdict

    def expanded(self, case: Case) -> Case:
        """With a module's parameters among the inputs."""
        return self._modules.expand(case) if self._modules else case

    def tape_of(self, case: Case) -> Tape | None:
        """Records the reference's forward. None if it fails."""
        self.watch("reference", None)
        try:
            return Reference(self.run_as, self.expanded(case)).tape
        except Unbuilt:
            return None

    def call(self, case: Case) -> Outcome:
        """Runs the op forward and backward, and judges nothing."""
        return self._runner.run(self.expanded(case))

    def further_draws(
        self, case: Case, seconds: float, effort: int = 1
    ) -> tuple[Distribution, Tensor | None]:
        """A random op's distribution for this case, and the unjudged draws of many calls."""
        sampler = Sampler(self._runner, self.judging)
        return sampler.further_draws(self.expanded(case), seconds, effort)

    @contextlib.contextmanager
    def wrapping(self, wrap: Callable[[Any], Any]) -> Iterator[None]:
        """Inside the block, judges `wrap(op)` in place of the spec's op."""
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
            raise DeviceFullError(f"{self.device} has no memory left to start a worker.") from None
        # Set before the op's imports, which may compile a kernel, and again after them.
        devices.set_precision(self.spec.accuracy)
        hooks.install()
        self._isolation = Isolation(self.spec)
        if not IntegrityCheck.is_on(self.spec):
            # With that check, an op that lowers its own precision is judged as it would really run.
            devices.set_precision(self.spec.accuracy)
        hooks.install()

    def _why_unproven(self, failed: Finding, verdict: Verdict) -> str | None:
        if failed.is_about_grid and verdict.has_valid_grids:
            return None
        if not verdict.trial:
            return f"nothing was judged. {' '.join(sorted(verdict.coverage.notes))}"
        why = streams.why_unproven(failed, verdict.trial)
        return why or proof.why_unproven(failed, verdict.trial, self.terms)

    def _judge_with_retry(self, case: Case, pace: Pace) -> Verdict:
        """Judges again if the reference has a cast that the search was not watching for.

        That can happen because a reference may cast only at some sizes.
        """
        try:
            verdict = self._judge(case, pace)
            trial = verdict.trial
            is_new = any(not finding.known for finding in verdict.findings)
            if not (is_new and trial and trial.has_unseen_cast()):
                return verdict
        except SpecError:
            if (
                pace == "full"
                or not self.fast_path.stays_float64
                or devices.sticky_error(self.device)
            ):
                raise
        self.fast_path.stays_float64.clear()
        return self._judge(case, pace)

    def _graded(self, verdict: Verdict, pace: Pace) -> Verdict:
        def findings_of(other: Case) -> tuple[Finding, ...]:
            return self._judge(other, pace).findings

        findings = severity.graded(self.spec, verdict.case, verdict.findings, findings_of)
        return replace(verdict, findings=findings)

    def _after_device_fault(self, case: Case, fault: str, error: Exception) -> Verdict:
        if isinstance(error, SpecError):
            raise error
        finding = raised.later_device_fault(fault)
        known = known_reason(self.spec, case, self.device.type, finding)
        return Verdict((replace(finding, known=known),), Coverage(), case)

    def _judge(self, case: Case, pace: Pace) -> Verdict:
        return self._further.on_streams(self._judge_plain_call(case, pace), pace)

    def _judge_plain_call(self, case: Case, pace: Pace) -> Verdict:
        try:
            self._case = case = self.expanded(case)
        except Unbuilt as unbuilt:
            return self._partial.verdict_on_unbuilt(case, unbuilt)
        if dropped := self._partial.dropped(case):
            return Verdict((), dropped, self._as_given(case))
        if case.launch.is_dry:
            return self._judge_grids(case, Coverage())
        try:
            return self._judge_call(case, pace)
        except ReferenceRaised as error:
            return Verdict((), self._partial.dropped_late(case, error), self._as_given(case))
        except TooSlow:
            return self._judge_grids(case, kernels.too_slow(case))
        except TooLittleMemory as error:
            return Verdict((), refusal(case, self.judging.memory, error), self._as_given(case))
        finally:
            self._runner.meanwhile = None

    def _judge_grids(self, case: Case, coverage: Coverage) -> Verdict:
        """Calls the op with no program run. What it allocates is zero, and so sizes nothing."""
        dry = replace(case, launch=replace(case.launch, is_dry=True), poison=0, deterministic=False)
        outcome = self._runner.run(dry)
        if not isinstance(outcome.error, GridError):
            is_valid = bool(outcome.launches) and not outcome.error
            return Verdict((), coverage, self._as_given(case), has_valid_grids=is_valid)
        finding = raised.exception(self.spec, outcome.phase, outcome.error)
        known = known_reason(self.spec, case, self.device.type, finding)
        return Verdict((replace(finding, known=known),), Coverage(), self._as_given(outcome.case))

    def _judge_call(self, case: Case, pace: Pace) -> Verdict:
        self._runner.meanwhile = self._large.prepare(case)
        for check in self._stages.checks:
            check.prepare(case)
        graph_calls = self._compiler and self._compiler.graph_calls
        outcome, refused = self._partial.run(case)
        if not outcome:
            return Verdict((), refused, self._as_given(case))
        if self._compiler and self._compiler.graph_calls == graph_calls and not outcome.error:
            return Verdict(
                (),
                Coverage.of_unjudged_case(case.elements, _EAGER, "not compiled"),
                self._as_given(case),
            )
        verdict = self._judge_outcome(outcome, pace)
        verdict.coverage.add(refused)
        return verdict if self._compiler else self._further.in_inference(verdict, outcome, pace)

    def _judge_outcome(self, outcome: Outcome, pace: Pace) -> Verdict:
        case, is_quick = outcome.case, pace == "quick"
        if (
            not is_quick
            and not self.spec.is_random
            and expects_failures(self.spec, case, self.device.type)
        ):
            seen = self._seen[case.dtype]
            verdict = self._verdict(outcome, pace, QUICK_PROBES, seen)
            # Only a failure that is not known needs all the probes.
            if all(finding.known for finding in verdict.findings):
                seen |= {(f.known, covered) for f in verdict.findings for covered in f.covers}
                return verdict
        return self._verdict(outcome, pace, QUICK_PROBES if is_quick else None)

    def _verdict(
        self, outcome: Outcome, pace: Pace, probes: int | None, seen: Seen | None = None
    ) -> Verdict:
        spec, strict, device = self.spec, self.judging.strict, self.device.type
        trial = Trial(self.run_as, outcome, strict, self.watch, self._independence.is_own, probes)
        trial.evidence_key = self._independence.evidence_key
        trial.native = self._partial.native(outcome)
        trial.fast_path = None if pace == "full" else self.fast_path
        trial.seeks_patterns, trial.explains = pace != "search", pace == "full" and not probes
        if seen:
            trial.repeats = Repeats(spec, outcome.case, device, seen)
        self._note_compiling(trial)
        calls = len(self._runner.launched)
        plan = self._large.plan_for(outcome)
        (replace(self._stages, plan=plan) if plan else self._stages).run(trial)
        for further in self._runner.launched[calls:] if AccessesCheck.is_on(spec) else ():
            if not trial.reported:
                report_strays(trial, further, AccessesCheck.name)
        if not trial.outcome.error and (fault := devices.sticky_error(self.device)):
            trial.report(raised.later_device_fault(fault))
        findings = (
            replace(
                e.finding,
                known=known_reason(spec, trial.case, device, e.finding, e.wrong, e.evidence),
                heat=heat_of(e.finding, e.wrong),
            )
            for e in trial.reported
        )
        return Verdict(tuple(findings), trial.coverage, self._as_given(trial.case), trial=trial)

    def _watch(self, phase: str, case: Case | None) -> None:
        is_main_call = case and self._case and case.inputs is self._case.inputs
        self.watch(phase, self._as_given(case) if case and is_main_call else None)

    def _as_given(self, case: Case) -> Case:
        return self._modules.collapse(case) if self._modules else case

    def _note_compiling(self, trial: Trial) -> None:
        if self._compiler:
            trial.count("compile", 0)
        if self._compiler and (reason := self._compiler.graph_break):
            why = f"a part of the op ran eagerly, because of a graph break ({reason})"
            trial.coverage.not_run["full graph"] = why


def _is_from_the_oracle(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals.get("__package__") == "opfuzz._oracle" for frame, _ in frames)
