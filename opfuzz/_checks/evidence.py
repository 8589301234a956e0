"""What a check knows of a finding beyond its words. An exported script tests the same."""

from collections.abc import Mapping
from dataclasses import dataclass

from torch import Tensor

from opfuzz._oracle.comparison import Comparison


@dataclass(frozen=True)
class Compared:
    label: str
    comparison: Comparison


@dataclass(frozen=True)
class Element:
    """One element of the first output, or of what a top-k check derives from it."""

    index: tuple[int, ...]
    right: float
    error: float = 0.0
    # Which output.
    position: int = 0


@dataclass(frozen=True)
class Total:
    """The sum of some derivatives' elements, each times a weight."""

    weights: Mapping[str, Tensor]
    got: float
    right: float
    # In float64, where the derivatives were taken at other inputs than the case's.
    point: Mapping[str, Tensor] | None = None


@dataclass(frozen=True)
class Form:
    """The shape or dtype that an output must have, or how many outputs there must be."""

    right: object


@dataclass(frozen=True)
class Closeness:
    """What `close` allowed."""

    relative: float
    absolute: float
