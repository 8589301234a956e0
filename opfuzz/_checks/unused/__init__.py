"""A tensor's `unused` key: garbage in those elements changes no result."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class UnusedCheck(Check):
    name, stage, keys = "unused elements", Stage.REPEATS, None

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        return any(tensor.unused for tensor in spec.tensors.values()) and not spec.is_random

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.unused import run

        run.check(trial, self.runner, self.name)

    def explain(self, trial: Trial) -> None:
        from opfuzz._checks.unused import run

        run.explain(trial, self.runner)

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._checks.unused import run

        return run.assertion(claim)
