"""Marks which part of a storage is the op's own, for the checks inside a kernel."""

from typing import Any

from opfuzz._core.case import Operand

# torch keeps a storage's Python object, with its attributes, for as long as the storage lives.


def mark_input(storage: Any, operand: Operand | None) -> None:
    storage._opfuzz_view = operand


def view_in(storage: Any) -> Operand | None:
    """The input that this storage holds, if it holds one."""
    return getattr(storage, "_opfuzz_view", None)


def mark_band(storage: Any, owned: int) -> None:
    """All that follows the first `owned` bytes is a guard band."""
    storage._opfuzz_sizes = owned, storage.nbytes()


def owned_bytes(storage: Any) -> int:
    owned, marked = getattr(storage, "_opfuzz_sizes", (0, None))
    # If the op has resized it since, all of it is the op's.
    return int(owned if marked == storage.nbytes() else storage.nbytes())
