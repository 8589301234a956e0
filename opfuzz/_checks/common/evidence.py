"""The data behind a finding, from which an exported script's assertion is written."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from opfuzz._core.slices import Slice
    from opfuzz._oracle.comparison import Comparison


@dataclass(frozen=True)
class Compared:
    label: str
    comparison: Comparison
    # In a large case, the part of the result that was compared.
    part: Slice | None = None


@dataclass(frozen=True)
class Element:
    """One element of the first output, or of what a top-k check derives from it."""

    index: tuple[int, ...]
    right: float
    error: float = 0.0
    # Which output.
    position: int = 0


@dataclass(frozen=True)
class Form:
    """The shape or dtype that an output must have, or how many outputs there must be."""

    right: object


@dataclass(frozen=True)
class Closeness:
    """What `close` allowed."""

    relative: float
    absolute: float
