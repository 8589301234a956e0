"""Whether draws move together, by Kendall's concordance.

From one call to the next, two independent draws move the same way in exactly half of the pairs in
which both move. That holds for any distribution and any rounding.
"""

import math
from collections.abc import Sequence

import numpy as np

from opfuzz._checks.sample.laws.events import Array, Events, Families
from opfuzz._core.findings import Kind

_MOST_DRAWS, _LEAST_CALLS = 2**15, 4


def independence(draws: Array) -> Families:
    """`draws` has one call after another along its first dim."""
    shape, size = draws.shape[1:], math.prod(draws.shape[1:])
    calls = min(len(draws), max(_MOST_DRAWS // size, _LEAST_CALLS)) // 2 * 2
    if not calls:
        return {}
    flat = draws[:calls].reshape(calls, size)
    # A kernel's blocks, rows and batches are where it may reuse its random numbers.
    strides = {math.prod(shape[dim:]) for dim in range(1, len(shape) + 1)}
    lags = sorted(lag for lag in strides | {2**p for p in range(size.bit_length())} if lag < size)
    first, second = flat[: calls // 2], flat[calls // 2 :]
    moves = (first > second).view(np.int8) - (first < second).view(np.int8)
    products = [_pairs(moves, lag) for lag in lags]
    places = [_places(shape, lag) for lag in lags]
    # Or the next call may start too early in the stream.
    pairs = len(moves) // 2 * 2
    for shift in (shift for shift in (0, 1, 4) if shift < size):
        products.append(moves[0:pairs:2, shift:] * moves[1:pairs:2, : size - shift])
        places.append(f"{_element(shape, shift)} and the next call's {_element(shape, 0)}")
    trials = np.array([np.count_nonzero(product) for product in products])
    hits = np.array([np.count_nonzero(product > 0) for product in products])

    def sentence(index: int) -> str:
        return f"Draws such as {places[index]} are not independent. They moved together {{}} times"

    return {
        "independence": Events(hits, trials, trials / 2, trials / 2, sentence, Kind.INDEPENDENCE)
    }


def _pairs(moves: Array, lag: int) -> Array:
    """No draw is in two pairs, which keeps the pairs independent."""
    count = min(moves.shape[1] - lag, _MOST_DRAWS)
    products = moves[:, :count] * moves[:, lag : lag + count]
    if lag < count:
        products *= np.tile(np.repeat([True, False], lag), count // (2 * lag) + 1)[:count]
    return np.asarray(products)


def _places(shape: Sequence[int], lag: int) -> str:
    return f"{_element(shape, 0)} and {_element(shape, lag)}"


def _element(shape: Sequence[int], position: int) -> str:
    return f"out{list(map(int, np.unravel_index(position, shape)))}" if shape else "out"
