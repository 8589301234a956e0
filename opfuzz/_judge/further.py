"""Calls the op in other ways on a case that has passed, and judges those calls too."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from opfuzz._checks.common.base import Check
from opfuzz._checks.streams import run as streams
from opfuzz._core.case import same_bits
from opfuzz._core.findings import IN_INFERENCE, Finding, Kind
from opfuzz._execute import device as devices
from opfuzz._execute.call import Runner
from opfuzz._execute.outcome import Outcome
from opfuzz._judge.known import known_reason
from opfuzz._judge.verdict import Pace, Verdict
from opfuzz._spec.model import Spec

_INFERENCE_ONE_IN, _PLAIN_REPEATS = 4, 3
_MAY_BE_CHANCE = (
    "But plain calls differ from each other too, as with atomics, so that may be chance."
)


@dataclass(frozen=True)
class FurtherCalls:
    """Each method takes the verdict on the plain call, and gives the one that stands."""

    spec: Spec
    runner: Runner
    checks: Mapping[str, Check]
    earlier_failure: Finding | None
    judge: Callable[[Outcome, Pace], Verdict]

    def in_inference(self, verdict: Verdict, outcome: Outcome, pace: Pace) -> Verdict:
        """An op may take a faster path where it need not prepare for a backward."""
        is_due = pace != "search" or outcome.case.seed % _INFERENCE_ONE_IN == 0
        if verdict.findings or outcome.gradients is None or not is_due:
            return verdict
        if not (plain := self.runner.run_for_inference(outcome)):
            return verdict
        other, failed = self.judge(plain, pace), self.earlier_failure
        if not other.findings and not (failed and IN_INFERENCE in failed.notes):
            return verdict
        return self._blaming(IN_INFERENCE, other, outcome, pace)

    def on_streams(self, verdict: Verdict, pace: Pace) -> Verdict:
        """On a side stream, and from a graph."""
        if verdict.findings or not (trial := verdict.trial):
            return verdict
        for check, outcome in streams.further_calls(self.checks, trial, pace == "search"):
            other = self.judge(outcome, pace)
            other.coverage.count(check, 0)
            if other.findings:
                return self._blaming(streams.NOTES[check], other, trial.outcome, pace)
            if check == streams.check_behind(self.earlier_failure):
                verdict = other
        if failed := trial.findings:
            # Reported by the graph's check itself.
            known = known_reason(self.spec, trial.case, self.runner.device.type, failed[0])
            return replace(verdict, findings=(replace(failed[0], known=known),), trial=trial)
        return verdict

    def _blaming(self, note: str, verdict: Verdict, plain: Outcome, pace: Pace) -> Verdict:
        """The note says how the call differed from the plain one, which may not be the cause."""
        notes = [note]
        is_wrong_number = any(f.kind == Kind.VALUES for f in verdict.findings)
        if pace == "full" and is_wrong_number and not devices.sticky_error(self.runner.device):
            again = (self.runner.run(plain.case).tensors for _ in range(_PLAIN_REPEATS))
            first = plain.tensors
            if any(not same_bits(t, first.get(k, t)) for own in again for k, t in own.items()):
                notes.append(_MAY_BE_CHANCE)
        findings = (replace(f, notes=(*f.notes, *notes)) for f in verdict.findings)
        return replace(verdict, findings=tuple(findings))
