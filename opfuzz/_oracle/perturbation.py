"""Probes that perturb only the inputs, for a reference that has no complete tape."""

import functools
import itertools
import random
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from opfuzz._core.formats import Format
from opfuzz._oracle.comparison import Comparison, distance
from opfuzz._oracle.precision import is_representable
from opfuzz._oracle.probe import MARGIN, noise_table
from opfuzz._oracle.recorder import Observer, Run

_PROBES, _FIRST_PROBES = 14, 4
# Noise of this share of a rounding crosses a jump only if the input lies exactly on it.
_TINY = 2.0**-16


def settle_on_inputs(
    comparisons: Sequence[Comparison], run: Run, meanwhile: Callable[[], None] = lambda: None
) -> None:
    """Raises allowances, and accepts either side of a jump unless the inputs lie exactly on it.

    With half the noise, a smooth result moves less, and one that jumps does not. `meanwhile` is
    called if the first probes were not enough, and may raise allowances too.
    """
    precision = comparisons[0].precision
    unit = max(precision.work.unit, 2.0**-50)
    # Smaller noise would drown in float64's own rounding. The moves are scaled back below.
    amplitude = max(unit, 2.0**-40)
    for comparison in comparisons:
        comparison.allow_move(comparison.truth.abs() * unit, MARGIN)
    for index in range(min(_PROBES, precision.probes + 2)):
        if index == _FIRST_PROBES and any(comparison.is_wrong for comparison in comparisons):
            meanwhile()
            if all(c.repeats_known_failure() for c in comparisons if c.is_wrong):
                return
        if not any(comparison.is_wrong for comparison in comparisons):
            return
        full = _paired(comparisons, run_perturbed(run, index, amplitude))
        half = _paired(comparisons, run_perturbed(run, index, amplitude / 2))
        for comparison in full.keys() & half.keys():
            far = distance(full[comparison], comparison.truth)
            near = distance(half[comparison], comparison.truth)
            is_smooth = (far / 10 < near) & (near < far * 0.9)
            comparison.allow_move(far * is_smooth, MARGIN * unit / amplitude)
        if unit == amplitude and any((c.wrong & c.is_near(full[c])).any() for c in full):
            tiny = _paired(comparisons, run_perturbed(run, index, unit * _TINY))
            for comparison in full.keys() & tiny.keys():
                far = distance(full[comparison], comparison.truth)
                near = distance(tiny[comparison], comparison.truth)
                comparison.accept_near(full[comparison], 0.0, (near < far / 2) & far.isfinite())
    flushed = () if precision.strict else _observed(run, _Flushed(precision.work.tiny))
    for comparison, result in _paired(comparisons, flushed).items():
        if not comparison.is_exact:
            moved = distance(result, comparison.truth).nan_to_num(0.0, 0.0)
            comparison.excuse("underflow", comparison.error <= 2 * moved + comparison.allowed)


def _paired(
    comparisons: Sequence[Comparison], results: Sequence[Tensor]
) -> dict[Comparison, Tensor]:
    return {c: result for c, result in zip(comparisons, results) if result.shape == c.truth.shape}


def run_perturbed(run: Run, index: int, unit: float) -> Sequence[Tensor]:
    return _observed(run, _Noisy(index, unit))


def noisy(unit: float) -> Observer:
    """Gives each input up to so much relative noise."""
    return _Noisy(0, unit)


def run_with_noisy_saves(
    run: Run, index: int, work: Format, half: Format | None
) -> Sequence[Tensor]:
    """Also adds noise to the computed values that the forward saves for the backward.

    Noise on the inputs leaves a saturated softmax at 1, but its gradient cancels on that value.
    With `half` the inputs get no noise, so that a mere view of one is known by fitting that format.
    """
    # Without `half`, such a view has noise already, and so gets only half as much again. The number
    # is that of no probe of the inputs, and is odd so that each element has its own noise.
    noise = _Noisy(2 * (_PROBES + index) + 1, half.unit / 4 if half else work.unit / 2)

    def save(tensor: Tensor) -> Tensor:
        exact = tensor.detach()
        if tensor.grad_fn is None or tensor.dtype != torch.float64:
            return exact
        if abs(values := exact.numpy()).max(initial=0) > work.max:
            # The rule gives no noise to a mask value that is out of range.
            return exact
        noisy = torch.from_numpy(noise.change(values))
        return exact.where(is_representable(half, exact), noisy) if half else noisy

    with torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
        return run_perturbed(run, index, 0.0 if half else work.unit)


def _observed(run: Run, observer: "_Changed") -> Sequence[Tensor]:
    """The results, or none if the change has pushed an input out of the reference's domain."""
    try:
        return run(observer) or ()
    except Exception:
        if observer.is_changing:
            raise
        return ()


class _Changed(Observer):
    # While this is set, an error comes from opfuzz and not from the reference.
    is_changing = False

    def input(self, tensor: Tensor, name: str, dtype: torch.dtype) -> Tensor:
        self.is_changing = True
        changed = torch.from_numpy(np.asarray(self.change(tensor.numpy())))
        self.is_changing = False
        return changed

    def change(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        raise NotImplementedError


class _Flushed(_Changed):
    def __init__(self, smallest: float) -> None:
        self._smallest = smallest

    def change(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.where(np.abs(values) < self._smallest, values * 0, values)


class _Noisy(_Changed):
    def __init__(self, index: int, unit: float) -> None:
        self._starts, self._factors = itertools.cycle(_starts(index)), _factors(unit)
        # In some probes, all elements of a tensor get the same relative error.
        self._is_coherent = index > 5 and index % 2 == 0

    def change(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        factors = self._factors
        start = int(next(self._starts) * len(factors) / 2)
        if 2 * values.size > len(factors):
            factors = np.resize(factors, len(factors) + values.size)
        each = factors[start : start + values.size].reshape(values.shape)
        return np.asarray(values * (factors[start] if self._is_coherent else each))


@functools.cache
def _starts(index: int) -> list[float]:
    rng = random.Random(index)
    return [rng.random() for _ in range(256)]


@functools.cache
def _factors(unit: float) -> NDArray[np.float64]:
    return np.asarray(1 + unit * noise_table(True).numpy())
