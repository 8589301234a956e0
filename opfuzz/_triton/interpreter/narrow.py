"""The floats that NumPy lacks, which the interpreter holds as their bits."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

# By Triton's name: the bits in all, those of the mantissa, and the exponent's bias.
_FORMATS = {
    "bf16": (16, 7, 127),
    "fp8e4nv": (8, 3, 7),
    "fp8e5": (8, 2, 15),
    "fp8e4b8": (8, 3, 8),
    "fp8e5b16": (8, 2, 16),
    "fp8e4b15": (8, 3, 15),
}
NAMES = frozenset(_FORMATS)
# These have no -0, and its bits mean NaN.
_FNUZ = ("fp8e4b8", "fp8e5b16")


def decode(bits: Array, name: str) -> Array:
    """In float32, which holds each of them exactly."""
    if name == "bf16":
        return (bits.astype(np.uint32) << 16).view(np.float32)
    return _values(name)[bits]


def encode(values: Array, name: str, towards_zero: bool = False) -> Array:
    """Rounds to nearest even. Float8 saturates, as the conversions of a GPU do."""
    width = _FORMATS[name][0]
    if name == "bf16" and values.dtype == np.float32 and not towards_zero:
        bits = values.view(np.uint32)
        rounded = (bits + (0x7FFF + ((bits >> 16) & 1))) >> 16
        return np.where(np.isnan(values), 0x7FFF, rounded).astype(np.uint16)
    sizes, steps, sign = np.abs(values.astype(np.float64)), _steps(name), 1 << (width - 1)
    if towards_zero:
        codes = np.searchsorted(steps, sizes, "right") - 1
        codes -= (name == "bf16") & (codes == len(steps) - 1) & np.isfinite(sizes)
    else:
        middles = _middles(name)
        codes = np.searchsorted(middles, sizes)
        codes += (codes & 1) & (middles.take(codes, mode="clip") == sizes)
    is_negative = np.signbit(values) & ((codes > 0) | (name not in _FNUZ))
    nan = sign if name in _FNUZ else sign - 1
    return np.where(np.isnan(values), nan, codes + sign * is_negative).astype(f"uint{width}")


@functools.cache
def _values(name: str) -> Array:
    """The value of each bit pattern."""
    width, mantissa, bias = _FORMATS[name]
    exponent, fraction = np.divmod(np.arange(1 << (width - 1)), 1 << mantissa)
    sizes = np.ldexp(fraction / (1 << mantissa) + (exponent > 0), np.maximum(exponent, 1) - bias)
    if name in ("bf16", "fp8e5"):
        sizes[-(1 << mantissa) :] = np.inf, *[np.nan] * ((1 << mantissa) - 1)
    elif name == "fp8e4nv":
        sizes[-1] = np.nan
    negative = -sizes
    negative[0] = np.nan if name in _FNUZ else -0.0
    return np.concatenate([sizes, negative]).astype(np.float32)


@functools.cache
def _steps(name: str) -> Array:
    """The sizes that can be rounded to. Each one's index is its bit pattern."""
    sizes = np.split(_values(name), 2)[0]
    finite = sizes[np.isfinite(sizes)].astype(np.float64)
    # Infinity takes the place of the next power of two.
    return np.append(finite, 2.0**128) if name == "bf16" else finite


@functools.cache
def _middles(name: str) -> Array:
    middles: Array = (_steps(name)[1:] + _steps(name)[:-1]) / 2
    return middles
