"""The `distribution` check: the op's results are distributed like those of a random reference."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim


class DistributionCheck(Check):
    name, stage, replaces = "distribution", Stage.VALUES, ("reference", "gradient")

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.distribution import run

        run.check(trial, self.runner, self.judging.level)

    def assertion(self, claim: Claim) -> Iterator[str]:
        gap = claim.evidence
        call = "\n    ".join([*claim.calls.inputs(claim.case), f"out = {claim.calls.call()}"])
        values = f"{claim.reach(claim.finding.subject)}.detach().double().flatten().cpu()"
        yield f"below = 0\nfor _ in range({gap.draws}):\n    {call}"
        yield f"    below += float({gap.statistic(values)}) <= {gap.threshold!r}"
        yield f"assert abs(below / {gap.draws} - {gap.expected!r}) < {gap.size / 2!r}, below"
