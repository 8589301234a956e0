"""A cheap way to pass a result that the rule would pass. It never fails one, nor excuses one.

Wherever the reference rounds, the rule allows for the rounding of its result and of its inputs.
Neither needs the reference's steps, whose interception is most of a probe's cost.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.probe import MARGIN
from opfuzz._oracle.recorder import Run
from opfuzz._oracle.shaking import shaken

_PROBES = 5
# An element that a probe moves this much too little needs the steps.
_FAR = 100
# The share of the last step's allowance that the rule's noise is sure to reach.
_SURE = 0.75
# A success earns one, and a failure costs one. Past these limits, the rule alone is quicker.
_LEAST_CREDIT, _MOST_CREDIT = -3, 3
_NEVER = 2 * _LEAST_CREDIT


class Shortcut:
    """Is taken only for a kind of call whose reference the rule has always seen to allow it.

    A reference that is exact gets no allowance, and noise on the inputs of one with jumps would
    carry them across.
    """

    def __init__(self) -> None:
        self._credit: dict[Hashable, int] = {}
        # The kinds of call in which the reference was seen to stay in float64.
        self.stays_wide: set[Hashable] = set()

    def settle(
        self,
        kind: Hashable,
        comparisons: Sequence[Comparison],
        run: Run,
        by_the_rule: Callable[[], bool],
    ) -> None:
        """`by_the_rule` settles the comparisons, and tells whether the shortcut was allowed."""
        credit = self._credit.get(kind)
        if credit is not None and credit > _LEAST_CREDIT:
            if passes(comparisons, run):
                self._credit[kind] = min(credit + 1, _MOST_CREDIT)
                return
            credit -= 1
        self._credit[kind] = (credit or 0) if by_the_rule() else _NEVER


def passes(comparisons: Sequence[Comparison], run: Run) -> bool:
    """Passes what elements it can, and tells whether that was all."""
    pending = {index: c for index, c in enumerate(comparisons) if c.is_wrong}
    if any(c.is_exact or c.large_errors().any() for c in pending.values()):
        return False
    unit = comparisons[0].precision.work.unit
    with np.errstate(all="ignore"):
        doubts = {index: _Doubt(comparison, unit) for index, comparison in pending.items()}
        for probe in range(_PROBES):
            if not any(doubts.values()) or any(doubt.is_hopeless for doubt in doubts.values()):
                break
            results = shaken(run, probe, unit)
            for index, doubt in doubts.items() if len(results) == len(comparisons) else ():
                doubt.lessen(results[index])
    for index, doubt in doubts.items():
        wrong = pending[index].wrong.numpy()
        wrong.fill(False)
        wrong.put(doubt.places, True)
    return not any(doubts.values())


class _Doubt:
    """The elements that are still wrong, and how far a probe must move each to account for it."""

    def __init__(self, comparison: Comparison, unit: float) -> None:
        self._shape = comparison.truth.shape
        self.places = np.flatnonzero(comparison.wrong.numpy())
        self._truth, error, allowed = (
            self._at_places(t) for t in (comparison.truth, comparison.error, comparison.allowed)
        )
        self._needed = (error - allowed) / MARGIN
        self.is_hopeless = not np.isfinite(self._needed + self._truth).all()
        if not self.is_hopeless:
            self._keep(self._needed > np.abs(self._truth) * (unit * _SURE))

    def __len__(self) -> int:
        return len(self.places)

    def lessen(self, probed: Tensor) -> None:
        if len(self) and probed.shape == self._shape:
            moved = np.abs(self._at_places(widen(probed)) - self._truth)
            is_left = ~(np.isfinite(moved) & (moved >= self._needed))
            # One may barely move by chance, but not most of those that are left.
            self.is_hopeless = 2 * np.count_nonzero(moved * _FAR < self._needed) > is_left.sum()
            self._keep(is_left)

    def _at_places(self, tensor: Tensor) -> NDArray[Any]:
        return tensor.numpy(force=True).take(self.places)

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self.places, self._truth = self.places[kept], self._truth[kept]
        self._needed = self._needed[kept]
