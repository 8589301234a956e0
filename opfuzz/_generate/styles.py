"""Styles of values that kernels get wrong. Each fills a [rows, columns] array."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from opfuzz._core.formats import FLOAT32

Array = NDArray[np.floating[Any]]
Size = tuple[int, int]

# Rounded to two digits. The exact value would change the cases of every seed.
_NEAR_FLOAT32_MAX = float(f"{FLOAT32.max:.2g}")


@dataclass(frozen=True)
class Limits:
    """The input's range, and the limits of its floating dtype."""

    low: float
    high: float
    # In a capped case, less than the dtype's own.
    max: float
    tiny: float
    eps: float


def rows_and_columns(shape: Sequence[int]) -> Size:
    return math.prod(shape[:-1]), shape[-1] if shape else 1


def _pick(rng: Generator, options: Sequence[float]) -> float:
    """Like `rng.choice`, and ten times as fast."""
    return options[int(rng.random() * len(options))]


def _sign(rng: Generator) -> float:
    return _pick(rng, (-1.0, 1.0))


def _signs(rng: Generator, size: Size) -> Array:
    return np.copysign(1.0, rng.random(size) - 0.5)


def _scale(rng: Generator, low: float, high: float) -> float:
    """One log-uniform number."""
    return math.exp(math.log(low) + (math.log(high) - math.log(low)) * rng.random())


def _log_uniform(rng: Generator, low: float, high: float, size: Size) -> Array:
    return np.exp(rng.uniform(math.log(low), math.log(high), size))


def _magnitude(rng: Generator, limits: Limits) -> float:
    """Mostly moderate, and sometimes anywhere in the dtype's range."""
    if rng.random() < 0.8:
        return _scale(rng, 1e-3, 1e3)
    return _scale(rng, limits.tiny, limits.max / 8)


def ordinary(rng: Generator, size: Size, limits: Limits) -> Array:
    return rng.standard_normal(size)


def scaled(rng: Generator, size: Size, limits: Limits) -> Array:
    return rng.standard_normal(size) * _magnitude(rng, limits)


def small_integers(rng: Generator, size: Size, limits: Limits) -> Array:
    reach = int(_pick(rng, [1, 4, 16]))
    return rng.integers(-reach, reach + 1, size) * _pick(rng, [1.0, 1.0, 0.5])


def uniform(rng: Generator, size: Size, limits: Limits) -> Array:
    """Across the range, or across a moderate part of it where the spec gives no end."""
    reach = _scale(rng, 1, 200)
    low = limits.low if limits.low > -limits.max else min(limits.high, 0) - reach
    high = limits.high if limits.high < limits.max else max(limits.low, 0) + reach
    share = rng.random(size)
    return low * (1 - share) + high * share


def one_sign(rng: Generator, size: Size, limits: Limits) -> Array:
    floor = _pick(rng, [0.0, 1.0])
    return np.asarray((floor + rng.random(size)) * _sign(rng) * _magnitude(rng, limits))


def constant(rng: Generator, size: Size, limits: Limits) -> Array:
    value = _pick(rng, [0.0, 1.0, *[_magnitude(rng, limits)] * 4]) * _sign(rng)
    return np.full(size, value)


def ties(rng: Generator, size: Size, limits: Limits) -> Array:
    return rng.choice(scaled(rng, (1, int(rng.integers(2, 9))), limits)[0], size)


def offset(rng: Generator, size: Size, limits: Limits) -> Array:
    """A large mean with a small spread, which cancels."""
    mean = _sign(rng) * _scale(rng, 1, min(limits.max / 4, _pick(rng, [1e3, 1e6, 1e12])))
    return mean * (1 + _scale(rng, limits.eps, 0.1) * rng.standard_normal(size))


def log_uniform(rng: Generator, size: Size, limits: Limits) -> Array:
    whole = rng.random() < 0.3
    low, high = (limits.tiny * limits.eps, limits.max) if whole else (1e-4, 1e3)
    return _signs(rng, size) * _log_uniform(rng, low, high, size)


def tiny(rng: Generator, size: Size, limits: Limits) -> Array:
    """Rows so small that an epsilon decides the result."""
    return rng.standard_normal(size) * _scale(rng, max(limits.tiny / 8, 1e-12), 1e-2)


