"""Probes that disturb only the inputs, for a reference whose steps cannot be seen."""

import functools
import itertools
import random
from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._oracle.comparison import Comparison, distance
from opfuzz._oracle.probe import MARGIN, noise_table
from opfuzz._oracle.recorder import Observer, Run

_PROBES = 14
# Noise this much smaller than a rounding crosses only the jump of an exact tie.
_HAIR = 2.0**-16


def settle_on_inputs(comparisons: Sequence[Comparison], run: Run) -> None:
    """A smooth result moves less with half the noise, and one that jumps does not.

    Either side of a jump is right, unless the inputs lie exactly on it.
    """
    precision = comparisons[0].precision
    unit = max(precision.work.unit, 2.0**-50)
    # So near its own last bits, float64 is a staircase.
    loud = max(unit, 2.0**-40)
    for comparison in comparisons:
        comparison.widen(comparison.truth.abs() * unit, MARGIN)
    for index in range(min(_PROBES, precision.probes + 2)):
        if not any(comparison.is_wrong for comparison in comparisons):
            return
        fulls = _beside(comparisons, shaken(run, index, loud))
        halves = _beside(comparisons, shaken(run, index, loud / 2))
        for comparison in fulls.keys() & halves.keys():
            far, near = (distance(own[comparison], comparison.truth) for own in (fulls, halves))
            comparison.widen(far * ((far / 10 < near) & (near < far * 0.9)), MARGIN * unit / loud)
        if unit == loud and any(comparison.is_wrong for comparison in fulls):
            hairs = _beside(comparisons, shaken(run, index, unit * _HAIR))
            for comparison in fulls.keys() & hairs.keys():
                far, near = (distance(own[comparison], comparison.truth) for own in (fulls, hairs))
                comparison.accept_near(fulls[comparison], 0.0, (near < far / 2) & far.isfinite())
    flushed = () if precision.strict else _observed(run, _Flushed(precision.work.tiny))
    for comparison, result in _beside(comparisons, flushed).items():
        if not comparison.is_exact:
            moved = distance(result, comparison.truth).nan_to_num(0.0, 0.0)
            comparison.excuse("underflow", comparison.error <= 2 * moved + comparison.allowed)


def _beside(
    comparisons: Sequence[Comparison], results: Sequence[Tensor]
) -> dict[Comparison, Tensor]:
    return {c: result for c, result in zip(comparisons, results) if result.shape == c.truth.shape}


def shaken(run: Run, index: int, unit: float) -> Sequence[Tensor]:
    return _observed(run, _Shaken(index, unit))


def _observed(run: Run, observer: "_Changed") -> Sequence[Tensor]:
    """Nothing if the change has pushed an input out of the reference's domain."""
    try:
        return run(observer) or ()
    except Exception:
        if observer.is_busy:
            raise
        return ()


class _Changed(Observer):
    # An error meanwhile is ours, and not the reference's.
    is_busy = False

    def input(self, tensor: Tensor, name: str, dtype: torch.dtype) -> Tensor:
        self.is_busy = True
        changed = torch.from_numpy(np.asarray(self.change(tensor.numpy())))
        self.is_busy = False
        return changed

    def change(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        raise NotImplementedError


class _Flushed(_Changed):
    def __init__(self, smallest: float) -> None:
        self._smallest = smallest

    def change(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(np.abs(values) < self._smallest, values * 0, values)


class _Shaken(_Changed):
    def __init__(self, index: int, unit: float) -> None:
        self._starts, self._factors = itertools.cycle(_starts(index)), _factors(unit)
        # In some probes each tensor errs as a whole.
        self._is_coherent = index > 5 and index % 2 == 0

    def change(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        factors = self._factors
        start = int(next(self._starts) * len(factors) / 2)
        if 2 * values.size > len(factors):
            factors = np.resize(factors, len(factors) + values.size)
        own = factors[start : start + values.size].reshape(values.shape)
        return np.asarray(values * (factors[start] if self._is_coherent else own))


@functools.cache
def _starts(index: int) -> list[float]:
    rng = random.Random(index)
    return [rng.random() for _ in range(256)]


@functools.cache
def _factors(unit: float) -> NDArray[np.float64]:
    return np.asarray(1 + unit * noise_table(True).numpy())
