"""Compares one result of the op with the truth, the float64 reference's, element by element."""

import copy
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from opfuzz._core.case import is_float8, is_inexact, widen
from opfuzz._oracle.precision import Precision, own_rounding
from opfuzz._oracle.tape import Tape

# Why an element is left unjudged. docs/rounding.md has an example of each.
Excuse = Literal[
    "overflow",
    "near overflow",
    "underflow",
    "ill-conditioned",
    "near ties",
    "no derivative",
    "as the reference",
    "infinite input",
]
# An error this many times its allowance fails without the later probes.
_FAR_OFF = 1000
# A smaller result may be the remainder of a cancellation, so it sets no scale for errors.
_SMALL = 2.0**-6
# Two errors are the same if they differ by no more than this share.
_SHARED = 1 / 8


class Comparison:
    """Probes raise `allowed`, and each element that then fits is cleared from `wrong`."""

    def __init__(
        self, got: Tensor, truth: Tensor, precision: Precision, slack: float = 1.0
    ) -> None:
        """`slack` scales the absolute error that the spec declares."""
        self.dtype, self.is_exact = got.dtype, not (is_inexact(got) or is_inexact(truth))
        self.got, self.truth, self.precision = widen(got), widen(truth), precision
        self.unjudged = torch.from_numpy(np.zeros(got.shape, np.bool_))
        self.is_all_finite = self.is_exact
        self.excuses: Counter[str] = Counter()
        # The tape that computed the truth, and the truth's position among its results.
        self.origin: tuple[Tape, int] | None = None
        # At a kink, the lowest and highest values that are right.
        self.span: tuple[Tensor, Tensor] | None = None
        # By the cause of a known failure, the elements that it was found to account for.
        self.explained: dict[str, Tensor] = {}
        # Whether a known failure that was seen before covers all that is still wrong.
        self.is_repeat: Callable[[Comparison], bool] | None = None
        if self.is_exact:
            self.wrong = got != truth
            self.error = (got.double() - truth.double()).abs().maximum(self.wrong.double())
            self.allowed = self._base = torch.zeros_like(self.error)
            return
        if not is_inexact(got):
            self.dtype, self.got = torch.float32, got.double()
        if not is_inexact(truth):
            self.truth = truth.double()
        relative = precision.relative(self.dtype)
        floor = precision.floor(self.dtype) + precision.accuracy.absolute * slack
        z, y = self.got.numpy(force=True), self.truth.numpy(force=True)
        with np.errstate(all="ignore"):
            error, allowed = np.asarray(abs(z - y)), np.asarray(abs(y) * relative + floor)
            self.is_all_finite = math.isfinite(error.sum() + allowed.sum())
        self.error = torch.from_numpy(error)
        if not self.is_all_finite:
            allowed[~np.isfinite(allowed)] = floor
            self.error = distance(self.got, self.truth, own_rounding(self.dtype).max)
        self.allowed = self._base = torch.from_numpy(allowed)
        self.wrong = _exceeds(self.error, self.allowed)

    @property
    def is_wrong(self) -> bool:
        return bool(np.count_nonzero(self.wrong.numpy()))

    def repeats_known_failure(self) -> bool:
        return bool(self.is_repeat and self.is_wrong and self.is_repeat(self))

    @property
    def is_float32_result(self) -> bool:
        """Whether the case has half-precision tensors, but this result needs float32's accuracy.

        That holds for a quantiser's codes too, which would otherwise be rounded twice.
        """
        is_code = is_float8(self.dtype) or (self.is_exact and self.precision.quantises)
        is_wide = not self.is_exact and self.dtype.itemsize > 2
        return bool(self.precision.half) and (is_wide or is_code)

    @property
    def has_wrong_number(self) -> bool:
        """Whether a wrong element has a finite error, so that a larger allowance could help."""
        return not self.is_exact and bool((self.error.numpy()[self.wrong.numpy()] < math.inf).any())

    @property
    def is_far_off(self) -> bool:
        wrong = self.wrong.numpy()
        return bool((self.error.numpy()[wrong] / _FAR_OFF > self.allowed.numpy()[wrong]).any())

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
        other.is_repeat = None
        other.wrong, other.unjudged, other.excuses = (
            self.wrong.clone(),
            self.unjudged.clone(),
            Counter(),
        )
        return other

    def allow_move(self, moved: Tensor, factor: float) -> None:
        """Raises the allowance to cover `factor` times a probe's move. Moves do not add up."""
        if not self.is_exact:
            moved = moved if _is_finite(moved) else moved.nan_to_num(0.0, 0.0)
            self.allowed = self.allowed.maximum(
                self._base.add(moved, alpha=factor).clamp_(max=1e308)
            )
            self.wrong &= _exceeds(self.error, self.allowed)

    def large_errors(self) -> Tensor:
        """Where the error is finite, but over a quarter of the largest result."""
        error, truth = self.error.numpy(), np.abs(self.truth.numpy(force=True))
        largest = truth.max(initial=_SMALL, where=np.isfinite(truth))
        return torch.from_numpy(np.asarray((error > largest / 4) & (error < math.inf)))

    @property
    def has_large_errors(self) -> bool:
        return bool(self.error.numpy().max(initial=0) > _SMALL / 4 and self.large_errors().any())

    def reopen_large_errors(self) -> Tensor:
        """Marks the elements with large errors as wrong again. Returns those that had passed."""
        passed = self.large_errors() & ~(self.wrong | self.unjudged) & (not self.is_exact)
        self.wrong |= passed
        return passed

    def accept(self, elements: Tensor) -> None:
        self.wrong &= ~elements

    def accept_near(self, other: Tensor, tolerance: Tensor | float, elements: Tensor) -> None:
        """Passes those of `elements` that are near another valid result, as across a jump."""
        self.accept(elements & self.is_near(other, tolerance))

    def is_near(self, other: Tensor, tolerance: Tensor | float = 0.0) -> Tensor:
        if self.is_exact:
            return self.got == other
        own = own_rounding(self.dtype)
        rounding = (widen(other) * 4.0).abs().nan_to_num_(0.0, 0.0) * own.eps
        return distance(self.got, other, own.max) <= self.allowed + tolerance + rounding

    def allow(self, error: Tensor) -> None:
        """Adds to the allowance, on top of what probes allow."""
        self.allowed = self._base = self._base + error
        self.wrong &= _exceeds(self.error, self.allowed)

    def is_far_from(self, other: Tensor) -> Tensor:
        """Where `other` differs from the truth by more than a smooth function could."""
        size = self.truth.abs().nan_to_num_(0.0, 0.0)
        return _exceeds(distance(other, self.truth), self.allowed.add(size, alpha=2.0**-20))

    def accept_between(self, others: Sequence[Tensor]) -> None:
        """Measures the error from the range that the truth and all `others` so far span."""
        if self.truth.is_complex():
            truths = torch.stack([self.truth, *others])
            self.excuse("no derivative", ~truths.isfinite().all(0))
            error = distance(self.got, self.truth, own_rounding(self.dtype).max)
            outside = (error - (truths - self.truth).abs().amax(0)).clamp(min=0)
        else:
            low, high = self.span or (self.truth, self.truth)
            for other in others:
                low, high = low.minimum(other), high.maximum(other)
            self.span = low, high
            if not _is_finite(high - low):
                self.excuse("no derivative", ~(low.isfinite() & high.isfinite()))
            nearest = self.got.clamp(*self.span)
            outside = distance(self.got, nearest, own_rounding(self.dtype).max)
            # The rounding of the op's result scales with the one-sided value that it took.
            outside -= nearest.abs().nan_to_num(0.0, 0.0) * 2 * own_rounding(self.dtype).eps
        self.error = self.error.minimum(outside.nan_to_num(math.inf, math.inf))
        self.wrong &= _exceeds(self.error, self.allowed)

    def excuse_shared_errors(self, native: Tensor) -> None:
        """Excuses an error that the reference has too, when it runs in the dtype under test."""
        if self.is_exact:
            self.excuse("as the reference", self.got == native)
            return
        own = distance(widen(native), self.truth, own_rounding(self.dtype).max)
        is_shared = self.is_near(widen(native), own.nan_to_num(0.0, 0.0) * _SHARED)
        self.excuse("as the reference", is_shared & _exceeds(own, self.allowed))

    def excuse(self, name: Excuse, elements: Tensor) -> None:
        excused = self.wrong & elements
        if count := int(excused.sum()):
            self.excuses[name] += count
            self.unjudged |= excused
            self.wrong &= ~excused