def zeros(rng: Generator, size: Size, limits: Limits) -> Array:
    return np.where(mask(rng, size), 0.0 * _signs(rng, size), rng.standard_normal(size))


def ramp(rng: Generator, size: Size, limits: Limits) -> Array:
    """Monotonic rows, so that a running maximum moves at every step or never."""
    return np.sort(scaled(rng, size, limits), axis=-1) * _sign(rng)


def spikes(rng: Generator, size: Size, limits: Limits) -> Array:
    """An outlier in each row, often at its very end."""
    values = rng.standard_normal(size)
    columns = rng.choice([0, size[1] - 1, size[1] - 1, *rng.integers(size[1], size=3)], size[0])
    values[np.arange(size[0]), columns] = _signs(rng, (1, size[0])) * _scale(rng, 5, 1e4)
    return values


def subnormal(rng: Generator, size: Size, limits: Limits) -> Array:
    return _signs(rng, size) * _log_uniform(rng, limits.tiny * limits.eps, limits.tiny * 4, size)


def thresholds(rng: Generator, size: Size, limits: Limits) -> Array:
    """Around where exp, a square or a sum overflows, in the dtype or in float32."""
    logs = [math.log(limits.max), math.log(limits.max), math.log(_NEAR_FLOAT32_MAX)]
    centre = _pick(rng, [*logs, math.sqrt(limits.max), math.sqrt(limits.max), limits.max / 1.5])
    spread = 1 + _pick(rng, [0.01, 0.5]) * rng.uniform(-1, 1, size)
    return np.asarray(centre * spread * (_signs(rng, size) if rng.random() < 0.5 else _sign(rng)))


def edges(rng: Generator, size: Size, limits: Limits) -> Array:
    """Ordinary data with a few special values planted in it."""
    special = [0.0, -0.0, 1.0, -1.0, limits.low, limits.high, limits.tiny, limits.eps]
    special += [limits.tiny * limits.eps, 1 - limits.eps / 2, 1 + limits.eps]
    planted = rng.choice(rng.choice(special, 3), size)
    return np.where(mask(rng, size), planted, rng.standard_normal(size))


def mixed_rows(rng: Generator, size: Size, limits: Limits) -> Array:
    """Rows of two styles side by side, so that one row's state can leak into the next."""
    pool = [ordinary, scaled, constant, offset, tiny, one_sign]
    first, second = (pool[i](rng, size, limits) for i in rng.choice(len(pool), 2, replace=False))
    return np.asarray(np.where(rng.random((size[0], 1)) < 0.5, first, second))


def mask(rng: Generator, size: Size) -> NDArray[np.bool_]:
    """Sparse, dense, or one long run in each row."""
    pattern = rng.integers(6)
    if pattern < 3:
        density = (1.5 / max(size[1], 3), 0.5, 1 - 1.5 / max(size[1], 3))[pattern]
        return np.asarray(rng.random(size) < density)
    columns = np.arange(size[1])
    start, stop = np.sort(rng.integers(0, size[1] + 1, (2, size[0], 1)), axis=0)
    runs = (columns < stop, columns >= start, (columns >= start) & (columns < stop))
    return np.asarray(runs[pattern - 3])


Style = Callable[[Generator, Size, Limits], Array]
# The simplest first, as shrinking moves towards the front.
STYLES: dict[str, Style] = {
    style.__name__: style
    for style in (
        *(ordinary, small_integers, uniform, scaled, one_sign, constant, ties, zeros, ramp),
        *(spikes, offset, tiny, mixed_rows, log_uniform, edges, subnormal, thresholds),
    )
}


def upstream(style: str, rng: Generator, size: Size) -> Array:
    """Upstream gradients, up to the magnitudes that loss scaling gives. All ones hide many bugs."""
    if style == "wide":
        return _signs(rng, size) * _log_uniform(rng, 2.0**-10, 2.0**8, size)
    if style == "positive":
        return 1 + rng.random(size)
    if style == "constant":
        return np.full(size, _pick(rng, [1.0, rng.standard_normal()]))
    values = rng.standard_normal(size)
    if style == "scaled":
        return values * _scale(rng, 2.0**-14, 2.0**8)
    return np.where(mask(rng, size), 0.0, values) if style == "sparse" else values


# `ordinary` is listed twice, so that it is drawn twice as often.
UPSTREAM_STYLES = ("ordinary", "ordinary", "wide", "positive", "constant", "scaled", "sparse")
