"""The `gradient` check: each input's gradient agrees with the reference's, or with its slope."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.findings import LOST_GRADIENT
from opfuzz._spec.keys import flag, word

if TYPE_CHECKING:
    from torch import Tensor

    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim


@dataclass(frozen=True)
class Total:
    """A weighted sum over the elements of some derivatives."""

    weights: Mapping[str, Tensor]
    got: float
    right: float
    # The float64 inputs at which the derivatives were taken, if not the case's own.
    point: Mapping[str, Tensor] | None = None


class GradientCheck(Check):
    name, stage, is_default = "gradient", Stage.GRADIENTS, True
    keys: ClassVar = {
        "order": word("2 adds second derivatives.", (1, 2)),
        "forward": word("true adds forward mode, and 2 nests it too.", (True, False, 2)),
        "differences": flag("false: no finite differences."),
    }

    def run(self, trial: Trial) -> None:
        from opfuzz._checks.gradient import higher, run

        before, failed = len(trial.reported), self.judging.earlier_failure
        run.check(trial, self.runner, bool(failed and failed.identity == LOST_GRADIENT))
        if not trial.has_wrong(before):
            higher.check(trial, self.runner, self.judging.compile)

    def assertion(self, claim: Claim) -> Iterator[str]:
        from opfuzz._checks.gradient import script

        return script.assertion(claim)
