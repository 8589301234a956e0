"""Offsets and counts: the lengths of the sequences in a packed batch, or of each expert's share."""

import numpy as np
import torch
from numpy.random import Generator
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._generate.domain import Bounds
from opfuzz._spec.sizes import Segments

Lengths = NDArray[np.int64]

# The usual sizes of a page, a chunk or a tile.
_UNITS = (4, 8, 16, 16, 32, 32, 64, 64, 128, 256)


def impose_counts(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    return _stacked([_drawn(rng, rows.shape[1], bounds) for _ in rows], rows)


def impose_offsets(rng: Generator, rows: Tensor, bounds: Bounds) -> Tensor:
    return offsets_of(impose_counts(rng, rows[:, 1:], bounds))


def are_counts(rows: Tensor, bounds: Bounds) -> bool:
    segments, wide = bounds.segments, rows.long()
    adds_up = segments.total is None or (wide.sum(-1) == segments.total).all()
    return bool(adds_up and ((wide >= segments.low) & (wide <= segments.high)).all())


def are_offsets(rows: Tensor, bounds: Bounds) -> bool:
    return not rows[:, 0].any() and are_counts(rows.long().diff(), bounds)


def repair_counts(rows: Tensor, bounds: Bounds) -> Tensor:
    last_first = np.arange(rows.shape[1])[::-1]
    fitted = [_fitted(row.long().numpy(), bounds.segments, last_first) for row in rows]
    return _stacked(fitted, rows)


def repair_offsets(rows: Tensor, bounds: Bounds) -> Tensor:
    return offsets_of(repair_counts(rows.cummax(-1).values.diff(), bounds))


def offsets_of(counts: Tensor) -> Tensor:
    return torch.nn.functional.pad(counts.cumsum(-1), (1, 0)).to(counts.dtype)


def _stacked(rows: list[Lengths], like: Tensor) -> Tensor:
    return torch.from_numpy(np.stack(rows)).to(like.dtype)


def _drawn(rng: Generator, count: int, bounds: Bounds) -> Lengths:
    """Mixes even or uneven shares with empty segments, single tokens and ends of pages."""
    segments = bounds.segments
    if not count:
        return np.zeros(0, np.int64)
    total = segments.total
    if total is None:
        total = int(count * max(segments.high, 1) ** rng.uniform(0.3, 1))
    # From one segment that takes all, to equal ones.
    shares = rng.dirichlet(np.full(count, rng.choice([0.02, 0.3, 1.0, 1.0, 1e6])))
    lengths = (shares * total).round().astype(np.int64)
    unit = rng.choice([n for n in (*_UNITS, *bounds.units) if n < segments.high] or [1])
    at_edge = np.maximum((lengths / unit).round(), 1) * unit + rng.integers(-1, 2, count)
    is_planted = np.zeros(count, np.bool_)
    for special in (at_edge.astype(np.int64), 0, 1):
        chosen = rng.random(count) < rng.choice([0.0, 0.0, 0.3, 0.7])
        lengths, is_planted = np.where(chosen, special, lengths), is_planted | chosen
    return _fitted(lengths, segments, np.argsort(is_planted + rng.random(count)))


def _fitted(lengths: Lengths, segments: Segments, order: NDArray[np.integer]) -> Lengths:
    """Makes up the total by changing the segments in this order, and as few as possible."""
    lengths = lengths.clip(segments.low, segments.high)
    missing = 0 if segments.total is None else segments.total - int(lengths.sum())
    room = (segments.high - lengths if missing > 0 else lengths - segments.low)[order]
    lengths[order] += np.sign(missing) * (abs(missing) - (room.cumsum() - room)).clip(0, room)
    return lengths