def distance(got: Tensor, truth: Tensor, largest: float = math.inf) -> Tensor:
    """The absolute difference, where an infinity equals any value past `largest`.

    NaN is infinitely far from everything except NaN.
    """
    if got.is_complex() or truth.is_complex():
        overflowed = ~got.isfinite() & (~truth.isfinite() | (truth.abs() > largest))
        return (got - truth).abs().nan_to_num(math.inf, math.inf).masked_fill(overflowed, 0.0)
    z, y = got.double().numpy(force=True), truth.double().numpy(force=True)
    with np.errstate(all="ignore"):
        apart = np.asarray(abs(z - y))
        if not (is_finite := np.isfinite(apart)).all():
            special = ~is_finite
            z, y = (np.broadcast_to(side, apart.shape)[special] for side in (z, y))
            far = np.where(np.isinf(z), np.maximum(largest - y * np.sign(z), 0.0), math.inf)
            far[np.isnan(far)] = math.inf
            far[(z == y) | (np.isnan(z) & np.isnan(y))] = 0.0
            apart[special] = far
    return torch.from_numpy(apart)


# NumPy does these elementwise tests several times faster than torch.
def _is_finite(sizes: Tensor) -> bool:
    return bool(np.isfinite(sizes.numpy()).all())


def _exceeds(a: Tensor, b: Tensor) -> Tensor:
    return torch.from_numpy(np.asarray(a.numpy() > b.numpy()))
