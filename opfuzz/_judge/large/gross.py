"""Tells whether an error far past what screening clears may fail without probes."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from opfuzz._core.case import Case, Operand, is_inexact, widen
from opfuzz._core.layouts import lay_out
from opfuzz._judge.large.meter import TooLarge, measured
from opfuzz._judge.large.plan import LIMITS, Plan
from opfuzz._judge.large.screen import Screen
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.rule import RoundingRule
from opfuzz._oracle.sums import finite_size
from opfuzz._oracle.tape import Tape


def has_ordinary_inputs(case: Case) -> bool:
    return all(_is_ordinary(o.values) for o in case.tensors.values() if is_inexact(o))


def corner_of(plan: Plan, case: Case) -> Case | None:
    """The case's own floats, in the miniature's shapes. None if the reference cannot take that."""

    def corner(operand: Operand, shape: Sequence[int]) -> Operand:
        return lay_out(operand.values[tuple(map(slice, shape))], "contiguous")

    floats = {n: o.shape for n, o in plan.miniature.tensors.items() if is_inexact(o)}
    inputs = {name: corner(case.tensors[name], shape) for name, shape in floats.items()}
    small = replace(plan.miniature, inputs={**plan.miniature.inputs, **inputs})
    try:
        outputs = measured(plan.reference_of(small), LIMITS.exact).outputs
        upstream = {i: corner(operand, outputs[i].shape) for i, operand in case.upstream.items()}
    except (Exception, TooLarge):
        return None
    return replace(small, upstream=upstream)


def rule_fails(tape: Tape, index: int, screen: Screen, precision: Precision, factor: float) -> bool:
    """Whether it fails every element of a result that is off by so many times what is cleared.

    It does not where the reference itself cancels, as `log(1 + x)` does for a small `x`.
    """
    truth, dtype = tape.results[index].data, screen.got.dtype
    if not (truth.numel() and is_inexact(truth) and is_inexact(screen.got)):
        return False
    error = Screen(truth.to(dtype), truth, precision, screen.traits).cleared(precision) * factor
    comparison = Comparison((truth + error).to(dtype), truth, precision)
    RoundingRule([*[None] * index, comparison], tape).settle()
    return bool(comparison.wrong.all())


def _is_ordinary(values: Tensor) -> bool:
    """Whether they are spread about 0, with a size that no format finds hard."""
    first = widen(values.reshape(-1)[: 2**16])
    if values.is_complex() or len(first) < 2:
        return len(first) < 2 and bool(((finite_size(first) > 2**-10) & (first.abs() < 64)).all())
    low, high = map(float, torch.aminmax(values if values.itemsize > 1 else values.float()))
    return (
        low > -64 and high < 64 and float(first.std()) > max(2**-10, abs(float(first.mean())) / 4)
    )
