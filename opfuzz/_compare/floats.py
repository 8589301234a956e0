"""Finds the values of a floating input on which the reference is defined."""

import math
from typing import Any

import torch

from opfuzz._compare import structures
from opfuzz._compare.problem import Example, Sizes
from opfuzz._compare.structures import Structure, structure_of
from opfuzz._compare.trials import Trials, Tried, drawn_from, filled

_RANGES = (
    *((-math.inf, math.inf), (0, math.inf), (-1, math.inf), (-math.inf, 0)),
    *((-1, 1), (0, 1), (1, math.inf)),
)
_MAGNITUDES = torch.tensor([0.02, 0.3, 0.9, 1.5, 6.0], dtype=torch.float64)
# Rare results cannot be compared by distribution, so a random op gets ordinary values.
_RANDOM_REACH = 4
# With so many elements and none positive, the sign is meant, as for the logarithm of a decay.
_LEAST_NEGATIVE = 8
_SEARCHES = {"searchsorted", "bucketize"}
_INVERSIONS = {"linalg_inv_ex", "_linalg_solve_ex"}


def float_keys(trials: Trials, example: Example, sizes: Sizes, tried: Tried) -> dict[str, Any]:
    """The keys of its entry in the spec. `tried` is an accepted trial at these sizes."""
    if structure := _structure(trials, example, sizes, tried):
        keys = {"values": structure.values.format(x=example.name)}
        return keys | ({"range": structure.range} if structure.range else {})
    if example.dtype.is_complex:
        return {}
    low, high = _range(trials, example, sizes)
    if tried.is_random:
        return {"range": f"{max(low, -_RANDOM_REACH):g}..{min(high, _RANDOM_REACH):g}"}
    keys = {} if (low, high) == _RANGES[0] else {"range": f"{low:g}..{high:g}"}
    extras = [math.nan, *(end for end in (high, low) if math.isinf(end))]
    if example.dtype.itemsize > 1:
        extras = [x for x in extras if trials.run(sizes, {example.name: filled(x)})]
        return keys | ({"also": list(map(str, extras))} if extras else {})
    return keys


def _structure(trials: Trials, example: Example, sizes: Sizes, tried: Tried) -> Structure | None:
    structure, sample, shape = structure_of(example), example.sample, example.shape_at(sizes)
    if structure is structures.PROBABILITIES:
        one_hot = torch.eye(1, shape[-1])[0]
        sparse = trials.accepts(sizes, {example.name: lambda shape, _: one_hot.expand(shape)})
        is_finite = sparse and all(out.isfinite().all() for out in sparse.outputs)
        return structure if is_finite else structures.POSITIVE_PROBABILITIES
    if structure or sample is None or not sample.dim() or sample.is_complex():
        return structure
    # Examples are often sorted by accident, as with `arange`, so the reference must need it too.
    if tried.operators & _SEARCHES and (sample.diff() >= 0).all():
        return structures.SORTED
    if tried.operators & _INVERSIONS and len(shape) > 1 and shape[-1] == shape[-2]:
        return None if trials.accepts(sizes, {example.name: filled(0.0)}) else structures.INVERTIBLE
    return None


def _range(trials: Trials, example: Example, sizes: Sizes) -> tuple[float, float]:
    """The widest usual range that holds the example, and in which the reference gives no NaN."""
    sample = torch.tensor([0.1, 0.9]) if example.sample is None else example.sample
    finite = sample[sample.isfinite()] if sample.isfinite().any() else torch.zeros(1)
    least, most = float(finite.min()), float(finite.max())
    is_negative = least < most <= 0 and finite.numel() >= _LEAST_NEGATIVE
    values = torch.cat([_MAGNITUDES, -_MAGNITUDES])
    for low, high in _RANGES:
        if not low <= least <= most <= high or (is_negative and high > 0):
            continue
        pool = values[(low <= values) & (values <= high)]
        # Also one sign at a time, since a sum of mixed values may hide the wrong ones.
        pools = (own for own in (pool, pool[pool < 0], pool[pool > 1]) if len(own))
        if all(trials.accepts(sizes, {example.name: drawn_from(own)}) for own in pools):
            return low, high
    return least, most
