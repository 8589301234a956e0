"""Looks for a pattern in how a result is wrong. A single case may show one by chance."""

import math
from collections.abc import Iterator

import torch

from opfuzz._oracle.comparison import Comparison


def patterns(comparison: Comparison) -> tuple[str, ...]:
    if comparison.got.is_complex() or comparison.truth.is_complex():
        if ((comparison.got.conj() - comparison.truth).abs() <= comparison.allowed).all():
            return ("The right values, conjugated.",)
        return (*_factor(comparison), *_region(comparison))
    return (*_factor(comparison), *_permutation(comparison), *_region(comparison))


def off_by(factor: float, digits: int = 7) -> str:
    # A mean in place of a sum gives such a factor.
    is_fraction = 1e-6 < abs(factor) < 0.4 and abs(round(1 / factor) * factor - 1) < 10.0**-digits
    text = f"1/{round(1 / factor)}" if is_fraction else f"{factor:.{digits}g}"
    return f"Off by a constant factor of {text}."


def _factor(comparison: Comparison) -> Iterator[str]:
    judged = comparison.truth.isfinite() & ~comparison.unjudged
    got, truth = (t[judged] * 1.0 for t in (comparison.got, comparison.truth))
    if comparison.is_exact or not truth.any():
        return
    if not comparison.got.any():
        yield "It is all zeros."
        return
    if comparison.wrong[~judged].any():
        # No factor turns an infinity or a NaN into a number.
        return
    ratio = float(((got * truth.conj()).sum() / truth.abs().square().sum()).real)
    if not math.isfinite(ratio):
        return
    underflow = comparison.precision.floor(comparison.dtype)
    candidates = [float(f"{ratio:.{digits}g}") for digits in range(1, 8)]
    for factor in [1 / round(1 / ratio), *candidates] if 1e-6 < abs(ratio) < 0.4 else candidates:
        tolerance = comparison.allowed[judged] * abs(factor) + underflow
        if factor not in (0, 1) and ((got - factor * truth).abs() <= tolerance).all():
            yield off_by(factor)
            return


def _permutation(comparison: Comparison) -> Iterator[str]:
    truth, order = comparison.truth.reshape(-1).double().sort()
    got = comparison.got.reshape(-1).double().sort().values
    tolerance = comparison.allowed.reshape(-1)[order]
    error = (got - truth).abs().masked_fill(got == truth, 0.0)
    # Sorting shrinks any noise, so the errors must have been far larger before it.
    if (
        error <= tolerance + tolerance.median()
    ).all() and comparison.error.max() > 16 * error.max():
        yield "The right values, in the wrong places."


def _region(comparison: Comparison) -> Iterator[str]:
    wrong = comparison.wrong
    for dim, size in enumerate(wrong.shape):
        hit = wrong.movedim(dim, 0).reshape(size, -1).any(1)
        first = int(torch.argmax(hit.int()))
        if first and hit[first:].float().mean() > 0.5:
            names = {wrong.dim() - 1: f"column {first}", wrong.dim() - 2: f"row {first}"}
            place = (
                f"index {first}"
                if wrong.dim() == 1
                else names.get(dim, f"index {first} of dim {dim}")
            )
            yield f"Wrong only from {place} on."
