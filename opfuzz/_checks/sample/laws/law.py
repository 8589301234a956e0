"""What the `sample` check needs to know of one case, whatever is drawn."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from opfuzz._checks.sample.laws.events import Array, Families
from opfuzz._core.case import Case, torch_dtype, widen
from opfuzz._core.charts import Histogram
from opfuzz._core.findings import Kind
from opfuzz._core.formats import format_of
from opfuzz._spec.model import Spec


class Law:
    """This one allows every draw, which leaves the judging to the spec's invariants."""

    # How many draws are counted at a time, or 0 if none are.
    chunk = 0
    # The entries that each call must pass over.
    masked = 0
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
        # Draws that would be impossible, had the op been given a choice.
        self.unjudged = 0

    def option(self, key: str) -> Any:
        return self.options[key].evaluate(self.inputs) if key in self.options else None

    def is_on(self, key: str) -> bool:
        return bool(self.options.get(key) != "false")

    def holds_draws(self, output: Tensor) -> bool:
        return True

    def misfit(self, draws: Tensor | None) -> tuple[Kind, str] | None:
        """The kind of failure and its message, if one call's draws have the wrong form."""
        return None

    def impossible(self, draws: Tensor) -> Iterator[tuple[Kind, Tensor]]:
        """Kinds of failure, each with its draws. `draws` holds calls, on any device."""
        return iter(())

    def why(self, kind: str, index: Sequence[int]) -> str:
        """What is wrong with an impossible draw, at this index of its call."""
        return ""

    def count(self, draws: Array) -> Families:
        return {}

    def histogram(self, draws: Tensor) -> Histogram | None:
        """Of calls on the CPU, whose draws may be impossible ones."""
        return None


def spread(count: int, most: int) -> Tensor:
    """At most so many indices below `count`, evenly from the first to the last."""
    return torch.linspace(0, count - 1, min(count, most), dtype=torch.float64).round().long()
