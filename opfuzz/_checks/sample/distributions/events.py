"""Counts of events, such as "index 3 was drawn", and how surprising those counts are."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opfuzz._core.findings import Kind

Array = NDArray[Any]

# Across cases: how many events of a family are tracked, the z-score that makes one a suspect, and
# the variance that a case's count needs in order to be added.
_TRACKED_EVENTS, _SUSPECT_Z, _MIN_VARIANCE = 256, 3.5, 4.0


@dataclass(frozen=True)
class Events:
    """A family of events, in flat arrays. The trials of each one are independent.

    A correct op gives between `low` and `high` hits on average, however it rounds.
    """

    hits: Array
    trials: Array
    low: Array
    high: Array
    # Given an event's index, a text with {} where its counts belong.
    describe: Callable[[int], str]
    kind: Kind = Kind.FREQUENCY
    # How many hits rounding could add or remove. Set only for a family whose events are the same
    # in every case, so that they can be added up across cases.
    ambiguous: Array | None = None

    def __add__(self, other: "Events") -> "Events":
        counts = ("hits", "trials", "low", "high")
        sums = {key: getattr(self, key) + getattr(other, key) for key in counts}
        return replace(self, ambiguous=None, **sums)

    def only(self, index: int) -> "Events":
        hits, trials, low, high = (
            array[index : index + 1] for array in (self.hits, self.trials, self.low, self.high)
        )
        return Events(hits, trials, low, high, lambda _: self.describe(index), self.kind)

    def most_surprising(self) -> tuple[int, float]:
        """An event and its surprise s: a correct op is this far off with probability < exp(-s)."""
        expected = np.minimum(np.maximum(self.hits, self.low), self.high)
        outside = np.flatnonzero(expected != self.hits)
        if not len(outside):
            return 0, 0.0
        hits, trials, mean = self.hits[outside], self.trials[outside], expected[outside]
        # The Chernoff bound.
        surprise = _divergence(hits, mean) + _divergence(trials - hits, trials - mean)
        return int(outside[surprise.argmax()]), max(float(surprise.max()), 0.0)

    def p_value(self) -> float:
        """The two-sided p-value of the first event."""
        from scipy.stats import binomtest

        hits, trials, low, high = self._first()
        # Where the trials' probabilities differ, the tails past these points are thinner than a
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
        counts = self.describe(0).format(f"{hits:,} of {trials:,}")
        return f"{counts}: {seen}, expected {expected}."

    def _first(self) -> tuple[int, int, float, float]:
        return int(self.hits[0]), int(self.trials[0]), float(self.low[0]), float(self.high[0])


Families = dict[str, Events]


def events(
    hits: Array, trials: Any, low: Any, high: Any, slack: float, describe: Callable[[int], str]
) -> Events:
    """`low` and `high` are expected counts, and `slack` widens each trial's probability."""
    trials = np.broadcast_to(trials, hits.shape)
    low, high = np.maximum(low - slack * trials, 0), np.minimum(high + slack * trials, trials)
    return Events(hits.ravel(), trials.ravel(), low.ravel(), high.ravel(), describe)


def merged(first: Families, second: Families) -> Families:
    return first | {key: first[key] + new if key in first else new for key, new in second.items()}


def _divergence(seen: Array, mean: Array) -> Array:
    return np.asarray(seen * np.log(np.maximum(seen, 1e-300) / np.maximum(mean, 1e-30)))


class BiasTracker:
    """Adds up events across cases, to notice a bias that is too slight for any one of them."""

    def __init__(self) -> None:
        # By family, four rows: the excess over `high`, the shortfall under `low`, the variance,
        # and the number of cases.
        self._sums: dict[str, Array] = {}

    def suspect(self, families: Mapping[str, Events]) -> tuple[str, int, float] | None:
        """Adds a case's counts, and returns an event that looks biased and that it can test well.

        That is its family, its index, and the factor by which the case's draws must grow.
        """
        for key, family in families.items():
            if family.ambiguous is None:
                continue
            arrays = family.hits, family.trials, family.low, family.high, family.ambiguous
            hits, trials, low, high, ambiguous = (array[:_TRACKED_EVENTS] for array in arrays)
            case_variance = high * (1 - high / np.maximum(trials, 1))
            is_usable = (case_variance > _MIN_VARIANCE) & (ambiguous**2 < case_variance / 4)
            sums = self._sums.setdefault(key, np.zeros((4, _TRACKED_EVENTS)))[:, : len(hits)]
            sums += np.array([hits - high, low - hits, case_variance, is_usable]) * is_usable
            over, under, variance, cases = sums
            score = np.maximum(over, under) / np.sqrt(np.maximum(variance, 1))
            # Only a case with at least the average variance is used to confirm.
            score *= is_usable & (case_variance * cases >= variance)
            index = int(score.argmax())
            if score[index] > _SUSPECT_Z:
                factor = float(variance[index] / case_variance[index])
                sums[:, index] = 0
                return key, index, factor
        return None
