"""Finds the results that an infinite input leaves to rounding and to the order of operations.

`inf * (a - b)` is NaN or either infinity, by the last bit of `a - b`, and `inf * a - inf * b` is
NaN. But `logsumexp` of `-inf` is `-inf` however it is computed.
"""

import math
from collections.abc import Collection, Iterator

import numpy as np
import torch
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.reference import Point, Reference

_DRAWS = 4


def excuse_undetermined(
    comparison: Comparison, reference: Reference, index: int, names: Collection[str]
) -> None:
    """Changes the finite values of these inputs, and sees which results then change their class."""
    given = {name: reference.inputs[name] for name in names}
    got, truth = comparison.got, comparison.truth
    if comparison.is_exact or got.is_complex() or truth.is_complex():
        return
    if not any(tensor.isinf().any() for tensor in reference.inputs.values()):
        return
    without = {n: t.nan_to_num(math.nan, 1.0, -1.0) for n, t in given.items()}
    # A NaN that the reference makes of infinities is an accident of its formula.
    varies = truth.isnan() & ~widen(reference.at(without).values()[index]).isnan()
    can_be_finite = truth.isfinite()
    for point in _variations(given):
        moved = reference.at(point)
        tame = {n: t.nan_to_num(1.0, 1.0, -1.0) for n, t in moved.inputs.items() if n in given}
        result, plain = (widen(r.values()[index]) for r in (moved, moved.at(tame)))
        if result.shape == plain.shape == truth.shape:
            # Not where the new values alone, as in 0 / 0, would do it.
            varies |= (_class(result) != _class(truth)) & plain.isfinite()
            can_be_finite |= result.isfinite()
    is_special = ~got.isfinite() | (~truth.isfinite() & can_be_finite)
    comparison.excuse("infinite input", varies & is_special)


def _variations(given: Point) -> Iterator[Point]:
    def with_finite(tensor: Tensor, values: Tensor) -> Tensor:
        return torch.where(tensor.isfinite(), values, tensor)

    yield {name: with_finite(tensor, torch.zeros_like(tensor)) for name, tensor in given.items()}
    yield from ({name: with_finite(tensor, -tensor)} for name, tensor in given.items())
    rng = np.random.default_rng(0)
    for _ in range(_DRAWS):
        yield {n: with_finite(t, torch.tensor(rng.normal(size=t.shape))) for n, t in given.items()}


def _class(values: Tensor) -> Tensor:
    """0 if finite, and another number for NaN and for each infinity."""
    return torch.where(values.isfinite(), 0.0, values).nan_to_num(2.0, 1.0, -1.0)
