"""The search's fast path. It can pass a result that the rule would, but not fail or excuse one.

If the reference rounds at all, the rule allows for the rounding of its inputs, of its result, and
of what it saves for the backward. Estimating those needs no tape, which is most of the rule's cost.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._core.case import widen
from opfuzz._oracle.comparison import Comparison
from opfuzz._oracle.perturbation import run_with_noisy_saves
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.probe import MARGIN
from opfuzz._oracle.recorder import Run
from opfuzz._oracle.tape import Tape

_PROBES = 5
# If a probe moves an element this many times too little, it needs the full rule.
_HOPELESS = 100
# The share of the last step's rounding that the rule's probes are sure to allow.
_SURE = 0.75
# Credit rises with each success and falls with each miss. At the minimum the fast path is off,
# because the rule alone is then quicker.
_LEAST_CREDIT, _MOST_CREDIT = -3, 3
_NEVER = 2 * _LEAST_CREDIT


class FastPath:
    """Used only on code paths where the reference was always seen to round and to have no jump.

    An exact reference must get no allowance, and noise on the inputs would cross a jump.
    """

    def __init__(self) -> None:
        self._credit: dict[Hashable, int] = {}
        # The code paths on which the reference was seen to stay in float64.
        self.stays_float64: set[Hashable] = set()

    def settle(
        self,
        key: Hashable,
        comparisons: Sequence[Comparison],
        run: Run,
        full_rule: Callable[[], bool],
    ) -> None:
        """`full_rule` decides the comparisons, and returns whether the fast path is valid here."""
        credit = self._credit.get(key)
        if credit is not None and credit > _LEAST_CREDIT:
            if passes(comparisons, run):
                self._credit[key] = min(credit + 1, _MOST_CREDIT)
                return
            credit -= 1
        self._credit[key] = (credit or 0) if full_rule() else _NEVER


def suits_gradient(tape: Tape, precision: Precision) -> bool:
    """In half precision, the rule must also let every step be stored in that format.

    It does not let a loop's state, nor a float32 input.
    """
    if precision.half and (tape.slices or any(d.itemsize > 2 for _, d in tape.inputs.values())):
        return False
    return tape.rounds and not (tape.has_kinks or tape.has_gaps)


def passes(comparisons: Sequence[Comparison], run: Run) -> bool:
    """Passes as many elements as it can. Returns whether that was all of them."""
    pending = {index: c for index, c in enumerate(comparisons) if c.is_wrong}
    if any(c.is_exact or c.has_large_errors for c in pending.values()):
        return False
    precision = comparisons[0].precision
    unit = precision.work.unit
    half = None if any(c.is_float32_result for c in comparisons) else precision.half
    with np.errstate(all="ignore"):
        remaining = {index: _Remaining(comparison, unit) for index, comparison in pending.items()}
        for probe in range(_PROBES):
            if not any(remaining.values()) or any(
                elements.is_hopeless for elements in remaining.values()
            ):
                break
            results = run_with_noisy_saves(run, probe, precision.work, half)
            for index, elements in remaining.items() if len(results) == len(comparisons) else ():
                elements.drop_explained(results[index])
    for index, elements in remaining.items():
        wrong = pending[index].wrong.numpy()
        wrong.fill(False)
        wrong.put(elements.places, True)
    return not any(remaining.values())


class _Remaining:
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

    def drop_explained(self, probed: Tensor) -> None:
        if len(self) and probed.shape == self._shape:
            moved = np.abs(self._at_places(widen(probed)) - self._truth)
            is_left = ~(np.isfinite(moved) & (moved >= self._needed))
            # One element may barely move by chance, but not most of those that are left.
            self.is_hopeless = (
                2 * np.count_nonzero(moved * _HOPELESS < self._needed) > is_left.sum()
            )
            self._keep(is_left)

    def _at_places(self, tensor: Tensor) -> NDArray[Any]:
        return tensor.numpy(force=True).take(self.places)

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self.places, self._truth = self.places[kept], self._truth[kept]
        self._needed = self._needed[kept]
