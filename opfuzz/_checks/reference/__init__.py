"""The `reference` check: shape, dtype and values agree with the reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage
from opfuzz._checks.common.evidence import Compared

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim


class ReferenceCheck(Check):
    name, stage, is_default = "reference", Stage.VALUES, True

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.reference import run

        run.check(trial)

    def assertion(self, claim: Claim) -> Iterator[str]:
        yield from claim.call(has_backward=False)
        if isinstance(claim.evidence, Compared):
            yield from claim.expect_worst(claim.evidence.label, claim.evidence.comparison)
