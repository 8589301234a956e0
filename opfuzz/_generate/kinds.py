"""The kinds that a spec's `values` can name: structure such as sorted rows, or probabilities."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.formats import format_of
from opfuzz._generate import segments, styles
from opfuzz._generate.domain import Bounds
from opfuzz._generate.matrices import (
    are_invertible,
    are_positive_definite,
    impose_invertible,
    impose_positive_definite,
)


@dataclass(frozen=True)
class ValueKind:
    # These three take [rows, columns], or [batch, N, N] for a matrix kind.
    # Turns any values into values of this kind.
    impose: Callable[[Generator, Tensor, Bounds], Tensor]
    contains: Callable[[Tensor, Bounds], bool]
    # Only for structure that nearly every step of shrinking breaks.
    repair: Callable[[Tensor, Bounds], Tensor] | None = None
    needs_floats: bool = False
    is_matrix: bool = False
    # Whether the whole tensor counts as one row.
    is_flat: bool = False
    # Set if `impose` would change the extra values of `also`, which are then put in after it.
    # From a row's length, it gives the range of the kind's own values. Extras may lie outside it.
    own_range: Callable[[int], tuple[float, float]] | None = None
    # Whether extra values replace only masked entries, which are 0, and count as masked.
    extras_are_masked: bool = False


def _draw_mask(rng: Generator, rows: Tensor, bounds: Bounds) -> tuple[Tensor, Tensor]:
    """The entries to mask, and `bounds.unmasked` entries of each row that are kept in any case."""
    size = (rows.shape[0], rows.shape[1])
    masked = torch.from_numpy(styles.mask(rng, size)) & (rng.random() < 0.7)
    priority = torch.from_numpy(rng.random(size)) - masked.double()
    kept = torch.zeros_like(masked).scatter_(1, priority.topk(bounds.unmasked).indices, True)
    return masked & ~kept, kept


def _keeps_enough(kept: Tensor, bounds: Bounds) -> bool:
    return bool((kept.count_nonzero(-1) >= bounds.unmasked).all())


def _impose_logits(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    if not rows.is_floating_point():
        return rows
    masked, kept = _draw_mask(rng, rows, bounds)
    rows = torch.where(kept & ~rows.isfinite(), bounds.clamp(torch.zeros_like(rows)), rows)
    return rows.masked_fill(masked, -math.inf)


def _are_logits(rows: Tensor, bounds: Bounds) -> bool:
    return bounds.contains(rows[rows != -math.inf]) and _keeps_enough(rows.isfinite(), bounds)


def _impose_mask(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    return (~_draw_mask(rng, rows, bounds)[0]).to(rows.dtype)


def _is_mask(rows: Tensor, bounds: Bounds) -> bool:
    return bool(((rows == 0) | (rows == 1)).all()) and _keeps_enough(rows, bounds)


def _impose_weights(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    masked, kept = _draw_mask(rng, rows, bounds)
    most = format_of(rows.dtype).max / 2 / rows.shape[1]
    weights = rows.double().abs().nan_to_num(0.0, 0.0).masked_fill(masked, 0.0).clamp(max=most)
    if rows.is_floating_point() and rng.random() < 0.3:
        weights = _normalised(weights)
    rows = bounds.clamp(weights.to(rows.dtype)).masked_fill(masked, 0)
    # Too many weights may be 0 by chance, or after rounding.
    needed = kept & (rows == 0) & (rows.count_nonzero(-1) < bounds.unmasked)[:, None]
    return torch.where(needed, bounds.clamp(torch.ones_like(rows)), rows)


def _are_weights(rows: Tensor, bounds: Bounds) -> bool:
    is_usable = (rows >= 0).all() and (rows.double().sum(-1) <= format_of(rows.dtype).max).all()
    return bounds.contains(rows[rows != 0]) and bool(is_usable) and _keeps_enough(rows, bounds)


def _impose_popularity(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    """Zipf's law, in order of rank or shuffled, and often as whole counts."""
    ranks = np.tile(np.arange(1.0, rows.shape[1] + 1), (len(rows), 1))
    ranks = (ranks, ranks[:, ::-1], rng.permuted(ranks, axis=1))[rng.integers(3)]
    most = max(format_of(rows.dtype).max / 2 / rows.shape[1], 1.0)
    weights = min(10 ** rng.uniform(0, 7), most, bounds.high) * ranks ** -rng.uniform(0.3, 2)
    if most > 1 and (rng.random() < 0.5 or not rows.is_floating_point()):
        weights = np.ceil(weights)
    return _impose_weights(rng, torch.from_numpy(weights).to(rows.dtype), bounds)


