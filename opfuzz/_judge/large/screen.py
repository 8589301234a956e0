"""Compares every element with the truth cheaply, to find those that need the whole rule.

An element is cleared if its error is a few roundings of the values in its row. It is never failed
here. One that is not cleared is a suspect.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._core.case import is_inexact, widen
from opfuzz._core.slices import Slice, unravelled
from opfuzz._oracle.comparison import distance
from opfuzz._oracle.precision import Precision, own_rounding
from opfuzz._oracle.probe import MARGIN
from opfuzz._oracle.sums import finite_size

# So many elements at a time stay in the cache.
_CHUNK, _SHORTEST_ROW = 2**15, 16
_FEW_IN_HALF, _FEW = 4, 16
# Fewer than one sum in `_BY_CHANCE` cancels to this share of its usual size.
_FAR_BELOW, _BY_CHANCE = 2.0**-7, 32
# Scores are bfloat16, whose bits sort as the values do.
_ONE, _INFINITY, _EXACT = 0x3F80, 0x7F80, -1


@dataclass(frozen=True)
class Traits:
    """What the reference does, as its tape shows on a miniature."""

    rounds: bool = True
    reduces: bool = True
    jumps: bool = True
    # The most terms that a sum is likely to have.
    terms: int = 1
    is_gradient: bool = False


class Screen:
    """The scores of one result: each element's error, as a multiple of what clears it."""

    def __init__(
        self, got: Tensor, truth: Tensor | None, precision: Precision, traits: Traits
    ) -> None:
        """With no truth, only a NaN or an infinity is suspect."""
        self.got, self.truth, self.traits = got, truth, traits
        self._scores = torch.zeros(got.shape, dtype=torch.bfloat16)
        # The elements that were compared with a finite truth.
        self.informative = 0
        # A gradient may cancel in a whole row, as in the first of causal attention. The size of
        # the other rows then stands in for that of its terms.
        self._usual = 0.0
        if truth is not None and truth.numel() and traits.is_gradient and traits.reduces:
            some = truth.reshape(-1)[:: truth.numel() // _CHUNK | 1]
            self._usual = float(finite_size(some).mean())
        self.score(precision)

    def score(self, precision: Precision, moved: Tensor | None = None) -> None:
        """`moved` is the truth for slightly other inputs, which shows where errors grow."""
        self.informative = 0
        # Each of these is a copy if its tensor is strided, so it is made only once.
        gots, truths, moves = (
            None if tensor is None else _rows(tensor) for tensor in (self.got, self.truth, moved)
        )
        assert gots is not None
        for part in _chunks(self.got.shape):
            got, scores = widen(gots[part]), _rows(self._scores)[part]
            if truths is None:
                scores.masked_fill_(~got.isfinite(), math.inf)
                continue
            truth = widen(truths[part])
            if not (is_inexact(got) and is_inexact(truth)):
                new, finite = torch.where(got != truth, math.inf, 0.0), truth.numel()
            else:
                size = truth.abs()
                is_finite = math.isfinite(size.sum())
                finite = truth.numel() if is_finite else int(size.isfinite().sum())
                size = size if is_finite else size.nan_to_num_(0.0, 0.0)
                move = None if moves is None else distance(moves[part], truth)
                error = distance(got, truth, own_rounding(self.got.dtype).max)
                new = error.div_(self.tolerance(size, precision, move))
            self.informative += finite
            scores.copy_(new if moved is None else new.where(scores >= 0, scores))

    def cleared(self, precision: Precision) -> Tensor:
        """The error that clears each element."""
        assert self.truth is not None
        return self.tolerance(finite_size(_rows(self.truth)), precision).reshape(self.got.shape)

    def tolerance(self, size: Tensor, precision: Precision, move: Tensor | None = None) -> Tensor:
        """For rows with these absolute values."""
        dtype, traits = self.got.dtype, self.traits
        own = own_rounding(dtype)
        few = (
            _FEW_IN_HALF if own.bits <= 16 else _FEW + 2 * math.sqrt(traits.terms) * traits.reduces
        )
        relative = traits.rounds * max(few * own.unit, _FEW_IN_HALF * precision.operands)
        mean = size.mean(-1, keepdim=True).nan_to_num_(0.0, 0.0)
        small = _of_another_scale(size, mean) if traits.reduces else None
        typical = mean if small is None else _mean_within(size, small).where(small, mean)
        typical = typical.masked_fill(mean < self._usual * 2.0**-30, self._usual)
        typical = typical if traits.reduces else typical.clamp_(max=1)
        floor = typical * relative + (precision.floor(dtype) + precision.accuracy.absolute)
        tolerance = torch.add(floor, size, alpha=relative + precision.relative(dtype))
        if move is None or not traits.rounds:
            return tolerance
        move = move.nan_to_num_(0.0, 0.0)
        if not traits.jumps:
            # One element may barely move by chance. But a jump says nothing about its neighbours.
            usual = move.mean(-1, keepdim=True)
            usual = usual if small is None else _mean_within(move, small).where(small, usual)
            move = move + usual * traits.reduces
        return tolerance.add_(move, alpha=MARGIN)

    @property
    def _bits(self) -> NDArray[np.int16]:
        return self._scores.view(torch.int16).numpy()

    @property
    def suspects(self) -> int:
        return int(np.count_nonzero(self._bits > _ONE))

    @property
    def exact(self) -> int:
        return int(np.count_nonzero(self._bits < 0))

    def worst(self) -> tuple[tuple[int, ...], float]:
        if not self.got.numel():
            return (), 0.0
        index = unravelled(int(self._bits.argmax()), self.got.shape)
        return index, self.score_at_index(index)

    def worst_along(self, axis: int, count: int) -> list[int]:
        """The indices of this axis that hold the worst suspects."""
        highest = self._bits.max(tuple(i for i in range(self.got.dim()) if i != axis))
        order = np.argsort(-highest, kind="stable")[:count]
        return [int(index) for index in order if highest[index] > _ONE]

    def score_at(self, part: Slice) -> Tensor:
        return part.take(self._scores)

    def score_at_index(self, index: tuple[int, ...]) -> float:
        return float(self._scores[index])

    def free_truth_if_clear(self) -> None:
        if self.truth is not None and not self.suspects:
            self.truth = self.truth.to("meta")

    def mark_exact(self, part: Slice) -> None:
        part.put(self._scores, torch.full(part.sizes, _EXACT, dtype=torch.bfloat16))

    def demote_nonfinite(self) -> None:
        """They stay suspects, but no longer keep finite errors from their turn."""
        self._bits[self._bits == _INFINITY] = _ONE + 1

    def demote(self, elements: Tensor) -> None:
        """Suspects among these get their turn last."""
        self._bits[(self._bits > _ONE) & elements.numpy()] = _ONE + 1


def _of_another_scale(size: Tensor, mean: Tensor) -> Tensor | None:
    """The values far below their row's mean, where they are too many to have cancelled by chance.

    A mask of -1e9 says nothing about the error of the values beside it.
    """
    sizes, least = size.numpy(), 2 + size.shape[-1] // _BY_CHANCE
    small = (sizes < mean.numpy() * _FAR_BELOW) & (sizes > 0)
    if np.count_nonzero(small) < least:
        return None
    count = small.sum(-1, keepdims=True)
    # Among many rows, a few have that many by chance. But those have no gap above them.
    above = ((sizes < mean.numpy() / 4) & (sizes > 0)).sum(-1, keepdims=True) - count
    is_apart = (count >= least) & (4 * above < count)
    return torch.from_numpy(small & is_apart) if is_apart.any() else None


def _mean_within(values: Tensor, elements: Tensor) -> Tensor:
    return (values * elements).sum(-1, keepdim=True) / elements.sum(-1, keepdim=True)


def _rows(tensor: Tensor) -> Tensor:
    return tensor.reshape(-1, _row_length(tensor.shape))


def _row_length(shape: torch.Size) -> int:
    """The last dim, and more if that is too short to show a typical size, as a filter's is."""
    length = 1
    for size in reversed(shape):
        length *= size if length < _SHORTEST_ROW else 1
    return length


def _chunks(shape: torch.Size) -> Iterator[tuple[slice, slice]]:
    columns = _row_length(shape)
    rows = shape.numel() // max(columns, 1)
    width = columns if columns <= 2 * _CHUNK else -(-columns // (columns // _CHUNK))
    height = max(_CHUNK // max(width, 1), 1)
    for row in range(0, rows, height):
        for column in range(0, columns, width):
            yield slice(row, row + height), slice(column, column + width)
