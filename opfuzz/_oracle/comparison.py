"""One result against its truth, element by element."""

import copy
import math
from collections import Counter
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from opfuzz._core.case import is_inexact, widen
from opfuzz._core.formats import format_of
from opfuzz._oracle.precision import Precision
from opfuzz._oracle.tape import Tape

# Why an element is left unjudged. docs/rounding.md has an example of each.
Excuse = Literal[
    "overflow", "near overflow", "underflow", "ill-conditioned", "near ties", "no derivative"
]
# An error this many times its allowance is not worth more than the first probes.
_GROSS = 1000
# Results below this may be what is left of a sum that cancels.
_SMALL = 2.0**-6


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
        self.excuses: Counter[str] = Counter()
        # Its tape, and its place among that tape's results.
        self.origin: tuple[Tape, int] | None = None
        # At a kink, the least and the most that are right.
        self.span: tuple[Tensor, Tensor] | None = None
        if self.is_exact:
            self.wrong = got != truth
            self.error = (got.double() - truth.double()).abs().maximum(self.wrong.double())
            self.allowed = self._base = torch.zeros_like(self.error)
            return
        if not is_inexact(got):
            self.dtype, self.got = torch.float32, got.double()
        if not is_inexact(truth):
            self.truth = truth.double()
        relative = 2 * format_of(self.dtype).eps + precision.accuracy.relative
        floor = precision.floor(self.dtype) + precision.accuracy.absolute * slack
        z, y = self.got.numpy(force=True), self.truth.numpy(force=True)
        with np.errstate(all="ignore"):
            error, allowed = np.asarray(np.abs(z - y)), np.asarray(np.abs(y) * relative + floor)
            self.is_all_finite = math.isfinite(error.sum() + allowed.sum())
        self.error = torch.from_numpy(error)
        if not self.is_all_finite:
            allowed[~np.isfinite(allowed)] = floor
            self.error = distance(self.got, self.truth, format_of(self.dtype).max)
        self.allowed = self._base = torch.from_numpy(allowed)
        self.wrong = _exceeds(self.error, self.allowed)

    @property
    def is_wrong(self) -> bool:
        return bool(np.count_nonzero(self.wrong.numpy()))

    @property
    def is_wide(self) -> bool:
        """Whether it is in float32, though the case has half-precision tensors too."""
        return bool(self.precision.half) and not self.is_exact and self.dtype.itemsize > 2

    @property
    def has_wrong_number(self) -> bool:
        """Whether a wider allowance could help."""
        return not self.is_exact and bool((self.error.numpy()[self.wrong.numpy()] < math.inf).any())

    @property
    def is_gross(self) -> bool:
        wrong = self.wrong.numpy()
        return bool((self.error.numpy()[wrong] / _GROSS > self.allowed.numpy()[wrong]).any())

    @property
    def has_overflowed(self) -> bool:
        if not self.excuses:
            return False
        is_named = bool(self.excuses.keys() & {"overflow", "near overflow"})
        return is_named or not self.got[self.unjudged].isfinite().all()

    @property
    def excess(self) -> Tensor:
        """Each wrong element's error, as a multiple of what it is allowed."""
        return torch.where(self.wrong, self.error / self.allowed, 0.0)

    def copy(self) -> "Comparison":
        other = copy.copy(self)
        other.wrong, other.unjudged, other.excuses = (
            self.wrong.clone(),
            self.unjudged.clone(),
            Counter(),
        )
        return other

    def widen(self, moved: Tensor, factor: float) -> None:
        if not self.is_exact:
            moved = moved if _is_finite(moved) else moved.nan_to_num(0.0, 0.0)
            self.allowed = self.allowed.maximum(
                self._base.add(moved, alpha=factor).clamp_(max=1e308)
            )
            self.wrong &= _exceeds(self.error, self.allowed)

    def large_errors(self) -> Tensor:
        """The finite ones that rival the largest result."""
        error = self.error.numpy()
        truth = (
            np.abs(self.truth.numpy(force=True))
            if error.max(initial=0) > _SMALL / 4
            else np.zeros(0)
        )
        largest = truth.max(initial=_SMALL, where=np.isfinite(truth))
        return torch.from_numpy(np.asarray((error > largest / 4) & (error < math.inf)))

    def reopen_large_errors(self) -> Tensor:
        """Counts them as wrong again, and gives those that had passed."""
        passed = self.large_errors() & ~(self.wrong | self.unjudged) & (not self.is_exact)
        self.wrong |= passed
        return passed

    def accept(self, elements: Tensor) -> None:
        self.wrong &= ~elements

    def accept_near(self, other: Tensor, room: Tensor | float, elements: Tensor) -> None:
        """Takes another truth, such as the other side of a jump, for these elements."""
        if self.is_exact:
            self.accept(elements & (self.got == other))
            return
        room = (
            self.allowed
            + room
            + (other * 4.0).abs().nan_to_num(0.0, 0.0) * format_of(self.dtype).eps
        )
        self.accept(elements & (distance(self.got, other, format_of(self.dtype).max) <= room))

    def allow(self, error: Tensor) -> None:
        self.allowed = self._base = self._base + error
        self.wrong &= _exceeds(self.error, self.allowed)

    def is_far_from(self, other: Tensor) -> Tensor:
        """Where another value of the truth differs by more than a smooth function would."""
        size = self.truth.abs().nan_to_num_(0.0, 0.0)
        return _exceeds(distance(other, self.truth), self.allowed.add(size, alpha=2.0**-20))

    def accept_between(self, others: Sequence[Tensor]) -> None:
        """Makes the error the distance to the span of the truth and all others so far."""
        if self.truth.is_complex():
            truths = torch.stack([self.truth, *others])
            self.excuse("no derivative", ~truths.isfinite().all(0))
            error = distance(self.got, self.truth, format_of(self.dtype).max)
            outside = (error - (truths - self.truth).abs().amax(0)).clamp(min=0)
        else:
            low, high = self.span or (self.truth, self.truth)
            for other in others:
                low, high = low.minimum(other), high.maximum(other)
            self.span = low, high
            if not _is_finite(high - low):
                self.excuse("no derivative", ~(low.isfinite() & high.isfinite()))
            nearest = self.got.clamp(*self.span)
            outside = distance(self.got, nearest, format_of(self.dtype).max)
            # The op's result is rounded in proportion to the side that it took.
            outside -= nearest.abs().nan_to_num(0.0, 0.0) * 2 * format_of(self.dtype).eps
        self.error = self.error.minimum(outside.nan_to_num(math.inf, math.inf))
        self.wrong &= _exceeds(self.error, self.allowed)

    def excuse(self, name: Excuse, elements: Tensor) -> None:
        excused = self.wrong & elements
        if count := int(excused.sum()):
            self.excuses[name] += count
            self.unjudged |= excused
            self.wrong &= ~excused


def distance(got: Tensor, truth: Tensor, largest: float = math.inf) -> Tensor:
    """An infinity stands for any value past `largest`. NaN is infinitely far from all but NaN."""
    if got.is_complex() or truth.is_complex():
        overflowed = ~got.isfinite() & (~truth.isfinite() | (truth.abs() > largest))
        return (got - truth).abs().nan_to_num(math.inf, math.inf).masked_fill(overflowed, 0.0)
    got, truth = got.detach().double(), truth.detach().double()
    apart = (got - truth).abs_()
    if _is_finite(apart):
        return apart
    z, y = got.numpy(), truth.numpy()
    with np.errstate(all="ignore"):
        short_of_infinity = np.maximum(largest - y * np.sign(z), 0.0)
    far = np.where(np.isinf(z), short_of_infinity, apart.numpy())
    far[np.isnan(far)] = math.inf
    far[(z == y) | (np.isnan(z) & np.isnan(y))] = 0.0
    return torch.from_numpy(far)


# On masks and tests of each element, NumPy is several times as fast as torch.
def _is_finite(sizes: Tensor) -> bool:
    return bool(np.isfinite(sizes.numpy()).all())


def _exceeds(a: Tensor, b: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(a.numpy() > b.numpy()))
