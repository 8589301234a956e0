"""The memory that a kernel may reach through one of its pointer arguments."""

import functools
import math
from typing import Any

import numpy as np
import triton.language as tl
from torch import Tensor

from opfuzz._core.storages import owned_bytes, view_in
from opfuzz._triton.interpreter.narrow import Array


class Memory:
    """All of a buffer that the op allocated, but of an input only the elements."""

    def __init__(self, name: str, tensor: Tensor, base: int) -> None:
        """`base` is the address at which the kernel finds the tensor's storage."""
        storage = tensor.untyped_storage()
        self.name, self._tensor, self._view = name, tensor, view_in(storage)
        self.address = base + int(tensor.storage_offset()) * tensor.itemsize
        self._low, self._bytes, self._has_gaps = base, owned_bytes(storage), False
        if view := self._view:
            self._size = view.dtype.itemsize
            self._low += view.offset * self._size
            self._bytes = (view.extent - view.offset) * self._size
            count = math.prod(n for n, stride in zip(view.shape, view.strides) if stride)
            self._has_gaps = 0 < count * self._size < self._bytes

    def __str__(self) -> str:
        tensor = self._tensor
        strides = "" if tensor.is_contiguous() else f" and strides {list(tensor.stride())}"
        return f"shape {list(tensor.shape)}{strides}"

    @property
    def is_huge(self) -> bool:
        return self._bytes >= 2**31

    def outside(self, addresses: Array, width: int) -> Array:
        """Which accesses of so many bytes leave it."""
        # An address below the start wraps to a huge distance.
        distances = addresses - np.uint64(self._low)
        outside: Array = distances >= max(self._bytes - width + 1, 0)
        if not self._has_gaps:
            return outside
        for byte in (0, width - 1) if width > self._size else (0,):
            elements = (distances + np.uint64(byte)) // np.uint64(self._size)
            nearest = self._offsets.take(self._offsets.searchsorted(elements), mode="clip")
            outside |= nearest != elements
        return outside

    def offset(self, address: int, width: int) -> int:
        return ((address - self.address + 2**63) % 2**64 - 2**63) // width

    def unwrapped(self, address: int, width: int) -> int | None:
        """The offset inside it that 32 bits would turn into this address, if there is one."""
        steps = [2**32 * laps * size for size in (width, 1) for laps in (1, 2)]
        meant = np.array([(address + step) % 2**64 for step in steps], np.uint64)
        inside = meant[~self.outside(meant, width)]
        return self.offset(int(inside[0]), width) if len(inside) else None

    @property
    def _offsets(self) -> Array:
        assert self._view
        return _sorted_offsets(self._view.shape, self._view.strides)


class Pointer(tl.pointer_type):  # type: ignore[misc]
    """The interpreter hands a pointer's type on to each pointer made from it, and so its memory."""

    def __init__(self, like: Any, memory: Memory) -> None:
        self.__dict__.update(vars(like), memory=memory)


@functools.lru_cache(maxsize=32)
def _sorted_offsets(shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    offsets = np.zeros(1, np.uint64)
    for stride, size in sorted(zip(strides, shape), reverse=True):
        steps = np.arange(size if stride else min(size, 1), dtype=np.uint64) * np.uint64(stride)
        offsets = (offsets[:, None] + steps).reshape(-1)
    # They are in order already, unless the dims overlap.
    return np.sort(offsets, kind="stable")
