"""The part of the `memory` check that looks inside interpreted Triton kernels."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class AccessesCheck(Check):
    name, keys, stage = "kernel accesses", None, Stage.ACCESSES

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return "memory" in spec.checks

    def run(self, trial: Trial) -> None:
        if trial.outcome.launches.strays:
            from opfuzz._checks.accesses.run import report_strays

            report_strays(trial, trial.outcome.launches, self.name)

    def explain(self, trial: Trial) -> None:
        if trial.outcome.launches.interpreted:
            from opfuzz._checks.accesses.run import explain

            explain(trial, self.runner)

    def assertion(self, claim: Claim) -> Iterator[str]:
        """The script's `opfuzz.triton_launches` raises by itself."""
        return claim.call()
