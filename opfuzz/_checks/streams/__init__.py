"""The op is as right on a side stream, and in a replayed CUDA graph, as in a plain call.

These two make further calls, which the other checks then judge. Their names have a hyphen, so that
no check of a spec's own can have them.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage

if TYPE_CHECKING:
    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim
    from opfuzz._spec.model import Spec


class SideStreamCheck(Check):
    name, stage, is_default = "side-stream", Stage.CONTRACT, True

    @property
    def why_not(self) -> str | None:
        from opfuzz._execute.backends import BACKENDS

        kind = self.runner.device.type
        return None if BACKENDS[kind].has_streams else f"the device {kind} has no streams"

    def run(self, trial: Trial) -> None:
        if self.options.get("requested") and (why := self.why_not):
            trial.coverage.not_run[self.name] = why

    def assertion(self, claim: Claim) -> Iterator[str]:
        return claim.call()


class CudaGraphCheck(Check):
    name, stage = "cuda-graph", Stage.CONTRACT

    @classmethod
    def is_on(cls, spec: Spec) -> bool:
        """A flag can ask for it too, so `is_requested` decides."""
        return True

    @property
    def is_requested(self) -> bool:
        return self.judging.cuda_graph or self.name in self.spec.checks

    @property
    def why_not(self) -> str | None:
        from opfuzz._execute.backends import BACKENDS
        from opfuzz._execute.modules import ModuleCall

        kind = self.runner.device.type
        if not BACKENDS[kind].has_graphs:
            return f"the device {kind} has no CUDA graphs"
        if isinstance(self.spec.op, ModuleCall):
            return "opfuzz copies a module's buffers and dropout masks from the host in each call"
        return None

    def run(self, trial: Trial) -> None:
        if self.is_requested and (why := self.why_not):
            trial.coverage.not_run[self.name] = why

    def assertion(self, claim: Claim) -> Iterator[str]:
        return claim.call(has_backward=False)
