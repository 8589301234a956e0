"""The spec's `invariance`: a part of the call, or a renumbered one, gives the same result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class InvarianceCheck(Check):
    name, keys = "invariance of calls", None

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return bool(spec.invariances)

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.invariance import run

        run.check(trial, self.runner, self.name)

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._checks.invariance import run

        return run.assertion(claim)
