"""Whether draws move together, by Kendall's concordance.

From one call to the next, two independent draws move the same way in exactly half of the pairs in
which both move. That holds for any distribution and any rounding.
"""

import math
from collections.abc import Sequence

import numpy as np

from opfuzz._checks.sample.distributions.events import Array, Events, Families
from opfuzz._core.findings import Kind

_MAX_DRAWS, _MIN_CALLS = 2**15, 4


def independence(draws: Array) -> Families:
    """`draws` stacks calls along its first dim."""
    shape, size = draws.shape[1:], math.prod(draws.shape[1:])
    calls = min(len(draws), max(_MAX_DRAWS // size, _MIN_CALLS)) // 2 * 2
    if not calls:
        return {}
    flat = draws[:calls].reshape(calls, size)
    # A faulty kernel is likely to reuse random numbers one block, row or batch apart.
    strides = {math.prod(shape[dim:]) for dim in range(1, len(shape) + 1)}
    lags = sorted(lag for lag in strides | {2**p for p in range(size.bit_length())} if lag < size)
    first, second = flat[: calls // 2], flat[calls // 2 :]
    moves = (first > second).view(np.int8) - (first < second).view(np.int8)
    products = [_pairs(moves, lag) for lag in lags]
    places = [f"{_element(shape, 0)} and {_element(shape, lag)}" for lag in lags]
    # Or it may advance its generator too little, so that the next call reuses them.
    pairs = len(moves) // 2 * 2
    for shift in (shift for shift in (0, 1, 4) if shift < size):
        products.append(moves[0:pairs:2, shift:] * moves[1:pairs:2, : size - shift])
        places.append(f"{_element(shape, shift)} and the next call's {_element(shape, 0)}")
    trials = np.array([np.count_nonzero(product) for product in products])
    hits = np.array([np.count_nonzero(product > 0) for product in products])

    def describe(index: int) -> str:
        return f"Draws such as {places[index]} are not independent. They moved together {{}} times"

    half = trials / 2
    return {"independence": Events(hits, trials, half, half, describe, Kind.INDEPENDENCE)}


def _pairs(moves: Array, lag: int) -> Array:
    """Products of moves `lag` apart. No draw is in two pairs, so the pairs are independent."""
    count = min(moves.shape[1] - lag, _MAX_DRAWS)
    products = moves[:, :count] * moves[:, lag : lag + count]
    if lag < count:
        products *= np.tile(np.repeat([True, False], lag), count // (2 * lag) + 1)[:count]
    return np.asarray(products)


def _element(shape: Sequence[int], position: int) -> str:
    return f"out{list(map(int, np.unravel_index(position, shape)))}" if shape else "out"
