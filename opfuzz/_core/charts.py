"""What a report draws. Plain data, and small whatever the size of the case."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Heat:
    """Where a tensor is wrong. Its last dim gives the columns, and all the others the rows."""

    label: str
    shape: tuple[int, ...]
    # The rows and the columns in one cell.
    steps: tuple[int, int]
    # For each cell, how many of its elements are wrong.
    wrong: tuple[tuple[int, ...], ...]
    # The first and the last row, and column, with a wrong element.
    rows: tuple[int, int]
    columns: tuple[int, int]


@dataclass(frozen=True)
class Bar:
    label: str
    drawn: int
    expected: float
    impossible: int = 0


@dataclass(frozen=True)
class Histogram:
    """A sampler's draws, and the counts that its distribution predicts."""

    title: str
    bars: tuple[Bar, ...]
