"""What a random op should draw on one case."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._checks.sample.distributions.events import Array, Families
from opfuzz._core.case import Case, torch_dtype, widen
from opfuzz._core.charts import Histogram
from opfuzz._core.findings import Kind
from opfuzz._core.formats import format_of
from opfuzz._execute.results import as_tensor, leaves
from opfuzz._spec.model import Spec


class Distribution:
    """The base class allows every draw, which leaves the judging to the spec's invariants."""

    # How many draws are counted at a time, or 0 if none are.
    chunk_size = 0
    # How many entries no call may draw.
    forbidden_count = 0
    # The name under which its unjudged draws are counted.
    excuse = "no entry left to draw"

    def __init__(self, spec: Spec, case: Case) -> None:
        self.options = spec.checks["sample"]
        self.accuracy = spec.accuracy
        self.inputs = case.sizes | {n: widen(o.values.clone()) for n, o in case.tensors.items()}
        dtypes = [torch_dtype(case.dtype), *(o.values.dtype for o in case.tensors.values())]
        formats = [format_of(d) for d in (*dtypes, torch.float32) if d.is_floating_point]
        # The coarsest format, in which the op may round. Even a float64 op may draw in float32.
        self.format = max(formats, key=lambda info: info.eps)
        # Impossible draws that are excused, because the op had no right answer to give.
        self.unjudged = 0

    def option(self, key: str) -> Any:
        return self.options[key].evaluate(self.inputs) if key in self.options else None

    def is_on(self, key: str) -> bool:
        return bool(self.options.get(key) != "false")

    def holds_draws(self, output: Tensor) -> bool:
        return True

    def draws_in(self, result: Any, outputs: dict[str, Any] | None = None) -> Tensor | None:
        """The tensor of draws in one call's result, or in its labelled `outputs` if given."""
        if of := self.options.get("of"):
            result, outputs = of.evaluate(self.inputs | {"out": result}), None
        if type(result) is Tensor and self.holds_draws(result):
            return result
        tensors = map(as_tensor, (outputs or dict(leaves(result))).values())
        return next((t for t in tensors if t is not None and self.holds_draws(t)), None)

    def form_error(self, draws: Tensor | None) -> tuple[Kind, str] | None:
        """The kind of failure and its message, if one call's draws have a wrong shape or dtype."""
        return None

    def impossible(self, draws: Tensor) -> Iterator[tuple[Kind, Tensor]]:
        """Each kind of failure with a mask of its draws. `draws` stacks calls, on any device."""
        return iter(())

    def why(self, kind: Kind, index: Sequence[int]) -> str:
        """What is wrong with an impossible draw, at this index of its call."""
        return ""

    def count(self, draws: Array) -> Families:
        """Counts events in the stacked draws of many calls."""
        return {}

    def histogram(self, draws: Tensor) -> Histogram | None:
        """`draws` stacks calls on the CPU, and may include impossible draws."""
        return None


def evenly_spaced(count: int, limit: int) -> Tensor:
    """At most `limit` indices below `count`, from the first to the last."""
    return torch.linspace(0, count - 1, min(count, limit), dtype=torch.float64).round().long()
