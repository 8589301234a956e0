"""Fills one tensor with values of a style, within its bounds."""

import copy
import math

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from opfuzz._core.case import computable
from opfuzz._core.formats import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, format_of
from opfuzz._generate import styles
from opfuzz._generate.domain import Bounds
from opfuzz._generate.kinds import KINDS, as_rows, impose, with_extras
from opfuzz._spec.sizes import Shape

# The largest magnitude in a capped case. A product of two stays far inside float32's range.
_CAP = 1e8
# NumPy converts a small array faster than torch does.
_NUMPY_FLOATS = {torch.float32: np.float32, torch.float64: np.float64}
# Past each of these, a narrower type no longer holds every integer.
_INTEGER_LIMITS = (
    *(int(2 / info.eps) for info in (BFLOAT16, FLOAT16, FLOAT32)),
    int(format_of(torch.int32).max) + 1,
    int(2 / FLOAT64.eps),
)


def fill(
    rng: Generator,
    shape: Shape,
    bounds: Bounds,
    style: str,
    kind: str | None,
    near: Tensor | None,
    is_capped: bool,
) -> Tensor:
    """Float8 values come in float32."""
    size = styles.rows_and_columns(shape)
    if 0 in size:
        return computable(torch.zeros(shape, dtype=bounds.dtype))
    if bounds.dtype.is_complex:
        real = _floats(rng, size, bounds, style, is_capped)
        rows = torch.complex(real, _floats(rng, size, bounds, style, is_capped))
    elif bounds.dtype.is_floating_point:
        rows = _floats(rng, size, bounds, style, is_capped)
    else:
        rows = _integers(rng, size, bounds, style)
    if near is not None and near.numel():
        rows = _near(rng, rows, near, bounds)
    extras = None
    if bounds.also and rng.random() < 0.4:
        also = torch.tensor(bounds.also, dtype=rows.dtype)
        extras = also[rng.choice(rng.integers(len(also), size=2), size)].reshape(size)
        at = torch.from_numpy(styles.mask(rng, size))
        rows = torch.where(at, extras, rows)
    values = rows if size == shape else rows.reshape(shape)
    values = impose(rng, values, kind, bounds) if kind else values
    if kind and extras is not None and KINDS[kind].own_range:
        return with_extras(values, extras.reshape(shape), at.reshape(shape), kind, bounds)
    return values


def _floats(
    rng: Generator, size: styles.Size, bounds: Bounds, style: str, is_capped: bool
) -> Tensor:
    info = format_of(bounds.dtype)
    largest = min(info.max, _CAP) if is_capped else info.max
    low, high = max(bounds.low, -largest), min(bounds.high, largest)
    if low >= high:
        low, high, largest = bounds.low, bounds.high, info.max
    limits = styles.Limits(low, high, largest, info.tiny, info.eps)
    with np.errstate(all="ignore"):
        values = _into_range(styles.STYLES[style](rng, size, limits), bounds, info.max)
    # The dtype holds both bounds exactly, so rounding cannot carry a value past them.
    real = bounds.dtype.to_real()
    if real in _NUMPY_FLOATS:
        return torch.from_numpy(values.astype(_NUMPY_FLOATS[real], copy=False))
    return computable(torch.from_numpy(values).to(real))


def _into_range(values: styles.Array, bounds: Bounds, largest: float) -> styles.Array:
    """Wraps values into the range. Clipping would lose their variety, and redrawing their ties."""
    low, high = bounds.low, bounds.high
    if low <= values.min() and values.max() <= high:
        return values
    values = np.minimum(np.maximum(values, -largest), largest)
    outside = (values < low) | (values > high)
    inward = _remainder(np.abs(values[outside]), high - low) if high > low else 0.0
    wrapped = low + inward if abs(low) <= abs(high) else high - inward
    values[outside] = np.minimum(np.maximum(wrapped, low), high)
    return values


def _remainder(magnitudes: styles.Array, width: float) -> styles.Array:
    """Caps the exponents first, as the time that `fmod` takes grows with them."""
    mantissas, exponents = np.frexp(magnitudes)
    return np.fmod(np.ldexp(mantissas, np.minimum(exponents, math.frexp(width)[1] + 12)), width)


