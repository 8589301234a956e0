"""Surrounds tensors with guard bands of a poison byte, to show stray reads and writes."""

import contextlib
import functools
import mmap
import sys
import zlib
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.jit._builtins import _register_builtin

from opfuzz._core.case import Operand, as_array
from opfuzz._core.layouts import HUGE, compacted, is_sparse
from opfuzz._core.storages import mark_band, mark_input
from opfuzz._execute.device import finish_stream

# A guard band's width in bytes. It is a multiple of every alignment that an allocator promises.
BAND = 4096
_ALLOCATOR_ALIGNS = 64
_MAP_NORESERVE = 0x4000 if sys.platform == "linux" else 0
# While the op runs on the CPU, the host keeps no second copy of so many elements.
_TOO_MANY_TO_KEEP = 2**24
_BITS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_FACTORIES: list[tuple[object, str]] = [
    *((torch, name) for name in ("empty", "empty_like", "empty_strided", "zeros", "zeros_like")),
    *((Tensor, name) for name in ("new_empty", "new_empty_strided", "new_zeros")),
]


class Guarded:
    """An operand on the device, with poison before it, after it and in its gaps."""

    def __init__(
        self, operand: Operand, device: torch.device, poison: int, band: int = BAND, align: int = 1
    ) -> None:
        dtype = operand.values.dtype
        # A sparse operand has a band around each slice, and the rest of its span is never touched.
        is_spread = is_sparse(operand)
        self._operand = compacted(operand, 2 * band // dtype.itemsize) if is_spread else operand
        self._band, size = band, operand.extent * dtype.itemsize
        self._before = bytearray([poison]) * (self._operand.extent * dtype.itemsize + 2 * band)
        self._write(self._before, as_array(operand.values))
        # A copy drops strides and offsets, so the flat buffer moves and the view is built there.
        if is_spread:
            self._buffer = _spread(operand, len(self._before), band, device)
            self.restore()
        elif align > _ALLOCATOR_ALIGNS:
            self._buffer = _aligned(len(self._before), align, device)
            self.restore()
        else:
            self._buffer = _as_tensor(self._before).to(device, copy=True)
        # Slicing the storage hides the bands, so the op sees the offset that the case states.
        start = int(self._buffer.storage_offset()) + band
        storage = self._buffer.untyped_storage()[start : start + size]
        mark_input(storage, operand)
        self.tensor = torch.empty(0, dtype=dtype, device=device)
        self.tensor.set_(storage, operand.offset, operand.shape, operand.strides)

    def restore(self) -> None:
        self._buffer.copy_(_as_tensor(self._before).view(self._buffer.shape))

    def changed_elements(self) -> tuple[int, int]:
        """How many elements changed inside the view, and how many outside it."""
        after = self._buffer.cpu().numpy().reshape(-1)
        if self._before == after.data:
            return 0, 0
        values = as_array(self._operand.values)
        # As integers, which compare bit for bit. A complex128 takes two.
        words = np.dtype(f"u{min(values.itemsize, 8)}")
        changed = after.view(words) != np.frombuffer(self._before, words)
        changed = changed[::2] | changed[1::2] if values.itemsize > 8 else changed
        marks = bytearray(len(after))
        self._write(marks, np.ones_like(values))
        inside = np.frombuffer(marks, values.dtype) != 0
        return int((changed & inside).sum()), int((changed & ~inside).sum())

    def _write(self, buffer: bytearray, values: NDArray[Any]) -> None:
        if values.size:
            strides = [stride * values.itemsize for stride in self._operand.strides]
            start = self._band + self._operand.offset * values.itemsize
            if 0 in strides:
                values = values[tuple(slice(None) if stride else slice(0, 1) for stride in strides)]
            np.ndarray(values.shape, values.dtype, buffer, start, strides)[...] = values


class GuardedFill(Guarded):
    """The same for an operand with a fill. It is made and checked on the device, with no copy."""

    def __init__(
        self, operand: Operand, device: torch.device, poison: int, band: int = BAND, align: int = 1
    ) -> None:
        self._operand, self._band, self._poison = operand, band, poison
        size = operand.extent * operand.dtype.itemsize
        self._buffer = _aligned(size + 2 * band, max(align, _ALLOCATOR_ALIGNS), device)
        start = int(self._buffer.storage_offset()) + band
        storage = self._buffer.untyped_storage()[start : start + size]
        mark_input(storage, operand)
        self.tensor = torch.empty(0, dtype=operand.dtype, device=device)
        self.tensor.set_(storage, operand.offset, operand.shape, operand.strides)
        self.restore()

    def restore(self) -> None:
        for part in self._surroundings():
            part.fill_(self._poison)
        inside, operand = self._inside(), self._operand
        assert operand.fill
        if inside.is_contiguous() and not (inside.is_cpu and operand.is_made):
            operand.fill.on(inside.device, out=inside.view(operand.dtype))
        else:
            inside.copy_(self._given())
        self._checksum = self._crc()
        if inside.is_cpu and operand.elements >= _TOO_MANY_TO_KEEP:
            operand.release()

    def changed_elements(self) -> tuple[int, int]:
        if self._checksum is not None and self._checksum == self._crc():
            return 0, 0
        inside, given = self._inside(), self._given()
        poison = int(
            torch.full([given.itemsize], self._poison, dtype=torch.uint8).view(given.dtype)
        )
        parts = (part.view(given.dtype) for part in self._surroundings())
        outside = sum(int((part != poison).count_nonzero()) for part in parts)
        if self._has_gaps():
            outside -= int((inside != poison).count_nonzero())
        return int((inside != given).count_nonzero()), outside

    def _crc(self) -> int | None:
        """None on a device, which makes the values again sooner than it could send them."""
        return zlib.crc32(self._buffer.numpy().data) if self._buffer.is_cpu else None

    def _given(self) -> Tensor:
        """As integers, which compare bit for bit."""
        operand, device = self._operand, self._buffer.device
        assert operand.fill
        values = operand.on(device) if operand.is_made else operand.fill.on(device)
        return values.view(_BITS[operand.dtype.itemsize])

    def _inside(self) -> Tensor:
        operand = self._operand
        flat = self._buffer[self._band :].view(_BITS[operand.dtype.itemsize])[operand.offset :]
        return flat.as_strided(operand.shape, operand.strides)

    def _has_gaps(self) -> bool:
        return self._operand.extent != self._operand.elements

    def _surroundings(self) -> list[Tensor]:
        """The two bands. If the view has gaps, the whole buffer."""
        buffer, band = self._buffer, self._band
        return [buffer] if self._has_gaps() else [buffer[:band], buffer[len(buffer) - band :]]


def _as_tensor(buffer: bytearray) -> Tensor:
    return torch.from_numpy(np.frombuffer(buffer, np.uint8))


def _aligned(size: int, align: int, device: torch.device) -> Tensor:
    buffer = torch.empty(size + align, dtype=torch.uint8, device=device)
    return buffer[-buffer.data_ptr() % align :][:size]


def _spread(operand: Operand, size: int, band: int, device: torch.device) -> Tensor:
    """So many bytes, as one row for each of a sparse operand's slices."""
    dim, itemsize = HUGE.index(operand.layout), operand.values.itemsize
    span, rows = operand.extent * itemsize + 2 * band, operand.shape[dim]
    try:
        if device.type == "cpu":
            # A wrapped offset then reads zeros, and does not crash the process.
            lead = 2**31 * itemsize
            pages = mmap.mmap(-1, lead + span, mmap.MAP_PRIVATE | _MAP_NORESERVE)
            if sys.platform == "linux":
                pages.madvise(mmap.MADV_NOHUGEPAGE)
            buffer = torch.frombuffer(pages, dtype=torch.uint8)[lead:]
        else:
            buffer = _aligned(span, BAND, device)
    except (OSError, RuntimeError):
        # Without its size, or a device that can never hold it would blame the op.
        raise torch.OutOfMemoryError("There is no room for a huge stride.") from None
    return buffer.as_strided((rows, size // rows), (operand.strides[dim] * itemsize, 1))


class Allocations:
    """Poisons what the op allocates, to reveal unwritten output and stores past its end."""

    def __init__(self, poison: int, deterministic: bool) -> None:
        self._poison, self._deterministic = poison, deterministic
        # By address, the bytes that the op asked for.
        self._sizes: dict[int, int] = {}

    @contextlib.contextmanager
    def poisoning(self) -> Iterator[None]:
        """Patches torch's factories. Only deterministic mode also poisons what C++ allocates."""
        global _active
        originals = [getattr(owner, name) for owner, name in _FACTORIES]
        # Only some cases ask for that mode, as it also makes torch pick other kernels.
        sets_mode = self._deterministic and not torch.are_deterministic_algorithms_enabled()
        for (owner, name), original in zip(_FACTORIES, originals):
            setattr(owner, name, _poisoned_factory(original, is_empty="empty" in name))
        if sets_mode:
            torch.use_deterministic_algorithms(True, warn_only=True)
        _active = self
        try:
            yield
        finally:
            _active = None
            if sets_mode:
                torch.use_deterministic_algorithms(False)
            for (owner, name), original in zip(_FACTORIES, originals):
                if owner is Tensor and original is getattr(torch._C.TensorBase, name):
                    delattr(owner, name)
                else:
                    setattr(owner, name, original)

    def guard(self, tensor: Tensor, is_empty: bool) -> None:
        """Appends a band by growing the storage, so that the op can still resize the tensor."""
        storage = tensor.untyped_storage()
        size = storage.nbytes()
        if size > 2**31 and size > 64 * tensor.numel() * tensor.itemsize:
            # It has an input's huge stride, and filling its gaps would take gigabytes.
            return
        storage.resize_(size + BAND)
        mark_band(storage, size)
        storage[0 if is_empty else size :].fill_(self._poison)
        # Or the fill could overwrite what the op writes from a stream of its own.
        finish_stream(tensor.device)
        self._sizes[storage.data_ptr()] = size

    def overrun(self, tensor: object) -> int:
        """How many elements were stored past the end of a result."""
        if not self._sizes or type(tensor) is not Tensor:
            return 0
        if tensor.layout != torch.strided or not tensor.numel():
            return 0
        storage = tensor.untyped_storage()
        size = self._sizes.get(storage.data_ptr(), 0)
        last = tensor.storage_offset() + sum(
            (n - 1) * s for n, s in zip(tensor.shape, tensor.stride())
        )
        if storage.nbytes() != size + BAND or last * tensor.itemsize >= size:
            # Resized since, or another tensor at the same address.
            return 0
        band = torch.empty(0, dtype=torch.uint8, device=tensor.device).set_(
            storage, size, (BAND,), (1,)
        )
        return int((band != self._poison).view(-1, tensor.itemsize).any(1).sum())


_active: Allocations | None = None


@functools.cache
def _poisoned_factory(factory: Callable[..., Tensor], is_empty: bool) -> Callable[..., Tensor]:
    """Cached, because a new wrapper would make torch.compile recompile."""

    def allocate(*args: Any, **kwargs: Any) -> Tensor:
        tensor = factory(*args, **kwargs)
        if torch.compiler.is_compiling() or kwargs.get("out") is not None or not _active:
            return tensor
        is_plain = type(tensor) is Tensor and tensor.layout == torch.strided and not tensor.is_meta
        if is_plain and tensor.numel() and not kwargs.get("pin_memory"):
            # Under a torch.func transform, a tensor has no storage of its own.
            with contextlib.suppress(RuntimeError):
                _active.guard(tensor, is_empty)
        return tensor

    # TorchScript would otherwise try to compile the wrapper, for an op that scripts on first use.
    _register_builtin(allocate, f"aten::{factory.__name__}")
    return allocate
