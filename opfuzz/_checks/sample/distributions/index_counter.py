"""The events that are counted in draws of indices."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opfuzz._checks.sample.distributions.events import Array, Events, Families, events

# Entries are grouped by -log2 of their probability, up to this.
_MAX_RARITY = 40


class IndexCounter:
    """Its methods take draws in the shape [calls, rows, draws per row]."""

    def __init__(
        self, batch: Sequence[int], rows: Array, low: Array, high: Array, slack: float
    ) -> None:
        """Only `rows` are counted, and `low` and `high` bound the weights in those."""
        self._batch, self.rows, self._slack = batch, rows, slack
        self._low, self._high = low, high
        self.probabilities = probability_bounds(low, high)

    def frequencies(self, draws: Array, first: str = "") -> Families:
        """How often single entries and groups of entries were drawn."""
        rows, (low, high) = self.rows, self.probabilities
        count = low.shape[1]
        draws = draws[:, rows] if len(rows) < draws.shape[1] else draws
        cells = draws + np.arange(len(rows))[:, None] * count if len(rows) > 1 else draws
        early, late = (
            np.bincount(half.ravel(), minlength=low.size).reshape(low.shape)
            for half in np.array_split(cells, 2, axis=0 if len(draws) > 1 else 2)
        )
        per_row, late_per_row = draws.size // len(rows), int(late[0].sum())
        # Each of these holds the hits, and the lower and upper bound of the expected hits.
        cell = early + late, per_row * low, per_row * high
        column = [array.sum(0) for array in cell]
        prefix = [array.cumsum() for array in column]
        rarity = np.minimum(-np.log2(np.maximum(high, 1e-30)), _MAX_RARITY).astype(np.intp).ravel()
        by_rarity = [np.bincount(rarity, array.ravel(), _MAX_RARITY + 1) for array in cell]
        rarer = [array[::-1].cumsum()[::-1] for array in by_rarity]
        # Entries that are too rare in one half are counted in the other, which finds any pattern.
        is_starved = early < (per_row - late_per_row) * low
        late_cell = late, late_per_row * low, late_per_row * high
        starved = [(array * is_starved).sum(keepdims=True) for array in late_cell]

        def family(counts: Sequence[Array], trials: int, subject: Callable[[int], str]) -> Events:
            def describe(index: int) -> str:
                return f"{subject(index)} came{first or ' up'} in {{}} draws"

            return events(counts[0], trials, counts[1], counts[2], self._slack, describe)

        def in_row(index: int) -> str:
            return f"Index {index % count}{row_name(self._batch, rows[index // count])}"

        columns = family(column, draws.size, lambda i: f"Index {i}")
        return {
            f"column{first}": replace(columns, ambiguous=columns.high - columns.low),
            f"cell{first}": family(cell, per_row, in_row),
            f"prefix{first}": family(prefix, draws.size, lambda i: f"Indices up to {i}"),
            f"rarity{first}": family(
                rarer, draws.size, lambda i: f"Entries of probability up to {2.0**-i:.2g}"
            ),
            f"starved{first}": family(
                starved,
                late_per_row * len(rows),
                lambda _: "Entries that were too rare in one half of the draws then",
            ),
        }

    def pairs(self, draws: Array, is_ordered: bool) -> Families:
        """Without replacement, which of two entries comes first depends only on their weights.

        In an unordered set, the heavier one is drawn without the lighter at least that often.
        """
        rows, low, high, per_row = self.rows, self._low, self._high, draws.shape[2]
        # Among a row's heaviest entries, each of the upper half is paired with one of the lower.
        ranked = np.argsort(-high, axis=-1, kind="stable")[:, : 4 * per_row]
        if not (pairs := ranked.shape[1] // 2):
            return {}
        unmasked_pairs = np.minimum((high > 0).sum(-1, keepdims=True) // 2, pairs)
        line, light_ranks = np.arange(len(rows))[:, None], np.arange(pairs) + unmasked_pairs
        heavy, light = ranked[:, :pairs], ranked[line, light_ranks]
        # Unpaired entries share the last rank.
        ranks = np.full(high.shape, 2 * pairs)
        ranks[line, ranked[:, : 2 * pairs]] = np.arange(2 * pairs)
        # By rank, when the entry was drawn, or `per_row` if it was not.
        when = np.full((len(draws), len(rows), 2 * pairs + 1), per_row, np.int32)
        np.put_along_axis(when, ranks[line, draws[:, rows]], np.arange(per_row), 2)
        when = when if is_ordered else when == per_row
        when_heavy, when_light = when[:, :, :pairs], when[:, line, light_ranks]
        least, most = _share_bounds(
            low[line, heavy], high[line, heavy], low[line, light], high[line, light]
        )
        is_tested = (np.arange(pairs) < unmasked_pairs) & (is_ordered | (least > 0.5))
        hits = (when_heavy < when_light).sum(0) * is_tested
        trials = (when_heavy != when_light).sum(0) * is_tested
        counts = hits, trials, trials * least, trials * (most if is_ordered else 1)
        won = "came before" if is_ordered else "was drawn without"
        ending = f"in {{}} draws that had {'either' if is_ordered else 'just one'} of them"

        def in_row(index: int) -> str:
            row, pair = divmod(index, pairs)
            name = row_name(self._batch, rows[row])
            return f"Index {heavy[row, pair]}{name} {won} index {light[row, pair]} {ending}"

        def by_rank(index: int) -> str:
            return f"A row's entry of rank {index + 1} by weight {won} a lighter one {ending}"

        # Two pairs of one row are not independent, so each sum takes one from each row.
        summed = [array.sum(0) for array in counts]
        return {
            "pair": events(*counts, self._slack, in_row),
            "rank": events(summed[0], summed[1], summed[2], summed[3], self._slack, by_rank),
        }


def row_name(batch: Sequence[int], row: int) -> str:
    if math.prod(batch) <= 1:
        return ""
    return f" of row {', '.join(map(str, np.unravel_index(row, batch)))}"


def probability_bounds(low: Array, high: Array) -> tuple[Array, Array]:
    """Turns bounds on each row's weights into bounds on its probabilities."""
    others = (np.maximum(ends.sum(-1, keepdims=True) - ends, 0) for ends in (low, high))
    return _share_bounds(low, high, *others)


def _share_bounds(
    low: Array, high: Array, rest_low: Array, rest_high: Array
) -> tuple[Array, Array]:
    """Bounds on weight / (weight + rest)."""
    least = np.divide(low, low + rest_high, out=np.zeros_like(low), where=low > 0)
    return least, np.divide(high, high + rest_low, out=np.zeros_like(low), where=high > 0)
