"""The `determinism` check: the same call gives the same bits."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from opfuzz._checks.common.base import Check, Stage
from opfuzz._core.findings import Finding, Kind

if TYPE_CHECKING:
    from torch import Tensor

    from opfuzz._checks.common.trial import Trial
    from opfuzz._export.claim import Claim


_REPEATS = 8


class DeterminismCheck(Check):
    name, stage = "determinism", Stage.REPEATS

    def run(self, trial: Trial) -> None:
        from opfuzz._core.case import ORDERS

        first, examples, counts = trial.outcome.tensors, dict[str, str](), Counter[str]()
        trial.count(self.name, 0)
        trial.count_property()
        launch = trial.case.launch
        for repeat in range(_REPEATS):
            # A GPU runs a kernel's programs in another order each time.
            order = ORDERS[repeat % len(ORDERS)]
            again = self.runner.run(
                replace(trial.case, launch=replace(launch, order=order))
            ).tensors
            for label, tensor in first.items():
                if example := _difference(label, tensor, again.get(label)):
                    examples.setdefault(label, example)
                    counts[label] += 1
        for label, count in counts.most_common(1):
            message = f"{label} differed in {count} of {_REPEATS} further calls. {examples[label]}"
            # The shrinker prefers a high excess, and so keeps cases that differ often.
            trial.report(Finding("determinism", label, Kind("bits"), message, excess=count))

    def assertion(self, claim: Claim) -> Iterator[str]:
        lines = [*claim.calls.inputs(claim.case), *claim.call()]
        lines.append(f"kept.append(bits({claim.reach(claim.finding.subject)}))")
        yield "kept = []\nfor _ in range(30):\n    " + "\n".join(lines).replace("\n", "\n    ")
        yield "assert all(used == kept[0] for used in kept), 'the same call gave other bits'"


def _difference(label: str, one: Tensor, other: Tensor | None) -> str | None:
    from opfuzz._core.case import as_bytes, first_index, same_bits
    from opfuzz._core.preview import at, number

    if other is None or (one.shape, one.dtype) != (other.shape, other.dtype):
        return "It was missing, or had another shape or dtype."
    if same_bits(one, other):
        return None
    index = first_index((as_bytes(one) != as_bytes(other)).view(*one.shape, -1).any(-1))
    before, after = (number(tensor[index].item(), one.dtype) for tensor in (one, other))
    return f"{at(label, index)} was {before}, and then {after}."
