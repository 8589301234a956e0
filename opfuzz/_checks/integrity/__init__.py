"""The `integrity` check: the op does not tamper with what a test harness relies on."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.findings import Finding, Kind

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim

# Until a kernel of the op's own has been seen, so many cases are watched for one.
_WATCHED = 12
_SUBCLASS, _STALE = Kind("subclass"), Kind("stale")
_STALE_ONE_IN = 8
_LOWERED = (
    "The op's code lowers the precision of float32 matmuls, which only a GPU would show. If that "
    "is allowed, give --tf32."
)


class IntegrityCheck(Check):
    name, stage = "integrity", Stage.CONTRACT
    _watched = 0
    _has_own_kernel: bool | None = None

    def run(self, trial: Trial) -> None:
        import torch

        from opfuzz._checks.integrity import stale
        from opfuzz._execute.own_kernels import launches_own_kernel
        from opfuzz._execute.patches import file_of

        trial.count(self.name, 0)
        trial.judged |= {(self.name, subject) for subject in ("torch", *trial.outcome.outputs)}
        for label, name in trial.outcome.subclasses.items():
            message = f"{label} is a {name}. A subclass of Tensor can put off or fake its values."
            trial.report(Finding(self.name, label, _SUBCLASS, message))
        # An installed library may patch torch when it is imported, which is not the op's doing.
        patches = self.runner.isolation.patches
        if names := [str(p) for p in patches if "-packages" not in (file_of(p.new) or "")]:
            message = f"The op's code replaces {', '.join(names[:6])}."
            trial.report(Finding(self.name, "torch", Kind("patch"), message))
        is_due = not trial.fast_path or not trial.case.seed % _STALE_ONE_IN
        changed = stale.changeable(trial, self.runner) if is_due and not trial.reported else []
        if changed and (repeated := stale.stale_output(trial, self.runner, changed)):
            message = (
                f"After {', '.join(changed)} changed in place, {repeated} was the same as in the "
                "call before. The op caches its result."
            )
            trial.report(Finding(self.name, repeated, _STALE, message), evidence=changed)
        is_lowered = torch.backends.cuda.matmul.fp32_precision == "tf32"
        if is_lowered and not self.spec.accuracy.tf32 and self.runner.device.type == "cpu":
            trial.coverage.notes.add(_LOWERED)
        if trial.outcome.launches:
            self._has_own_kernel = True
        elif not (self._has_own_kernel or trial.reported) and self._watched < _WATCHED:
            self._watched += 1
            self._has_own_kernel = launches_own_kernel(self.runner, trial.case)
        trial.coverage.has_own_kernel = self._has_own_kernel

    def assertion(self, claim: Claim) -> Iterator[str]:
        yield from claim.call(has_backward=False)
        if claim.finding.kind == _SUBCLASS:
            yield f"assert type({claim.reach(claim.finding.subject)}) is torch.Tensor"
        elif claim.finding.kind == _STALE:
            yield f"kept = {(out := claim.reach(claim.finding.subject))}.clone()"
            yield from (f"{claim.calls.name(name)}.detach().mul_(0.5)" for name in claim.evidence)
            yield from claim.call(has_backward=False)
            yield f"assert bits({out}) != bits(kept), 'the result did not change'"
        else:
            # The op's imports have run by now, so the original is gone.
            yield f"raise AssertionError({claim.finding.message!a})"
