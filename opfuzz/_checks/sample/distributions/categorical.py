"""Indices drawn along the last dim of weights or logits."""

import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.distributions.base import Distribution, evenly_spaced
from opfuzz._checks.sample.distributions.events import Array, Families
from opfuzz._checks.sample.distributions.independence import independence
from opfuzz._checks.sample.distributions.index_counter import (
    IndexCounter,
    probability_bounds,
    row_name,
)
from opfuzz._checks.sample.distributions.weights import Bounds, Weights, summing_error
from opfuzz._core.case import Case, is_index
from opfuzz._core.charts import Bar, Histogram
from opfuzz._core.findings import Kind
from opfuzz._spec.model import Spec

_MASKED, _FILTERED = Kind("masked"), Kind("filtered")
# Frequencies are counted in a sample of the rows that has at most this many entries.
_MAX_ENTRIES = 2**15
_BARS = 48


class Categorical(Distribution):
    chunk_size = 2**21

    def __init__(self, spec: Spec, case: Case, strict: bool) -> None:
        super().__init__(spec, case)
        self._weights, self._strict = Weights(self), strict
        self.batch, self._count = self._weights.batch, self._weights.count
        # By row, the entries that are masked, or surely cut off by top-k or top-p.
        self.forbidden = self._weights.masked
        if self._weights.is_filtered and self.forbidden.numel():
            self.forbidden = self.forbidden | self._all_bounds.cut
        self.forbidden_count = int(self.forbidden.count_nonzero())
        replacement = self.option("replacement")
        # None if the spec does not say.
        self._replaces = None if replacement is None else bool(replacement)
        self._slack = summing_error(self._count) + (0.0 if strict else self._weights.overflow)

    def holds_draws(self, output: Tensor) -> bool:
        return is_index(output)

    def form_error(self, draws: Tensor | None) -> tuple[Kind, str] | None:
        if draws is None:
            return Kind.DTYPE, "The op returned no tensor of integer indices."
        if draws.shape[: len(self.batch)] != self.batch:
            shape, batch = list(draws.shape), list(self.batch)
            return Kind.SHAPE, f"out has shape {shape}, expected draws for each of {batch}."
        return None

    def impossible(self, draws: Tensor) -> Iterator[tuple[Kind, Tensor]]:
        rows = self.by_row(draws)
        least, most = rows.aminmax()
        if least < 0 or most >= self._count:
            yield Kind.RANGE, (rows < 0) | (rows >= self._count)
            return
        if self.forbidden_count:
            if self.forbidden.device != rows.device:
                self.forbidden = self.forbidden.to(rows.device)
            forbidden = self.forbidden.expand(len(rows), -1, -1).gather(2, rows)
            if forbidden.any() and (forbidden := self._unless_exhausted(forbidden, rows)).any():
                masked = self._weights.masked.to(rows.device).expand(len(rows), -1, -1)
                yield _MASKED, forbidden & masked.gather(2, rows)
                yield _FILTERED, forbidden
        if self._replaces is False and self._has_repeats(rows):
            yield Kind.REPEAT, self._unless_exhausted(_repeats(rows), rows)

    def why(self, kind: Kind, index: Sequence[int]) -> str:
        return {
            Kind.RANGE: f"outside 0..{self._count - 1}",
            _MASKED: "which has weight 0" if self._weights.is_given else "which is masked",
            _FILTERED: "which top-k or top-p cuts off",
            Kind.REPEAT: "which its row had drawn already",
        }[kind]

    def count(self, draws: Array) -> Families:
        rows = draws.reshape(len(draws), len(self.forbidden), -1)
        is_independent = rows.shape[2] == 1 or self._replaces
        # Until a repeat shows, draws with replacement cannot be told from draws without.
        if is_independent or (self._replaces is None and self._has_repeats(torch.from_numpy(rows))):
            independent, families = draws, self._counter.frequencies(rows)
        else:
            independent = rows[:, :, 0].reshape(len(draws), *self.batch, 1)
            is_ordered = self._replaces is False and self.is_on("ordered")
            first = rows[:, :, :1]
            families = self._counter.frequencies(first, " first") if is_ordered else {}
            families |= self._counter.pairs(rows, is_ordered)
        return (independence(independent) if self.is_on("independent") else {}) | families

    def histogram(self, draws: Tensor) -> Histogram | None:
        """Of the worst row alone, since in a sum over rows errors could cancel."""
        rows = self.by_row(draws)
        is_outside = (rows < 0) | (rows >= self._count)
        forbidden = self.forbidden.cpu().expand(len(rows), -1, -1)
        is_forbidden = forbidden.gather(2, rows.clamp(0, self._count - 1)) & ~is_outside
        usable = self.unconditional(rows)
        if usable.shape != rows.shape and not self.is_on("ordered"):
            # In an unordered set, no draw follows the weights alone.
            return None
        impossible = (is_forbidden | is_outside).sum((0, 2))
        worst = int(impossible.argmax()) if impossible.any() else self._worst_fitting_row(usable)
        low, high = self.probabilities_of(torch.tensor([worst]))
        probabilities = (low + high)[0] / 2
        hits, bad = self._hits(usable[:, worst]), self._hits(rows[:, worst][is_forbidden[:, worst]])
        step = math.ceil(self._count / _BARS)
        bars = []
        for start in range(0, self._count, step):
            part, last = slice(start, start + step), min(start + step, self._count) - 1
            share = float(probabilities[part].sum() / max(probabilities.sum(), 1e-300))
            label = f"{start}..{last}" if last > start else str(start)
            counts = int(hits[part].sum()), share * usable[:, worst].numel(), int(bad[part].sum())
            bars.append(Bar(label, *counts))
        if outside := int(is_outside[:, worst].sum()):
            bars.append(Bar("outside", outside, 0.0, outside))
        which = "Draws" if usable.shape == rows.shape else "First draws"
        return Histogram(f"{which}{row_name(self.batch, worst)}, by index", tuple(bars))

    def by_row(self, draws: Tensor) -> Tensor:
        """Stacked calls in the shape [calls, rows, draws per row]."""
        return draws.long().reshape(len(draws), len(self.forbidden), -1)

    def unconditional(self, rows: Tensor) -> Tensor:
        """The draws that follow the weights alone. Without replacement, only a row's first."""
        may_repeat = self._replaces is None and self._has_repeats(rows.clamp(0, self._count - 1))
        return rows if self._replaces or may_repeat else rows[:, :, :1]

    def are_independent(self, draws: Tensor) -> bool:
        """Whether the draws of one row are independent of each other, as with replacement."""
        rows = self.by_row(draws)
        return self.unconditional(rows).shape == rows.shape

    def probabilities_of(self, rows: Tensor) -> tuple[Array, Array]:
        """Lower and upper bounds on the probability of each entry of these rows."""
        bounds = self._weights.bounds(rows)
        return probability_bounds(bounds.low.numpy(), bounds.high.numpy())

    def _worst_fitting_row(self, rows: Tensor) -> int:
        """The counted row with the largest chi-squared statistic."""
        counted, (low, high) = self._counter.rows, self._counter.probabilities
        hits = np.stack([self._hits(rows[:, row]) for row in counted])
        expected = hits.sum(-1, keepdims=True) * (low + high) / 2
        return int(counted[((hits - expected) ** 2 / (expected + 1)).sum(-1).argmax()])

    def _hits(self, draws: Tensor) -> Array:
        valid = draws[(draws >= 0) & (draws < self._count)]
        return np.bincount(valid.numpy(), minlength=self._count)

    def _has_repeats(self, rows: Tensor) -> bool:
        # Sorting is faster where a row draws few of its entries.
        if self._count > 16 * rows.shape[2]:
            return rows.shape[2] > 1 and bool((rows.sort(-1).values.diff() == 0).any())
        drawn = rows.new_zeros((*rows.shape[:2], self._count), dtype=torch.bool)
        return bool(drawn.scatter_(2, rows.long(), True).count_nonzero() < rows.numel())

    def _unless_exhausted(self, bad: Tensor, rows: Tensor) -> Tensor:
        """Without replacement, a row that has run out of entries leaves the op no right answer."""
        if self._replaces or rows.shape[2] == 1:
            return bad
        if self._strict or (self._weights.is_given and not self._weights.is_filtered):
            left = (~self.forbidden).sum(-1, keepdim=True)
        else:
            left = (self._all_bounds.low > 0).sum(-1, keepdim=True).clamp(min=1).to(rows.device)
        if self._replaces is False and self.is_on("ordered"):
            exhausted = torch.arange(rows.shape[2], device=rows.device) >= left
        else:
            exhausted = rows.shape[2] > left
            if self._replaces is None:
                exhausted = exhausted & ~_repeats(rows).any(-1, keepdim=True)
        self.unjudged += int((bad & exhausted).count_nonzero())
        return bad & ~exhausted

    @functools.cached_property
    def _all_bounds(self) -> Bounds:
        return self._weights.bounds(slice(None))

    @functools.cached_property
    def _counter(self) -> IndexCounter:
        rows = evenly_spaced(len(self.forbidden), max(_MAX_ENTRIES // self._count, 1))
        if self._weights.is_filtered:
            low, high = self._all_bounds.low[rows], self._all_bounds.high[rows]
        else:
            bounds = self._weights.bounds(rows)
            low, high = bounds.low, bounds.high
        return IndexCounter(self.batch, rows.numpy(), low.numpy(), high.numpy(), self._slack)


def _repeats(rows: Tensor) -> Tensor:
    """Marks each draw that equals an earlier one of its row."""
    ascending, order = rows.sort(dim=-1, stable=True)
    again = torch.zeros_like(rows, dtype=torch.bool)
    return again.scatter_(-1, order[..., 1:], ascending.diff() == 0)