def _normalised(rows: Tensor) -> Tensor:
    wide = rows.double()
    return (wide / wide.sum(-1, keepdim=True)).nan_to_num(0.0).to(rows.dtype)


def _impose_probabilities(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    weights = _impose_weights(rng, rows, bounds)
    rows, info = _normalised(weights), format_of(rows.dtype)
    return torch.where((weights > 0) & (rows == 0), info.subnormal, rows)


def _are_probabilities(rows: Tensor, bounds: Bounds) -> bool:
    info = format_of(rows.dtype)
    # Each entry may have underflowed. In float64, the sum that is taken here rounds too.
    tolerance = info.eps * (1 + rows.shape[1] * (info.tiny + (info.bits == 64)))
    adds_up = ((rows.double().sum(-1) - 1).abs() <= tolerance).all()
    return _are_weights(rows, bounds) and bool(adds_up)


def _impose_cdf(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    weights = _impose_popularity if rng.random() < 0.3 else _impose_weights
    totals = weights(rng, rows, bounds).double().cumsum(-1)
    return (totals / totals[:, -1:]).to(rows.dtype)


def _is_cdf(rows: Tensor, bounds: Bounds) -> bool:
    return _is_sorted(rows, bounds) and bool((rows >= 0).all() and (rows[:, -1] == 1).all())


def _repair_cdf(rows: Tensor, bounds: Bounds) -> Tensor:
    return torch.cat([rows[:, :-1].clamp(0, 1).cummax(-1).values, torch.ones_like(rows[:, :1])], 1)


def _impose_sorted(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    if rng.random() < 0.4:
        # Repeats a few columns, for ties.
        distinct = rng.integers(1, rows.shape[1] // 2 + 2)
        rows = rows[:, torch.from_numpy(rng.integers(distinct, size=rows.shape[1]))]
    return rows.sort(-1).values


def _ascends(values: Tensor) -> bool:
    return bool(((values[..., :-1] <= values[..., 1:]) | values[..., 1:].isnan()).all())


def _is_sorted(rows: Tensor, bounds: Bounds) -> bool:
    return bounds.contains(rows) and _ascends(rows)


def _impose_distinct(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    return _moved_apart(rows, bounds)


def _moved_apart(rows: Tensor, bounds: Bounds) -> Tensor:
    """Keeps the order of the values, and moves those that tie apart."""
    ascending, order = rows.long().sort(dim=-1, stable=True)
    steps = torch.arange(rows.shape[1])
    least = max(bounds.low, -(2**62))
    moved = (ascending.clamp(min=least) - steps).cummax(-1).values
    moved = moved.clamp(max=bounds.high - (rows.shape[1] - 1)) + steps
    return torch.empty_like(moved).scatter_(-1, order, moved).to(rows.dtype)


def _are_distinct(rows: Tensor, bounds: Bounds) -> bool:
    """Padding such as -1 may repeat."""
    ascending = rows.sort(-1).values
    differs = (ascending[:, 1:] != ascending[:, :-1]) | bounds.is_only_extra(ascending[:, 1:])
    return bounds.contains(rows) and bool(differs.all())


def _is_permutation(rows: Tensor, bounds: Bounds) -> bool:
    return _are_distinct(rows, replace(bounds, low=0, high=min(rows.shape[1] - 1, bounds.high)))


def _ranks(rows: Tensor, bounds: Bounds) -> Tensor:
    return rows.argsort(dim=-1, stable=True).argsort(-1).to(rows.dtype)


def _impose_permutation(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    ranks = _ranks(rows, bounds)
    return ranks.flip(-1) if rng.random() < 0.5 else ranks


def _unlimited(length: int) -> tuple[float, float]:
    return -math.inf, math.inf


def _from_zero(length: int) -> tuple[float, float]:
    return 0, math.inf


def _zero_to_one(length: int) -> tuple[float, float]:
    return 0, 1


KINDS = {
    None: ValueKind(lambda rng, rows, bounds: rows, lambda rows, bounds: bounds.contains(rows)),
    "logits": ValueKind(_impose_logits, _are_logits),
    "weights": ValueKind(
        _impose_weights, _are_weights, own_range=_from_zero, extras_are_masked=True
    ),
    "probabilities": ValueKind(
        _impose_probabilities,
        _are_probabilities,
        repair=lambda rows, bounds: _normalised(rows),
        needs_floats=True,
        own_range=_zero_to_one,
        extras_are_masked=True,
    ),
    "popularity": ValueKind(
        _impose_popularity, _are_weights, own_range=_from_zero, extras_are_masked=True
    ),
    "mask": ValueKind(_impose_mask, _is_mask, own_range=_zero_to_one, extras_are_masked=True),
    "sorted": ValueKind(_impose_sorted, _is_sorted),
    "cdf": ValueKind(_impose_cdf, _is_cdf, repair=_repair_cdf, needs_floats=True),
    "distinct": ValueKind(_impose_distinct, _are_distinct, repair=_ranks, own_range=_unlimited),
    "unique": ValueKind(
        _impose_distinct, _are_distinct, repair=_moved_apart, is_flat=True, own_range=_unlimited
    ),
    "offsets": ValueKind(segments.impose_offsets, segments.are_offsets, segments.repair_offsets),
    "counts": ValueKind(segments.impose_counts, segments.are_counts, segments.repair_counts),
    "permutation": ValueKind(
        _impose_permutation, _is_permutation, repair=_ranks, own_range=lambda n: (0, n - 1)
    ),
    "positive_definite": ValueKind(
        impose_positive_definite, are_positive_definite, needs_floats=True, is_matrix=True
    ),
    "invertible": ValueKind(impose_invertible, are_invertible, needs_floats=True, is_matrix=True),
}


def as_rows(values: Tensor) -> Tensor:
    return values.reshape(styles.rows_and_columns(values.shape))


def _batched(values: Tensor, kind: str | None) -> Tensor:
    if KINDS[kind].is_flat:
        return values.reshape(1, -1)
    return values.reshape(-1, *values.shape[-2:]) if KINDS[kind].is_matrix else as_rows(values)


def impose(rng: Generator, values: Tensor, kind: str, bounds: Bounds) -> Tensor:
    return KINDS[kind].impose(rng, _batched(values, kind), bounds).reshape(values.shape)


def is_of_kind(values: Tensor, kind: str | None, bounds: Bounds) -> bool:
    if KINDS[kind].extras_are_masked and bounds.also:
        values = values.masked_fill(_is_only_extra(values, kind, bounds), 0)
    return not values.numel() or KINDS[kind].contains(_batched(values, kind), bounds)


def repair(values: Tensor, kind: str | None, bounds: Bounds) -> Tensor:
    """For a kind that has a `repair`. The extra values stay where they are."""
    repair_rows, is_extra = KINDS[kind].repair, _is_only_extra(values, kind, bounds)
    assert repair_rows
    rows = repair_rows(_batched(values.masked_fill(is_extra, 0), kind), bounds)
    return torch.where(is_extra, values, rows.view(values.shape))


def with_extras(values: Tensor, extras: Tensor, at: Tensor, kind: str, bounds: Bounds) -> Tensor:
    """Puts in `extras` where `at` is true, as far as the values then stay of their kind."""
    at = at & (values == 0) if KINDS[kind].extras_are_masked else at
    mixed = torch.where(at, extras, values)
    if is_of_kind(mixed, kind, bounds):
        return mixed
    return torch.where(at & _is_only_extra(extras, kind, bounds), extras, values)


def _is_only_extra(values: Tensor, kind: str | None, bounds: Bounds) -> Tensor:
    """Marks the extra values that the kind alone would not hold."""
    if not (own_range := KINDS[kind].own_range):
        return torch.zeros_like(values, dtype=torch.bool)
    return bounds.is_only_extra(values, *own_range(values.shape[-1] if values.dim() else 1))


def sorter_of(rng: Generator, values: Tensor) -> Tensor:
    """Indices that sort the last dim, with ties in any order."""
    shuffle = torch.from_numpy(rng.permutation(values.shape[-1]))
    return shuffle[values[..., shuffle].argsort(dim=-1, stable=True)]


def is_sorter(indices: Tensor, values: Tensor) -> bool:
    if indices.shape != values.shape or not values.dim():
        return False
    is_permutation = (indices.sort(-1).values == torch.arange(indices.shape[-1])).all()
    return bool(is_permutation) and _ascends(values.gather(-1, indices.long()))
