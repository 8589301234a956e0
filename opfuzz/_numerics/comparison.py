"""One result against its truth, element by element."""

import functools
import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from opfuzz._case import is_inexact, widen
from opfuzz._numerics.precision import Precision

# An error this many times its allowance is not worth more than the first probes.
_GROSS = 1000


class Comparison:
    """Probes widen `allowed`, and `wrong` shrinks as they do."""

    def __init__(
        self, got: Tensor, truth: Tensor, precision: Precision, slack: float = 1.0
    ) -> None:
        """`slack` scales the absolute error that the spec declares."""
        self.dtype, self.is_exact = got.dtype, not (is_inexact(got) or is_inexact(truth))
        self.got, self.truth, self.precision = widen(got), widen(truth), precision
        self.unjudged = torch.from_numpy(np.zeros(got.shape, np.bool_))
        self.is_all_finite = self.is_exact
        self.overflowed = False
        # At a kink, the least and the most that are right.
        self.span: tuple[Tensor, Tensor] | None = None
        # The furthest that any probe moved any element.
        self.moved = 0.0
        if self.is_exact:
            self.wrong = got != truth
            self.error = (got.double() - truth.double()).abs().maximum(self.wrong.double())
            self.allowed = self._base = torch.zeros_like(self.error)
            return
        if not is_inexact(got):
            self.dtype, self.got = torch.float32, got.double()
        if not is_inexact(truth):
            self.truth = truth.double()
        relative = 2 * torch.finfo(self.dtype).eps + precision.accuracy.relative
        floor = precision.floor(self.dtype) + precision.accuracy.absolute * slack
        z, y = self.got.numpy(force=True), self.truth.numpy(force=True)
        with np.errstate(all="ignore"):
            error, allowed = np.asarray(np.abs(z - y)), np.asarray(np.abs(y) * relative + floor)
            self.is_all_finite = math.isfinite(error.sum() + allowed.sum())
        self.error = torch.from_numpy(error)
        if not self.is_all_finite:
            allowed[~np.isfinite(allowed)] = floor
            self.error = _distance(self.got, self.truth, torch.finfo(self.dtype).max)
        self.allowed = self._base = torch.from_numpy(allowed)
        self.wrong = _exceeds(self.error, self.allowed)

    @property
    def is_wrong(self) -> bool:
        return bool(np.count_nonzero(self.wrong.numpy()))

    @property
    def unjudged_count(self) -> int:
        return int(np.count_nonzero(self.unjudged.numpy()))

    @functools.cached_property
    def is_nonfinite(self) -> Tensor:
        """Where overflow shows. In float64, it may be the reference's own."""
        shown = ~self.got.isfinite()
        return shown | ~self.truth.isfinite() if self.precision.largest > 1e300 else shown

    @property
    def has_unjudged_nonfinite(self) -> bool:
        return bool(self.unjudged_count and not self.got[self.unjudged].isfinite().all())

    @property
    def excess(self) -> Tensor:
        """Each wrong element's error, as a multiple of what it is allowed."""
        return torch.where(self.wrong, self.error / self.allowed, 0.0)

    def widen_by(self, probed: Tensor, factor: float, nonfinite_excuses: bool) -> None:
        moved = _distance(widen(probed), self.truth, math.inf)
        if not _is_finite(moved):
            if nonfinite_excuses:
                self.excuse(moved.isinf())
            moved.nan_to_num_(0.0, 0.0)
        self.moved = max(self.moved, float(moved.max()))
        if self.is_exact:
            self.excuse((probed != self.truth) & (self.error <= moved))
        else:
            self.allowed = self.allowed.maximum(self._base.add(moved, alpha=factor))
            self.wrong &= _exceeds(self.error, self.allowed)

    def allow(self, error: Tensor) -> None:
        self.allowed = self._base = self._base + error
        self.wrong &= _exceeds(self.error, self.allowed)

    def is_far_from(self, other: Tensor) -> Tensor:
        """Where another value of the truth differs by more than a smooth function would."""
        distance = _distance(widen(other), self.truth, math.inf)
        size = self.truth.abs().nan_to_num_(0.0, 0.0)
        return _exceeds(distance, self.allowed.add(size, alpha=2.0**-20))

    def accept_between(self, others: Sequence[Tensor]) -> None:
        """Makes the error the distance to the span of the truth and all others so far."""
        if self.truth.is_complex():
            truths = torch.stack([self.truth, *others])
            self.excuse(~truths.isfinite().all(0))
            error = _distance(self.got, self.truth, torch.finfo(self.dtype).max)
            outside = (error - (truths - self.truth).abs().amax(0)).clamp(min=0)
        else:
            low, high = self.span or (self.truth, self.truth)
            for other in others:
                low, high = low.minimum(other), high.maximum(other)
            self.span = low, high
            if not _is_finite(high - low):
                self.excuse(~(low.isfinite() & high.isfinite()))
            nearest = self.got.clamp(*self.span)
            outside = _distance(self.got, nearest, torch.finfo(self.dtype).max)
            # The op's result is rounded in proportion to the side that it took.
            outside -= nearest.abs().nan_to_num(0.0, 0.0) * 2 * torch.finfo(self.dtype).eps
        self.error = self.error.minimum(outside.nan_to_num(math.inf, math.inf))
        self.wrong &= _exceeds(self.error, self.allowed)

    def excuse(self, elements: Tensor) -> bool:
        excused = self.wrong & elements
        self.unjudged |= excused
        self.wrong &= ~excused
        return bool(excused.any())

    @property
    def is_chaotic(self) -> bool:
        """Whether rounding alone can change the result beyond recognition."""
        return self.moved > float((self.truth * 1.0).abs().nan_to_num_(0.0, 0.0).max()) / 4

    @property
    def is_hopeless(self) -> bool:
        wrong = self.wrong.numpy()
        error = self.error.numpy()[wrong]
        gross = error[error / _GROSS > self.allowed.numpy()[wrong]]
        return bool(len(gross) and (gross.max() > 2 * self.moved or not self.is_chaotic))


def _distance(got: Tensor, truth: Tensor, largest: float) -> Tensor:
    """An infinity stands for any value past `largest`. NaN is infinitely far from all but NaN."""
    if got.is_complex() or truth.is_complex():
        overflowed = ~got.isfinite() & (~truth.isfinite() | (truth.abs() > largest))
        return (got - truth).abs().nan_to_num(math.inf, math.inf).masked_fill(overflowed, 0.0)
    got, truth = got.double(), truth.double()
    distance = (got - truth).abs_()
    if _is_finite(distance):
        return distance
    z, y = got.numpy(), truth.numpy()
    with np.errstate(all="ignore"):
        short_of_infinity = np.maximum(largest - y * np.sign(z), 0.0)
    far = np.where(np.isinf(z), short_of_infinity, distance.numpy())
    far[np.isnan(far)] = math.inf
    far[(z == y) | (np.isnan(z) & np.isnan(y))] = 0.0
    return torch.from_numpy(far)


# On masks and tests of each element, NumPy is several times as fast as torch.
def _is_finite(sizes: Tensor) -> bool:
    return bool(np.isfinite(sizes.numpy()).all())


def _exceeds(a: Tensor, b: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(a.numpy() > b.numpy()))
