"""The spec's `rejects`: inputs for which the op must raise."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.findings import Finding, Kind
from opfuzz._spec.expression import Expression, not_a_boolean

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class ContractCheck(Check):
    name, stage, keys = "contract", Stage.CONTRACT, None

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return bool(spec.rejects)

    def run(self, trial: Trial) -> None:
        for entry in trial.spec.rejects:
            subject = entry.subject
            if entry.when and not _applies(entry.when, trial):
                trial.coverage.not_run[f"rejects {subject}"] = f"`{entry.when.text}` was false"
                continue
            trial.count(f"rejects {subject}", 0)
            trial.count("contract", 0)
            trial.judged.add(("contract", subject))
            if self.runner.accepts(trial.case, entry.changes):
                message = f"With {subject}, the op must raise, but it returned."
                trial.report(Finding("contract", subject, Kind("accepted"), message))

    def assertion(self, claim: Claim) -> Iterator[str]:
        calls = claim.calls
        entry = next(e for e in calls.spec.rejects if e.subject == claim.finding.subject)
        names = ", ".join(map(calls.name, entry.changes))
        yield f"{names} = {', '.join(map(calls.source.of, entry.changes.values()))}"
        yield f"try:\n    {calls.call()}"
        if calls.device.type == "cuda":
            yield "    torch.cuda.synchronize()"
        yield "except Exception:\n    pass\nelse:\n    raise AssertionError('the op must raise')"


def _applies(when: Expression, trial: Trial) -> bool:
    from torch import Tensor

    result = when.evaluate(trial.inputs)
    if callable(result):
        raise not_a_boolean(when, result)
    return bool(result.all() if isinstance(result, Tensor) else result)
