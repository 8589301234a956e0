"""Structure along the last dim. Each kind can be imposed on values, and can test for itself."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._generate import styles
from opfuzz._generate.domain import Bounds


@dataclass(frozen=True)
class Kind:
    # Both work on [rows, columns].
    impose: Callable[[Generator, Tensor, Bounds], Tensor]
    contains: Callable[[Tensor, Bounds], bool]


def _some_masked(rng: Generator, rows: Tensor) -> tuple[Tensor, Tensor]:
    """A mask that spares at least one entry of each row, and one such entry for each."""
    size = (rows.shape[0], rows.shape[1])
    masked = torch.from_numpy(styles.mask(rng, size)) & (rng.random() < 0.7)
    priority = torch.from_numpy(rng.random(size)) - masked.double()
    spared = torch.zeros_like(masked).scatter_(1, priority.argmax(1, keepdim=True), True)
    return masked & ~spared, spared


def _impose_logits(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    if not rows.is_floating_point():
        return rows
    masked, spared = _some_masked(rng, rows)
    rows = torch.where(spared & ~rows.isfinite(), bounds.clamp(torch.zeros_like(rows)), rows)
    return rows.masked_fill(masked, -math.inf)


def _are_logits(rows: Tensor, bounds: Bounds) -> bool:
    return bounds.contains(rows[rows != -math.inf]) and bool(rows.isfinite().any(-1).all())


def _largest_sum(dtype: torch.dtype) -> float:
    return torch.finfo(dtype).max if dtype.is_floating_point else torch.iinfo(dtype).max


def _impose_weights(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    masked, spared = _some_masked(rng, rows)
    weights = rows.double().abs().nan_to_num(0.0, 0.0).masked_fill(masked, 0.0)
    weights = weights.clamp(max=_largest_sum(rows.dtype) / 2 / rows.shape[1])
    if rows.is_floating_point() and rng.random() < 0.3:
        weights = (weights / weights.sum(-1, keepdim=True)).nan_to_num(0.0)
    rows = bounds.clamp(weights.to(rows.dtype)).masked_fill(masked, 0)
    starved = spared & (rows == 0).all(-1, keepdim=True)
    return torch.where(starved, bounds.clamp(torch.ones_like(rows)), rows)


def _are_weights(rows: Tensor, bounds: Bounds) -> bool:
    totals = rows.double().sum(-1)
    usable = (totals > 0) & (totals <= _largest_sum(rows.dtype))
    return bounds.contains(rows[rows != 0]) and bool((rows >= 0).all() and usable.all())


def _impose_sorted(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    if rng.random() < 0.4:
        distinct = rng.integers(1, rows.shape[1] // 2 + 2)
        rows = rows[:, torch.from_numpy(rng.integers(distinct, size=rows.shape[1]))]
    return rows.sort(-1).values


def _is_sorted(rows: Tensor, bounds: Bounds) -> bool:
    ascending = (rows[:, :-1] <= rows[:, 1:]) | rows[:, 1:].isnan()
    return bounds.contains(rows) and bool(ascending.all())


KINDS = {
    None: Kind(lambda rng, rows, bounds: rows, lambda rows, bounds: bounds.contains(rows)),
    "logits": Kind(_impose_logits, _are_logits),
    "weights": Kind(_impose_weights, _are_weights),
    "sorted": Kind(_impose_sorted, _is_sorted),
}


def as_rows(values: Tensor) -> Tensor:
    return values.reshape(math.prod(values.shape[:-1]), values.shape[-1] if values.dim() else 1)


def is_member(values: Tensor, kind: str | None, bounds: Bounds) -> bool:
    return not values.numel() or KINDS[kind].contains(as_rows(values), bounds)
