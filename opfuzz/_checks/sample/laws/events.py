"""Counts of things that draws did, and how surprising those counts are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opfuzz._core.findings import Kind

Array = NDArray[Any]

_POOLED_EVENTS, _POOLED_SCORE, _LEAST_VARIANCE = 256, 3.5, 4.0


@dataclass(frozen=True)
class Events:
    """A family of events, in flat arrays. The trials of each one are independent.

    A correct op gives between `low` and `high` hits on average, wherever its rounding falls.
    """

    hits: Array
    trials: Array
    low: Array
    high: Array
    # Given an event's index, a sentence with {} where its counts belong.
    sentence: Callable[[int], str]
    kind: Kind = Kind.FREQUENCY
    # Where an index stands for the same event in every case, the hits that rounding leaves open.
    blur: Array | None = None

    def __add__(self, other: "Events") -> "Events":
        counts = ("hits", "trials", "low", "high")
        sums = {key: getattr(self, key) + getattr(other, key) for key in counts}
        return replace(self, blur=None, **sums)

    def only(self, index: int) -> "Events":
        hits, trials, low, high = (
            array[index : index + 1] for array in (self.hits, self.trials, self.low, self.high)
        )
        return Events(hits, trials, low, high, lambda _: self.sentence(index), self.kind)

    def strangest(self) -> tuple[int, float]:
        """An event and its surprise s. A correct op strays so far with a chance below exp(-s)."""
        expected = np.minimum(np.maximum(self.hits, self.low), self.high)
        if not len(strays := np.flatnonzero(expected != self.hits)):
            return 0, 0.0
        hits, trials, mean = self.hits[strays], self.trials[strays], expected[strays]
        surprise = _divergence(hits, mean) + _divergence(trials - hits, trials - mean)
        return int(strays[surprise.argmax()]), max(float(surprise.max()), 0.0)

    def chance(self) -> float:
        """The two-sided p-value of the first event."""
        from scipy.stats import binomtest

        hits, trials, low, high = self._first()
        # Where the trials' chances differ, the tails past these points are thinner than a
        # binomial's of the same mean (Hoeffding, 1956).
        if low - 1 < hits < high + 1:
            return 1.0
        mean, side = (high, "greater") if hits > high else (low, "less")
        return 2 * float(binomtest(hits, trials, mean / trials, side).pvalue)

    def message(self) -> str:
        hits, trials, low, high = self._first()
        gap = max(hits - high, low - hits) / max(hits, high)
        digits = min(max(math.ceil(-math.log10(gap)) + 2, 3), 8)
        seen, least, most, middle = (
            f"{100 * count / trials:.{digits}g}%" for count in (hits, low, high, (low + high) / 2)
        )
        bound = f"at most {most}" if hits > high else f"at least {least}"
        expected = middle if high - low < gap * max(hits, high) / 10 else bound
        counts = self.sentence(0).format(f"{hits:,} of {trials:,}")
        return f"{counts}: {seen}, expected {expected}."

    def _first(self) -> tuple[int, int, float, float]:
        return int(self.hits[0]), int(self.trials[0]), float(self.low[0]), float(self.high[0])


Families = dict[str, Events]


def events(
    hits: Array, trials: Any, low: Any, high: Any, slack: float, sentence: Callable[[int], str]
) -> Events:
    """`low` and `high` are expected counts, and `slack` widens each trial's chance."""
    trials = np.broadcast_to(trials, hits.shape)
    low, high = np.maximum(low - slack * trials, 0), np.minimum(high + slack * trials, trials)
    return Events(hits.ravel(), trials.ravel(), low.ravel(), high.ravel(), sentence)


def merged(first: Families, second: Families) -> Families:
    return first | {key: first[key] + new if key in first else new for key, new in second.items()}


def _divergence(seen: Array, mean: Array) -> Array:
    return np.asarray(seen * np.log(np.maximum(seen, 1e-300) / np.maximum(mean, 1e-30)))


class Pool:
    """Adds up common events over cases, to notice a bias that is too slight for any one of them."""

    def __init__(self) -> None:
        # By family: the excess over `high`, the shortfall under `low`, the variance, the cases.
        self._sums: dict[str, Array] = {}

    def suspect(self, families: Mapping[str, Events]) -> tuple[str, int, float] | None:
        """An event that this case can test well, and by what factor its draws must grow."""
        for key, family in families.items():
            if family.blur is None:
                continue
            arrays = family.hits, family.trials, family.low, family.high, family.blur
            hits, trials, low, high, blur = (array[:_POOLED_EVENTS] for array in arrays)
            own = high * (1 - high / np.maximum(trials, 1))
            is_sharp = (own > _LEAST_VARIANCE) & (blur**2 < own / 4)
            sums = self._sums.setdefault(key, np.zeros((4, _POOLED_EVENTS)))[:, : len(hits)]
            sums += np.array([hits - high, low - hits, own, is_sharp]) * is_sharp
            over, under, variance, cases = sums
            score = np.maximum(over, under) / np.sqrt(np.maximum(variance, 1))
            score *= is_sharp & (own * cases >= variance)
            if score[index := int(score.argmax())] > _POOLED_SCORE:
                factor = float(variance[index] / own[index])
                sums[:, index] = 0
                return key, index, factor
        return None
