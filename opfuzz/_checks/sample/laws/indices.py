"""Indices drawn along the last dim of weights or logits."""

import functools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from opfuzz._checks.sample.laws.events import Array, Events, Families, events
from opfuzz._checks.sample.laws.independence import independence
from opfuzz._checks.sample.laws.law import Law, spread
from opfuzz._checks.sample.laws.weights import Bounds, Weights, summing_error
from opfuzz._core.case import Case, is_inexact
from opfuzz._core.charts import Bar, Histogram
from opfuzz._core.findings import Kind
from opfuzz._spec.model import Spec

# Frequencies are counted in as many rows as have so many entries together.
_MOST_ENTRIES = 2**15
_RARITIES, _BARS = 40, 48


class Indices(Law):
    chunk = 2**21

    def __init__(self, spec: Spec, case: Case, strict: bool) -> None:
        super().__init__(spec, case)
        self._weights, self._strict = Weights(self), strict
        self.batch, self._count = self._weights.batch, self._weights.count
        self.barred = self._weights.masked
        if self._weights.is_filtered and self.barred.numel():
            self.barred = self.barred | self._all_bounds.cut
        self.masked = int(self.barred.count_nonzero())
        # None if the spec does not say.
        self._replaces = None if (said := self.option("replacement")) is None else bool(said)
        self._slack = summing_error(self._count) + (0.0 if strict else self._weights.overflow)

    def holds_draws(self, output: Tensor) -> bool:
        return not is_inexact(output) and output.dtype != torch.bool

    def misfit(self, draws: Tensor | None) -> tuple[Kind, str] | None:
        if draws is None:
            return Kind.DTYPE, "The op returned no tensor of integer indices."
        if draws.shape[: len(self.batch)] != self.batch:
            shape, batch = list(draws.shape), list(self.batch)
            return Kind.SHAPE, f"out has shape {shape}, expected draws for each of {batch}."
        return None

    def impossible(self, draws: Tensor) -> Iterator[tuple[Kind, Tensor]]:
        rows = draws.long().view(len(draws), len(self.barred), -1)
        least, most = rows.aminmax()
        if least < 0 or most >= self._count:
            yield Kind.RANGE, (rows < 0) | (rows >= self._count)
            return
        if self.masked:
            if self.barred.device != rows.device:
                self.barred = self.barred.to(rows.device)
            barred = self.barred.expand(len(rows), -1, -1).gather(2, rows)
            if barred.any() and (barred := self._unless_forced(barred, rows)).any():
                masked = self._weights.masked.to(rows.device).expand(len(rows), -1, -1)
                yield Kind("masked"), barred & masked.gather(2, rows)
                yield Kind("filtered"), barred
        if self._replaces is False and self._has_repeats(rows):
            yield Kind.REPEAT, self._unless_forced(_repeats(rows), rows)

    def why(self, kind: str, index: Sequence[int]) -> str:
        return {
            "range": f"outside 0..{self._count - 1}",
            "masked": "which has weight 0" if self._weights.is_given else "which is masked",
            "filtered": "which top-k or top-p cuts off",
            "repeat": "which its row had drawn already",
        }[kind]

    def count(self, draws: Array) -> Families:
        rows = draws.reshape(len(draws), len(self.barred), -1)
        is_single = rows.shape[2] == 1 or self._replaces
        # Until a repeat shows, draws with replacement cannot be told from draws without.
        if is_single or (self._replaces is None and self._has_repeats(torch.from_numpy(rows))):
            free, families = draws, self._frequencies(rows, "")
        else:
            free = rows[:, :, 0].reshape(len(draws), *self.batch, 1)
            is_ordered = self._replaces is False and self.is_on("ordered")
            families = self._frequencies(rows[:, :, :1], " first") if is_ordered else {}
            families |= self._duels(rows, is_ordered)
        return (independence(free) if self.is_on("independent") else {}) | families

    def histogram(self, draws: Tensor) -> Histogram | None:
        """Of the row that strays furthest, as others might make up for it in a sum."""
        rows = draws.long().reshape(len(draws), len(self.barred), -1)
        is_outside = (rows < 0) | (rows >= self._count)
        barred = self.barred.cpu().expand(len(rows), -1, -1)
        is_barred = barred.gather(2, rows.clamp(0, self._count - 1)) & ~is_outside
        fair = self.fair_draws(rows)
        worst = int((is_barred | is_outside).sum((0, 2)).argmax())
        if not (is_barred | is_outside).any():
            counted, (low, high) = self._counted[0], self._chances
            hits = np.stack([self._hits(fair[:, row]) for row in counted])
            expected = hits.sum(-1, keepdims=True) * (low + high) / 2
            worst = int(counted[((hits - expected) ** 2 / (expected + 1)).sum(-1).argmax()])
        chances = sum(self.chances_of(torch.tensor([worst])))[0] / 2  # type: ignore[index]
        hits, bad = self._hits(fair[:, worst]), self._hits(rows[:, worst][is_barred[:, worst]])
        step = math.ceil(self._count / _BARS)
        bars = []
        for start in range(0, self._count, step):
            part, last = slice(start, start + step), min(start + step, self._count) - 1
            share = float(chances[part].sum() / max(chances.sum(), 1e-300))
            label = f"{start}..{last}" if last > start else str(start)
            counts = int(hits[part].sum()), share * fair[:, worst].numel(), int(bad[part].sum())
            bars.append(Bar(label, *counts))
        if outside := int(is_outside[:, worst].sum()):
            bars.append(Bar("outside", outside, 0.0, outside))
        which = "Draws" if fair.shape == rows.shape else "First draws"
        if fair.shape != rows.shape and not self.is_on("ordered"):
            # In a set without order, no draw follows the weights alone.
            return None
        return Histogram(f"{which}{self._row_name(worst)}, by index", tuple(bars))

    def fair_draws(self, rows: Tensor) -> Tensor:
        """Those that follow the weights alone: all of them, or the first without replacement."""
        may_repeat = self._replaces is None and self._has_repeats(rows.clamp(0, self._count - 1))
        return rows if self._replaces or may_repeat else rows[:, :, :1]

    def are_free(self, draws: Tensor) -> bool:
        """Whether the draws of one row are independent of each other, as with replacement."""
        rows = draws.long().reshape(len(draws), len(self.barred), -1)
        return self.fair_draws(rows).shape == rows.shape

    def chances_of(self, rows: Tensor) -> tuple[Array, Array]:
        """The least and the most that each entry's chance can be, in these rows."""
        bounds = self._weights.bounds(rows)
        return _chances(bounds.low.numpy(), bounds.high.numpy())

    def _hits(self, draws: Tensor) -> Array:
        valid = draws[(draws >= 0) & (draws < self._count)]
        return np.bincount(valid.numpy(), minlength=self._count)

    def _has_repeats(self, rows: Tensor) -> bool:
        if self._count > 16 * rows.shape[2]:
            return rows.shape[2] > 1 and bool((rows.sort(-1).values.diff() == 0).any())
        drawn = rows.new_zeros((*rows.shape[:2], self._count), dtype=torch.bool)
        return bool(drawn.scatter_(2, rows.long(), True).count_nonzero() < rows.numel())

    def _unless_forced(self, bad: Tensor, rows: Tensor) -> Tensor:
        """Without replacement, a row that has run out of entries leaves the op no right answer."""
        if self._replaces or rows.shape[2] == 1:
            return bad
        if self._strict or (self._weights.is_given and not self._weights.is_filtered):
            left = (~self.barred).sum(-1, keepdim=True)
        else:
            left = (self._all_bounds.low > 0).sum(-1, keepdim=True).clamp(min=1).to(rows.device)
        if self._replaces is False and self.is_on("ordered"):
            forced = torch.arange(rows.shape[2], device=rows.device) >= left
        else:
            forced = rows.shape[2] > left
            if self._replaces is None:
                forced = forced & ~_repeats(rows).any(-1, keepdim=True)
        self.unjudged += int((bad & forced).count_nonzero())
        return bad & ~forced

    @functools.cached_property
    def _all_bounds(self) -> Bounds:
        return self._weights.bounds(slice(None))

    @functools.cached_property
    def _counted(self) -> tuple[Array, Array, Array]:
        """The rows in which frequencies are counted, and the bounds of their weights."""
        rows = spread(len(self.barred), max(_MOST_ENTRIES // self._count, 1))
        if self._weights.is_filtered:
            low, high = self._all_bounds.low[rows], self._all_bounds.high[rows]
        else:
            bounds = self._weights.bounds(rows)
            low, high = bounds.low, bounds.high
        return rows.numpy(), low.numpy(), high.numpy()

    @functools.cached_property
    def _chances(self) -> tuple[Array, Array]:
        return _chances(*self._counted[1:])

    def _frequencies(self, rows: Array, first: str) -> Families:
        counted, (low, high), count = self._counted[0], self._chances, self._count
        rows = rows[:, counted] if len(counted) < rows.shape[1] else rows
        cells = rows + np.arange(len(counted))[:, None] * count if len(counted) > 1 else rows
        axis = 0 if len(rows) > 1 else 2
        early, late = (
            np.bincount(half.ravel(), minlength=low.size).reshape(low.shape)
            for half in np.array_split(cells, 2, axis)
        )
        hits, each, each_late = early + late, rows.size // len(counted), int(late[0].sum())
        trials, slack, drawn = rows.size, self._slack, f"came{first or ' up'} in {{}} draws"
        cell = hits, each * low, each * high
        column = [array.sum(0) for array in cell]
        rarity = np.minimum(-np.log2(np.maximum(high, 1e-30)), _RARITIES).astype(np.intp).ravel()
        by_rarity = [np.bincount(rarity, array.ravel(), _RARITIES + 1) for array in cell]
        # Chosen by one half of the draws and counted in the other, these pick out any pattern.
        is_rare = early < (each - each_late) * low
        rare = [(a * is_rare).sum(keepdims=True) for a in (late, each_late * low, each_late * high)]

        def in_row(index: int) -> str:
            return f"Index {index % count}{self._row_name(counted[index // count])} {drawn}"

        def family(counts: Sequence[Array], total: int, sentence: Callable[[int], str]) -> Events:
            return events(counts[0], total, counts[1], counts[2], slack, sentence)

        columns = family(column, trials, lambda i: f"Index {i} {drawn}")
        return {
            f"column{first}": replace(columns, blur=columns.high - columns.low),
            f"cell{first}": family(cell, each, in_row),
            f"prefix{first}": family(
                [a.cumsum() for a in column], trials, lambda i: f"Indices up to {i} {drawn}"
            ),
            f"rarity{first}": family(
                [a[::-1].cumsum()[::-1] for a in by_rarity],
                trials,
                lambda i: f"Entries of probability up to {2.0**-i:.2g} {drawn}",
            ),
            f"starved{first}": family(
                rare,
                each_late * len(counted),
                lambda _: f"Some entries are starved. Those that had been too rare then {drawn}",
            ),
        }

    def _duels(self, rows: Array, is_ordered: bool) -> Families:
        """Without replacement, of two entries the first to come is picked by their weights alone.

        In a set without order, the heavier one is alone at least that often.
        """
        (counted, low, high), per_row = self._counted, rows.shape[2]
        ranked = np.argsort(-high, axis=-1, kind="stable")[:, : 4 * per_row]
        if not (duels := ranked.shape[1] // 2):
            return {}
        real = np.minimum((high > 0).sum(-1, keepdims=True) // 2, duels)
        is_real, line = np.arange(duels) < real, np.arange(len(counted))[:, None]
        heavy, light = ranked[:, :duels], ranked[line, np.arange(duels) + real]
        seats = np.full(high.shape, 2 * duels)
        seats[line, ranked[:, : 2 * duels]] = np.arange(2 * duels)
        turns = np.full((len(rows), len(counted), 2 * duels + 1), per_row, np.int32)
        np.put_along_axis(turns, seats[line, rows[:, counted]], np.arange(per_row), 2)
        turns = turns if is_ordered else turns == per_row
        one, other = turns[:, :, :duels], turns[:, line, np.arange(duels) + real]
        least, most = _shares(
            low[line, heavy], high[line, heavy], low[line, light], high[line, light]
        )
        is_real &= is_ordered | (least > 0.5)
        hits, trials = (one < other).sum(0) * is_real, (one != other).sum(0) * is_real
        counts = hits, trials, trials * least, trials * (most if is_ordered else 1)
        won = "came before" if is_ordered else "was drawn without"
        ending = "in {} draws that told them apart"

        def in_row(index: int) -> str:
            row, name = index // duels, self._row_name(counted[index // duels])
            pair = heavy[row, index % duels], light[row, index % duels]
            return f"Index {pair[0]}{name} {won} index {pair[1]} {ending}"

        def by_rank(index: int) -> str:
            return f"A row's entry of rank {index + 1} by weight {won} a later one {ending}"

        # Two duels of one row are not independent, so each sum takes one from each row.
        pooled = [array.sum(0) for array in counts]
        return {
            "duel": events(*counts, self._slack, in_row),
            "rank": events(pooled[0], pooled[1], pooled[2], pooled[3], self._slack, by_rank),
        }

    def _row_name(self, row: int) -> str:
        index = ", ".join(map(str, np.unravel_index(row, self.batch))) if self.batch else ""
        return f" of row {index}" if math.prod(self.batch) > 1 else ""


def _chances(low: Array, high: Array) -> tuple[Array, Array]:
    others = (np.maximum(ends.sum(-1, keepdims=True) - ends, 0) for ends in (low, high))
    return _shares(low, high, *others)


def _shares(low: Array, high: Array, rest_low: Array, rest_high: Array) -> tuple[Array, Array]:
    """The least and the most that an entry's share can be, beside the rest."""
    least = np.divide(low, low + rest_high, out=np.zeros_like(low), where=low > 0)
    return least, np.divide(high, high + rest_low, out=np.zeros_like(low), where=high > 0)


def _repeats(rows: Tensor) -> Tensor:
    ascending, order = rows.sort(dim=-1, stable=True)
    again = torch.zeros_like(rows, dtype=torch.bool)
    return again.scatter_(-1, order[..., 1:], ascending.diff() == 0)
