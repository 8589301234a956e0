"""The `determinism` check: the same call gives the same bits."""

from collections import Counter
from collections.abc import Callable

import torch
from torch import Tensor

from opfuzz._case import Case, as_bytes
from opfuzz._checks.grounds import count_property
from opfuzz._checks.trial import Trial, at, first_index
from opfuzz._execute.call import Outcome
from opfuzz._finding import Finding
from opfuzz._preview import number

_REPEATS = 8


def check(trial: Trial, run: Callable[[Case], Outcome]) -> None:
    first, examples, counts = _results(trial.outcome), dict[str, str](), Counter[str]()
    trial.count("determinism", 0)
    count_property(trial)
    for _ in range(_REPEATS):
        again = _results(run(trial.case))
        for label, tensor in first.items():
            if example := _difference(label, tensor, again.get(label)):
                examples.setdefault(label, example)
                counts[label] += 1
    for label, count in counts.most_common(1):
        message = f"{label} differed in {count} of {_REPEATS} further calls. {examples[label]}"
        # A shrinker keeps to a high excess, and so to cases that differ often.
        trial.report(Finding("determinism", label, "bits", message, excess=count))


def _results(outcome: Outcome) -> dict[str, Tensor]:
    gradients = {f"{name}.grad": gradient for name, gradient in (outcome.gradients or {}).items()}
    return {k: v for k, v in (outcome.outputs | gradients).items() if isinstance(v, Tensor)}


def _difference(label: str, one: Tensor, other: Tensor | None) -> str | None:
    if other is None or (one.shape, one.dtype) != (other.shape, other.dtype):
        return "It was missing, or had another shape or dtype."
    if torch.equal(as_bytes(one), as_bytes(other)):
        return None
    index = first_index((as_bytes(one) != as_bytes(other)).view(*one.shape, -1).any(-1))
    before, after = (number(tensor[index].item(), one.dtype) for tensor in (one, other))
    return f"{at(label, index)} was {before}, and then {after}."