def _integers(rng: Generator, size: styles.Size, bounds: Bounds, style: str) -> Tensor:
    """The nearest thing to each style, for integers and booleans."""
    low, high = bounds.low, bounds.high

    def between(least: int, most: int, shape: styles.Size = size) -> np.ndarray:
        return rng.integers(least, most, shape, endpoint=True)

    centre = min(max(0, low), high)
    is_wide = high - low > 2**27
    if style in ("small_integers", "tiny", "subnormal") or (style == "ordinary" and is_wide):
        values = between(max(low, centre - 8), min(high, centre + 8))
    elif style in ("constant", "ties"):
        values = rng.choice(between(low, high, (1, 1 if style == "constant" else 3))[0], size)
    elif style in ("edges", "thresholds"):
        limits = [sign * (n + d) for n in _INTEGER_LIMITS for d in (-1, 1) for sign in (1, -1)]
        special = [v for v in (low, low + 1, high - 1, high, centre, *limits) if low <= v <= high]
        values = rng.choice(np.array(special, dtype=np.int64), size)
    elif style in ("scaled", "log_uniform"):
        bits = max(high - low, 1).bit_length()
        values = np.clip(between(low, high) >> between(0, bits), low, high)
    elif style in ("zeros", "spikes"):
        planted = centre if style == "zeros" else high
        values = np.where(styles.mask(rng, size), planted, between(low, high))
    elif style in ("offset", "mixed_rows") and not is_wide:
        values = _runs(rng, size, low, high, is_pure=style == "offset")
    else:
        values = np.sort(between(low, high)) if style == "ramp" else between(low, high)
    return torch.from_numpy(values).to(bounds.dtype)


def _runs(rng: Generator, size: styles.Size, low: int, high: int, is_pure: bool) -> np.ndarray:
    """Consecutive indices, for which kernels have fast paths. Unless pure, two have swapped."""
    count = high - low + 1
    starts = rng.integers(max(count - size[1], 0), size=(size[0], 1), endpoint=True)
    values = low + (starts + np.arange(size[1])) % count
    if not is_pure:
        pair = rng.integers(size[1], size=2)
        values[:, pair] = values[:, pair[::-1]]
    return np.asarray(values)


def _near(rng: Generator, rows: Tensor, other: Tensor, bounds: Bounds) -> Tensor:
    if not rows.is_complex():
        return _near_real(rng, rows, other.real, bounds)
    # Both parts get the same random draws, so that they come from the same entry.
    same_rng, other = copy.deepcopy(rng), other.to(rows.dtype)
    real = _near_real(rng, rows.real, other.real, bounds)
    return torch.complex(real, _near_real(same_rng, rows.imag, other.imag, bounds))


def _near_real(rng: Generator, rows: Tensor, other: Tensor, bounds: Bounds) -> Tensor:
    """Entries of `other`, their neighbours, points between them, and points outside them."""
    size = (rows.shape[0], rows.shape[1])
    source = as_rows(other).to(rows.dtype)
    if len(source) != len(rows):
        source = source.reshape(1, -1).expand(len(rows), -1)
    columns = torch.from_numpy(rng.integers(source.shape[1], size=size))
    entry = source.gather(1, columns)
    following = source.gather(1, (columns + 1).clamp(max=source.shape[1] - 1))
    least, most = source.amin(1, keepdim=True), source.amax(1, keepdim=True)
    if rows.is_floating_point():
        infinity = torch.tensor(math.inf, dtype=rows.dtype)
        moved = [entry.nextafter(infinity), entry.nextafter(-infinity), entry / 2 + following / 2]
        moved += [least - least.abs() - 1, most + most.abs() + 1]
        moved += [torch.where(entry == 0, -entry, entry)]
    else:
        entry, following = entry.long(), following.long()
        moved = [entry + 1, entry - 1, entry // 2 + following // 2]
        moved += [least.long() - 1, most.long() + 1]
    # An exact entry is three times as likely as each other option.
    options = torch.stack(
        torch.broadcast_tensors(entry, entry, entry, *moved, rows.to(entry.dtype))
    )
    chosen = options.gather(0, torch.from_numpy(rng.integers(len(options), size=(1, *size))))[0]
    inside = (chosen >= bounds.low) & (chosen <= bounds.high)
    return torch.where(inside, chosen.to(rows.dtype), rows)
