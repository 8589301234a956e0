"""What `opfuzz compare` is given, and the spec that it infers. Nothing here needs torch."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Scope:
    """What the op is excused from."""

    # Only the examples' shapes.
    is_fixed: bool = False
    # Only contiguous inputs.
    is_contiguous: bool = False


@dataclass(frozen=True)
class Pair:
    """Each text is as on the command line, with paths from the working directory."""

    reference: str
    op: str
    inputs: str | None = None
    scope: Scope = Scope()


@dataclass(frozen=True)
class Inferred:
    # What to call it in reports.
    name: str
    # As in a spec's file.
    keys: dict[str, Any]
    notes: tuple[str, ...]
